// The types of the options and prompts, and the checks on the options that are not request fields.
import { isMessage, type MessageInitShape } from "@bufbuild/protobuf";
import type { ChannelOptions } from "@grpc/grpc-js";

import { refuse } from "./errors.js";
import { camelCase, type Fields, isAbsent, isObject, mustBe } from "./fields.js";
import type {
  GenerateRequestSchema,
  MirostatSchema,
  RankerSchema,
  SelectionMethod,
  SlotSchema,
} from "./gen/shortlist/v1/shortlist_pb.js";
import type { Schema } from "./schema.js";
import type { Task } from "./task.js";
import type { Tool, ToolChoice } from "./tools.js";

export interface ClientOptions {
  /** A bearer token, sent with every call unless empty. Without `tls` it travels in the clear. */
  token?: string | undefined;
  /** `true` connects over TLS and trusts Node's root certificates. Default: no TLS. */
  tls?: boolean | TlsOptions | undefined;
  /** How many times a call is repeated once every address is UNAVAILABLE. Default 5. */
  retries?: number | undefined;
  /** Sent with every call. Values are printable ASCII. */
  metadata?: Readonly<Record<string, string>> | undefined;
  /** grpc-js's options, which override this client's own. */
  channelOptions?: ChannelOptions | undefined;
}

/** Each value is the content of a PEM file, as in `node:tls`. */
export interface TlsOptions {
  /** The authority to trust, in place of Node's root certificates. */
  ca?: string | Uint8Array | undefined;
  /** The client's certificate, for mutual TLS. Needs `key`. */
  cert?: string | Uint8Array | undefined;
  /** The private key of `cert`. */
  key?: string | Uint8Array | undefined;
}

export interface CallOptions {
  /** Aborting it ends the call with CANCELLED. */
  signal?: AbortSignal | undefined;
  /** Ends the call with DEADLINE_EXCEEDED. Covers all retries, and a whole stream. Default: none. */
  timeoutMs?: number | undefined;
  /**
   * Lets a proxy send calls with the same key, such as a system prompt, to the replica that has it
   * cached. Any text is legal, and only a hash of it is sent.
   */
  prefix?: string | undefined;
  /** A task from `loadTask`. Its options, examples and ranker hold unless the request has its own. */
  task?: Task | undefined;
}

export interface ModelOptions extends CallOptions {
  /** Which of the server's models to use. Default: the first of the kind that the call needs. */
  model?: string | undefined;
}

/** The options of `embed` and `rerank`. */
export interface EncodeOptions extends ModelOptions {
  /** Cuts the end off a text that is too long for the model. By default it is refused. */
  truncate?: boolean | undefined;
}

/** Like `Partial`, but allows `undefined` under `exactOptionalPropertyTypes` too. */
type Optional<Fields> = { [Name in keyof Fields]?: Fields[Name] | undefined };

type Choices = readonly string[] | Readonly<Record<string, string | null>>;

type Slot =
  | "integer"
  | "number"
  | "text"
  | "verbatim"
  | { regex: string }
  | { choices: Choices }
  | { text: { stop?: readonly string[] } }
  | MessageInitShape<typeof SlotSchema>;

type MessageCall =
  | { id: string; name: string; arguments?: string | object }
  | { id: string; type: "function"; function: { name: string; arguments?: string | object } };

type TextPart =
  | { type: "text" | "input_text" | "output_text"; text: string }
  | { type: "refusal"; refusal: string };

/** One turn of a conversation. The role `developer` means `system`. */
export type Message = { role: string } & Optional<{
  content: string | readonly TextPart[] | null;
  name: string;
  toolCalls: readonly MessageCall[];
  toolCallId: string;
  /** An assistant's reasoning, from its candidate. */
  reasoning: string | null;
}>;

/** Each option has the meaning of the proto's field of the same name. */
export interface FlatOptions<Value, Tools> {
  /** A Zod schema also gives `value` its type, and rejects the candidates that it cannot parse. */
  schema: Schema<Value>;
  regex: string;
  /** The options, or an object from each option to what it means. */
  choices: Choices;
  lark: string;
  gbnf: string;
  kbnf: string;
  template: string;
  slots: Readonly<Record<string, Slot>>;
  /** With tools, `schema` is for an answer that makes no call. */
  tools: Tools & readonly Tool[];
  toolChoice: ToolChoice;
  parallelToolCalls: boolean;
  source: string;
  /** A system message to put first. */
  system: string;
  /** Sends a string as it is, without the chat template. */
  raw: boolean;
  /** The last message is the assistant's, and the answer continues it. */
  continueFinalMessage: boolean;
  /** Today's date for the chat template, as YYYY-MM-DD. */
  date: string;
  /** The chat template's other variables, such as `documents`, or their JSON. */
  templateArguments: Readonly<Record<string, unknown>> | string;
  describe: boolean;
  n: number;
  maxTokens: number;
  seed: number;
  stop: string | readonly string[];
  tokenLogprobs: boolean;
  topLogprobs: number;
  temperature: number;
  topK: number;
  topP: number;
  minP: number;
  repeatPenalty: number;
  presencePenalty: number;
  frequencyPenalty: number;
  mirostat: MessageInitShape<typeof MirostatSchema>;
  checks: string | readonly string[];
  /** `true` for the server's budget, or a number of tokens. */
  reasoning: boolean | number | { maxTokens?: number | undefined };
  method: Lowercase<Exclude<keyof typeof SelectionMethod, "UNSPECIFIED">> | SelectionMethod;
  top: number;
  prune: boolean;
  answerPath: string;
  targetSurprise: number;
  expression: string;
  distinct: boolean;
  fill: boolean;
  maxSimilarity: number;
  /** Yes-or-no questions about each answer, by name. */
  judges: Readonly<Record<string, string>>;
  /** In seconds. */
  timeBudget: number;
  /** An output that is no string is written as JSON. */
  examples: readonly ({ input: string; output: unknown } | readonly [string, unknown])[];
  shots: number;
  /** A fitted ranker, as a task file holds it. */
  ranker: MessageInitShape<typeof RankerSchema>;
  /** The model answers beside a task's reader if that is less sure than this, from 0 to 1. */
  sampleBelow: number;
  partials: boolean;
  /** Which of the server's models answers. */
  model: string;
  judgeModel: string;
  reranker: string;
  encoder: string;
  /** A second model to ask if no answer is valid, or if the best one's confidence is `below`. */
  escalate: string | { model: string; below?: number | undefined };
}

type Score = number | null | undefined;

/** Scores a parsed value. Higher is better, and `null`, `undefined` or `Rejected` rejects it. */
export type Scorer<Value = unknown> = (value: Value) => Score | Promise<Score>;

/** Says what a parsed value does. It may be async, and `Rejected` rejects the value. */
export type Key<Value = unknown> = (value: Value) => unknown;

/** A call's flat options. `Tools` is inferred, and says whether the answer may be calls. */
export interface Options<Value = unknown, Tools = unknown>
  extends CallOptions,
    Optional<FlatOptions<Value, Tools>> {
  /** Ranks the valid answers by their values. It is called once for each different text. */
  scorer?: Scorer<ValueOrCalls<Value, Tools>> | undefined;
  /** Answers with equal keys vote together. It is called once for each different text. */
  key?: Key<ValueOrCalls<Value, Tools>> | undefined;
}

/** The options of `extract`, which needs a schema, or a task that has one. */
export interface ExtractOptions<Value = unknown>
  extends CallOptions,
    Optional<FlatOptions<Value, never>> {
  /** Instructions, or a conversation that each piece is to follow. */
  prompt?: Prompt<Value, never> | undefined;
  /** The most tokens in a piece. */
  pieceTokens?: number | undefined;
  /** The most tokens that a piece repeats from the one before. */
  overlapTokens?: number | undefined;
  /** Is told how many pieces have been read. It may be async, and its error ends the call. */
  onProgress?: ((done: number, pieces: number) => unknown) | undefined;
}

/** A call to a tool, parsed. Its `id` is in the candidate's `toolCalls`. */
export interface Call<Arguments = Record<string, unknown>> {
  readonly name: string;
  readonly arguments: Arguments;
}

export type ValueOrCalls<Value, Tools> = unknown extends Tools ? Value : Value | Call[];

type Request = MessageInitShape<typeof GenerateRequestSchema>;

/** A request in protobuf-es's shape, which may also hold flat options. */
export type RequestObject<Value = unknown, Tools = unknown> =
  | Request
  | (Options<Value, Tools> &
      Pick<Request, "sampling" | "constraint" | "selection"> & {
        prompt?: string | readonly Message[] | Request["prompt"];
      });

/** A user's message, a conversation, or a request to add the options to. */
export type Prompt<Value = unknown, Tools = unknown> =
  | string
  | readonly Message[]
  | RequestObject<Value, Tools>;

type Fail = (name: string, problem: string) => never;
type Kinds<Options> = Record<keyof Options, [wanted: string, test: (value: unknown) => boolean]>;

const isString = (value: unknown) => typeof value === "string";
const isNumber = (value: unknown) => typeof value === "number";
const isPem = (value: unknown) => isString(value) || value instanceof Uint8Array;

const CLIENT: Kinds<ClientOptions> = {
  token: ["a string", isString],
  tls: ["true, false or an object", (value) => typeof value === "boolean" || isObject(value)],
  retries: ["a number", isNumber],
  metadata: ["a plain object", isObject],
  channelOptions: ["an object", isObject],
};
const TLS: Kinds<TlsOptions> = {
  ca: ["a string or bytes", isPem],
  cert: ["a string or bytes", isPem],
  key: ["a string or bytes", isPem],
};
const CALL: Kinds<CallOptions> = {
  signal: ["an AbortSignal", (value) => "aborted" in Object(value)],
  timeoutMs: ["a number", isNumber],
  prefix: ["a string", isString],
  task: ["what loadTask gives", (value) => isObject(value) && isMessage(value.request)],
};

export const CALL_OPTIONS = Object.keys(CALL);

/** Drops `undefined` and `null`, and puts the keys in camelCase. A key not in `names` fails. */
export function givenOptions(options: unknown, names: readonly string[], fail: Fail): Fields {
  if (!isObject(options)) fail("options", mustBe("an object", options));
  const given: Fields = {};
  for (const [key, value] of Object.entries(options)) {
    const name = camelCase(key);
    if (!names.includes(name)) fail(key, "is not an option");
    if (isAbsent(value)) continue;
    if (name in given) fail(key, "is given in two spellings");
    given[name] = value;
  }
  return given;
}

/** Checks the options of a client. Throws `TypeError`. */
export function clientOptions(options: unknown): ClientOptions {
  const failing = (path: string) => (name: string, problem: string) => {
    throw new TypeError(`${path}${name} ${problem}`);
  };
  const given = givenOptions(options, Object.keys(CLIENT), failing(""));
  checkKinds(given, CLIENT, failing(""));
  if (isObject(given.tls)) {
    checkKinds(givenOptions(given.tls, Object.keys(TLS), failing("tls.")), TLS, failing("tls."));
  }
  return given;
}

export function checkCallOptions(given: Fields): asserts given is Fields & CallOptions {
  checkKinds(given, CALL, refuse);
}

function checkKinds(given: Fields, kinds: Kinds<Fields>, fail: Fail): void {
  for (const [name, [wanted, test]] of Object.entries(kinds)) {
    if (name in given && !test(given[name])) fail(name, mustBe(wanted, given[name]));
  }
}
