// The conformance driver: reads plans as JSON on stdin, runs each one's cases through a TypeScript
// client, and prints for each plan an array with one outcome a case, or why the client was refused.
import { readFileSync } from "node:fs";
import { json } from "node:stream/consumers";

import { fromJson, type JsonValue, toJson } from "@bufbuild/protobuf";
import {
  type Call,
  Client,
  loadTask,
  NoValidCandidateError,
  type Options,
  type Prompt,
  Rejected,
  ShortlistError,
  type Stream,
} from "shortlist-client";
import {
  type GenerateRequest,
  GenerateRequestSchema,
  GenerateResponseSchema,
  StreamGenerateResponseSchema,
} from "shortlist-client/v1";

import { extract, slicesOf, type Wanted } from "./extract.js";
import { askModel, MODEL_MODES, type ModelCall } from "./models.js";

interface Plan {
  address: string;
  token?: string;
  ca?: string;
  cert?: string;
  key?: string;
  retries?: number;
  metadata?: Record<string, string>;
  channelOptions?: Record<string, number>;
  cases: Case[];
}

type Streamed = "stream" | "cancel" | "partials" | "leave" | "late";

interface Case extends Wanted, ModelCall {
  request?: JsonValue;
  mode: "unary" | "top" | "vote" | "render" | "extract" | (typeof MODEL_MODES)[number] | Streamed;
  timeout?: number;
  prefix?: string;
  task?: string;
  scorer?: boolean;
  key?: boolean;
  streams?: boolean;
  /** The arguments of `generate`, in place of `request`. Its spans slice a `document`, if given. */
  flat?: [Prompt, Options];
}

type Worded = { word: string };
type Said = string | Worded | Call<Worded>[];

function wordOf(said: Said): string {
  const value = Array.isArray(said) ? said[0]!.arguments : said;
  return typeof value === "string" ? value : value.word;
}

async function byLength(said: Said) {
  const word = wordOf(said);
  return word.includes("x") ? null : word.length;
}

/** Calls with the key and the scorer that drivers.py describes, and lists what they were asked. */
async function vote(client: Client, request: GenerateRequest, wanted: Partial<Case>) {
  const asked: string[] = [];
  const heard = (role: string, said: Said) => {
    const word = wordOf(said);
    asked.push(`${role} ${word}`);
    if (word.includes("!")) throw new RangeError("crashed");
    return word;
  };
  const key = async (said: Said) => {
    const word = heard("key", said);
    if (word.includes("q")) throw new Rejected(`${word} has a q`);
    if (word.includes("z")) throw new Rejected();
    return { letters: [...word].sort() };
  };
  const scorer = (said: Said) => {
    const word = heard("scorer", said);
    if (word.includes("x")) throw new Rejected(`${word} has an x`);
    return word.length;
  };
  const options = { key: wanted.key ? key : undefined, scorer: wanted.scorer ? scorer : undefined };
  const send = () => {
    if (wanted.texts) return client.rank(request, wanted.texts, options);
    if (wanted.streams) return client.stream(request, options).answer();
    return client.generate(request, options);
  };
  try {
    return { response: toJson(GenerateResponseSchema, await send()), asked };
  } catch (error) {
    if (error instanceof RangeError) return { crash: error.message };
    if (!(error instanceof NoValidCandidateError)) throw error;
    return { response: toJson(GenerateResponseSchema, error.response), asked };
  }
}

function open({ address, token, retries, metadata, channelOptions, ...files }: Plan): Client {
  const [ca, cert, key] = [files.ca, files.cert, files.key].map((path) =>
    path ? readFileSync(path) : undefined,
  );
  const tls = (ca ?? cert) && { ca, cert, key };
  return new Client(address, { token, retries, tls, metadata, channelOptions });
}

async function partialsOf(stream: Stream, isLeaving: boolean) {
  const partials = [];
  try {
    for await (const each of stream.partials()) {
      partials.push([each.index, each.value, each.text, each.final]);
      if (isLeaving) break;
      if (each.final && each.warnings.length > 0) return { partials, warnings: each.warnings };
    }
  } catch (error) {
    if (error instanceof NoValidCandidateError) return { partials, reasons: error.reasons };
    throw error;
  }
  return { partials };
}

async function run(client: Client, { request, mode, timeout = Infinity, prefix, ...more }: Case) {
  const message = fromJson(GenerateRequestSchema, request ?? {});
  const controller = new AbortController();
  try {
    const task = more.task === undefined ? undefined : await loadTask(more.task);
    const scorer = more.scorer ? byLength : undefined;
    const options = { signal: controller.signal, timeoutMs: timeout * 1000, prefix, task, scorer };
    if (more.flat) {
      const [prompt, flat] = more.flat;
      const { text, spans } = await client.generate(prompt, task ? { ...flat, task } : flat);
      return more.document ? slicesOf(more.document, spans) : { text };
    }
    if (MODEL_MODES.some((each) => each === mode)) {
      return await askModel(client, mode, message, more, { timeoutMs: options.timeoutMs });
    }
    if (mode === "partials" || mode === "leave") {
      return await partialsOf(client.stream(message, options), mode === "leave");
    }
    if (mode === "late") {
      const stream = client.stream(message);
      const { seeds } = (await stream.next()).value.event.value;
      return { seeds, ...(await partialsOf(stream, false)) };
    }
    if (mode === "top") {
      const { top, candidates, probabilities } = await (more.texts
        ? client.rank(message, more.texts, options)
        : client.generate(message, options));
      return {
        top: top.map(({ candidate, value }) => [candidate.index, value]),
        scores: candidates.map(({ valid, scores }) => (valid ? scores?.score : null)),
        probabilities,
        warnings: top.map(({ warnings }) => warnings),
      };
    }
    if (mode === "vote") return await vote(client, message, more);
    if (mode === "extract") {
      return await extract(client, { ...options, prompt: message }, more, controller);
    }
    if (mode === "unary") {
      return { response: toJson(GenerateResponseSchema, await client.generate(message, options)) };
    }
    if (mode === "render") {
      const { text, tokens } = await client.renderPrompt(message, options);
      return { text, tokens };
    }
    const events = [];
    for await (const response of client.stream(message, options)) {
      events.push(toJson(StreamGenerateResponseSchema, response));
      if (mode === "cancel" && response.event.case === "delta") controller.abort();
    }
    return { events };
  } catch (error) {
    if (error instanceof NoValidCandidateError) return { reasons: error.reasons };
    if (!(error instanceof ShortlistError)) throw error;
    if (controller.signal.aborted) return { code: error.code };
    return { code: error.code, message: error.message, field: error.field };
  }
}

async function follow(plan: Plan) {
  let client;
  try {
    client = open(plan);
  } catch (error) {
    return (error as TypeError).message;
  }
  const outcomes = [];
  for (const testCase of plan.cases) outcomes.push(await run(client, testCase));
  client.close();
  return outcomes;
}

const results = [];
for (const plan of (await json(process.stdin)) as Plan[]) results.push(await follow(plan));
console.log(JSON.stringify(results));
