// The client's share of selection: parse the valid answers, score them, and rank them again.
//
// The server cannot know what a validator or a scorer will reject, so the client makes the cut at
// `top`. Usually it asks for the whole ranking. Under `fill` and `prune`, `top` also decides how
// much is sampled, so there it asks again, with the same seed and twice the `top`, until enough
// are left.
import { clone } from "@bufbuild/protobuf";

import { NoValidCandidateError, refuse } from "./errors.js";
import { mustBe } from "./fields.js";
import {
  type Candidate,
  type GenerateRequest,
  GenerateRequestSchema,
  type GenerateResponse,
  Replay,
} from "./gen/shortlist/v1/shortlist_pb.js";
import type { CallOptions, Scorer } from "./options.js";
import { buildRequest } from "./request.js";
import { isStandard, parsed, Rejection } from "./schema.js";
import { parametersOf } from "./tools.js";

/** A valid candidate, parsed. */
export interface Answer<Value = unknown> {
  /** What the schema parsed, the JSON, a template's captures, a `Call` per call, or the text. */
  readonly value: Value;
  readonly text: string;
  /** The candidate, with its own `seed`, its `scores`, and the confidence in its `fields`. */
  readonly candidate: Candidate;
  /** Warnings about the call, and one for each way in which this answer was cut short. */
  readonly warnings: string[];
}

/** A response with its winner's `value`, `text` and `warnings`. Its `seed` is the request's. */
export type Result<Value = unknown> = GenerateResponse & {
  best: Candidate;
  value: Value;
  text: string;
  /** The whole ranking, best first. */
  top: Answer<Value>[];
};

export type Generate = (request: GenerateRequest, options: CallOptions) => Promise<GenerateResponse>;

/** One call's request, and the steps from its response to a result. */
export class Plan {
  readonly request: GenerateRequest;
  readonly options: CallOptions;
  readonly #generate: Generate;
  readonly #schema: unknown;
  readonly #toolSchemas: Map<unknown, unknown>;
  readonly #scorer: Scorer | undefined;
  readonly #mayReject: boolean;
  readonly #stopsEarly: boolean;
  readonly #top: number | undefined;
  readonly #started = performance.now();
  // Each different answer is parsed and scored once. These maps are by `answerKey`.
  readonly #values = new Map<string, unknown>();
  readonly #rejections = new Map<string, string>();
  readonly #scores = new Map<string, number | undefined>();

  /** `generate` sends a further request, if too few of a response's answers are accepted. */
  constructor(prompt: unknown, beside: unknown, generate: Generate) {
    const { request, options } = buildRequest(prompt, beside);
    const [{ selection }, { scorer }] = [request, options];
    if (scorer !== undefined && typeof scorer !== "function") {
      refuse("scorer", mustBe("a function", scorer));
    }
    if (scorer && selection?.prune) {
      refuse("scorer", "cannot go with prune, which drops candidates that it might prefer");
    }
    this.request = request;
    this.options = options;
    this.#generate = generate;
    this.#schema = options.schema;
    this.#toolSchemas = parametersOf(options.tools);
    this.#scorer = scorer as Scorer | undefined;
    this.#mayReject = !!scorer || [this.#schema, ...this.#toolSchemas.values()].some(isStandard);
    this.#stopsEarly = Boolean(selection?.fill || selection?.prune);
    this.#top = selection?.top ?? (this.#stopsEarly ? 1 : undefined);
    if (this.#mayReject && !this.#stopsEarly && (selection?.top ?? 0) > 0) delete selection?.top;
  }

  /** The call's options, with the timeout that is left for a further request. */
  optionsNow(): CallOptions {
    return { ...this.options, timeoutMs: (this.options.timeoutMs ?? Infinity) - this.#elapsedMs() };
  }

  /** Gives the response that the caller is to see, which may have no `best`. */
  async settle(first: GenerateResponse): Promise<GenerateResponse> {
    let [sent, kept] = [this.request, first];
    let needsMore = await this.#needsMore(sent, first);
    while (needsMore) {
      sent = this.#widened(sent, kept);
      if ((sent.timeBudget ?? Infinity) <= 0) {
        markPartial(kept);
        break;
      }
      const response = await this.#generate(sent, this.optionsNow());
      needsMore = await this.#needsMore(sent, response);
      // The earlier response had more time, and may have got further.
      if (response.partial && response.ranking.length < kept.ranking.length) markPartial(kept);
      else kept = response;
    }
    if (this.#mayReject && this.#top !== undefined) this.#noteShortfall(kept, this.#top);
    return kept;
  }

  /** Takes a settled response. Throws `NoValidCandidateError` if it has no winner. */
  result<Value>(response: GenerateResponse): Result<Value> {
    const { best } = response;
    if (best === undefined) throw new NoValidCandidateError(response);
    const valueOf = (candidate: Candidate) => this.#values.get(answerKey(candidate)) as Value;
    const top = rankedOf(response).map((candidate) => {
      const warnings = warningsFor(candidate, response);
      return { value: valueOf(candidate), text: candidate.text, candidate, warnings };
    });
    return { ...response, best, value: valueOf(best), text: best.text, top };
  }

  /** Ranks the accepted answers. True if they are too few, and the server could give more. */
  async #needsMore(sent: GenerateRequest, response: GenerateResponse): Promise<boolean> {
    if (!response.best) return false;
    const offered = rankedOf(response);
    for (const candidate of [response.best, ...validInOrder(response)]) await this.#check(candidate);
    const valid = await this.#scored(validInOrder(response));
    response.probabilities = probabilitiesOf(sent, response, valid);
    if (!this.#mayReject) return false;
    rerank(response, valid, this.#top);
    if (!this.#stopsEarly || response.partial) return false;
    const hadItsTop = offered.length >= (sent.selection?.top ?? 1);
    const hadMore = hadItsTop && offered.length < response.candidates.length;
    return hadMore && offered.filter((each) => each.valid).length < (this.#top ?? 1);
  }

  /** Parses a candidate, and marks it as invalid if a schema's own rules reject it. */
  async #check(candidate: Candidate): Promise<void> {
    const key = answerKey(candidate);
    try {
      const isKnown = this.#values.has(key) || this.#rejections.has(key);
      if (!isKnown) this.#values.set(key, await this.#parse(candidate));
    } catch (error) {
      // A validator's crash reaches the caller, unless another answer has been accepted.
      if (error instanceof Rejection) this.#rejections.set(key, error.message);
      else if (this.#values.size > 0) this.#rejections.set(key, `its validator threw ${error}`);
      else throw error;
    }
    const reason = this.#rejections.get(key);
    if (reason !== undefined) Object.assign(candidate, { valid: false, invalidReason: reason });
  }

  async #parse({ text, captures, toolCalls }: Candidate): Promise<unknown> {
    const calls = toolCalls.map(async ({ name, arguments: written }) => ({
      name,
      arguments: await parsed(written, this.#toolSchemas.get(name)),
    }));
    if (calls.length > 0) return Promise.all(calls);
    const kind = this.request.constraint?.kind;
    const isJson = kind?.case === "jsonSchema" || (kind?.case === "tools" && kind.value.answerSchema);
    if (isJson) return parsed(text, this.#schema);
    return kind?.case === "template" ? captures : text;
  }

  /** Marks what the scorer rejects as invalid, and gives the rest, best first. Ties keep order. */
  async #scored(valid: Candidate[]): Promise<Candidate[]> {
    const [scorer, scores] = [this.#scorer, this.#scores];
    if (!scorer) return valid;
    for (const candidate of valid) {
      const key = answerKey(candidate);
      if (!scores.has(key)) scores.set(key, checkedScore(await scorer(this.#values.get(key))));
      if (candidate.scores) candidate.scores.score = scores.get(key);
      candidate.valid = scores.get(key) !== undefined;
      if (!candidate.valid) candidate.invalidReason = "the scorer rejected it";
    }
    return valid.filter((each) => each.valid).sort(byScore);
  }

  #widened(sent: GenerateRequest, { seed, date, candidates }: GenerateResponse): GenerateRequest {
    const wider = clone(GenerateRequestSchema, sent);
    const [{ selection }, { timeBudget }] = [wider, this.request];
    wider.seed = seed;
    if (date && wider.prompt.case === "chat") wider.prompt.value.date = date;
    if (selection) selection.top = Math.min(2 * (selection.top ?? 1), candidates.length);
    if (timeBudget !== undefined) wider.timeBudget = timeBudget - this.#elapsedMs() / 1000;
    return wider;
  }

  /** Replaces the server's warning, which is about the `top` that the server was sent. */
  #noteShortfall(response: GenerateResponse, top: number): void {
    const { length } = response.ranking;
    if (length === 0) return;
    response.warnings = response.warnings.filter((text) => !text.includes(" of the top "));
    if (length < Math.min(top, response.candidates.length)) {
      const step = this.#scorer ? "scoring" : "validation";
      response.warnings.push(`only ${length} of the top ${top} are left after ${step}`);
    }
  }

  #elapsedMs(): number {
    return performance.now() - this.#started;
  }
}

/** A key that is equal for candidates with the same text and calls. */
function answerKey({ text, toolCalls }: Candidate): string {
  return JSON.stringify([text, toolCalls.map((call) => [call.name, call.arguments])]);
}

function rankedOf({ candidates, ranking }: GenerateResponse): Candidate[] {
  return ranking.flatMap((index) => candidates[index] ?? []);
}

/** The ranked candidates, and then the valid ones that were left out of the ranking. */
function validInOrder({ candidates, ranking }: GenerateResponse): Candidate[] {
  const place = ({ index }: Candidate) => (ranking.includes(index) ? ranking.indexOf(index) : 1e9);
  return candidates
    .filter((candidate) => candidate.valid)
    .sort((a, b) => place(a) - place(b) || +a.forcedEnd - +b.forcedEnd || byScore(a, b));
}

function byScore(a: Candidate, b: Candidate): number {
  return (b.scores?.score ?? 0) - (a.scores?.score ?? 0);
}

/** Ranks in the order of `valid`. An unranked candidate comes in only if no other is left. */
function rerank(response: GenerateResponse, valid: Candidate[], top?: number): void {
  const ranked = valid.filter(({ index }) => response.ranking.includes(index));
  const kept = ranked.length > 0 ? ranked.slice(0, top) : valid.slice(0, 1);
  response.ranking = kept.map(({ index }) => index);
  response.warnings = warningsFor(kept[0], response);
  response.best = kept[0];
}

/** The warnings that the response would have if this candidate were its `best`. */
function warningsFor(candidate: Candidate | undefined, { warnings, best }: GenerateResponse) {
  const aboutTheCall = warnings.filter((text) => !best?.warnings.includes(text));
  return [...aboutTheCall, ...(candidate?.warnings ?? [])];
}

/**
 * The server's probabilities, in the order of the options. A rejected option gets 0, and the others
 * are scaled to sum to 1 unless they are calibrated.
 */
function probabilitiesOf(sent: GenerateRequest, response: GenerateResponse, valid: Candidate[]) {
  const [kind, known] = [sent.constraint?.kind, new Map(Object.entries(response.probabilities))];
  if (kind?.case !== "choices" || known.size === 0 || valid.length === 0) return {};
  const sum = (map: Map<string, number>) => [...map.values()].reduce((a, b) => a + b);
  // protobuf-es drops the key "__proto__" from a map, so that option gets what the others leave.
  const rest = Math.max(1 - sum(known), 0);
  const weightOf = ({ text, scores }: Candidate) => scores?.probability ?? known.get(text) ?? rest;
  let weights = new Map(valid.map((each) => [each.text, weightOf(each)]));
  const isCalibrated = valid[0]?.scores?.probability !== undefined;
  if (!isCalibrated && sum(weights) < 1e-300) {
    // They underflowed beside a rejected option.
    const peak = Math.max(...valid.map(({ scores }) => scores!.logprob));
    weights = new Map(valid.map(({ text, scores }) => [text, Math.exp(scores!.logprob - peak)]));
  }
  const [total, { options }] = [isCalibrated ? 1 : sum(weights), kind.value];
  return Object.fromEntries(options.map((each) => [each, (weights.get(each) ?? 0) / total]));
}

function checkedScore(score: unknown): number | undefined {
  if (score === null || score === undefined) return undefined;
  if (typeof score === "number" && !Number.isNaN(score)) return score;
  const given = typeof score === "number" ? "NaN" : typeof score;
  throw new TypeError(`the scorer must give a number or null, not ${given}`);
}

function markPartial(response: GenerateResponse): void {
  response.partial = true;
  response.replay = Replay.BEST_EFFORT;
}
