// What the caller's own code makes of each answer: its validators, its scorer and its key.
import { Rejected } from "./errors.js";
import type { Fields } from "./fields.js";
import type { Candidate, Constraint } from "./gen/shortlist/v1/shortlist_pb.js";
import { frozen } from "./keys.js";
import type { Key, Scorer } from "./options.js";
import { isStandard, parsed } from "./schema.js";
import { parametersOf } from "./tools.js";

export interface Verdict {
  value?: unknown;
  rejection?: string;
  score?: number;
  /** The same text for answers with equal keys. */
  group?: string;
}

/** Parses, scores and keys each different answer of a call once, over all of its responses. */
export class Verdicts {
  readonly hasScorer: boolean;
  readonly hasKey: boolean;
  readonly mayReject: boolean;
  readonly #kind: Constraint["kind"] | undefined;
  readonly #schema: unknown;
  readonly #toolSchemas: Map<unknown, unknown>;
  readonly #scorer: Scorer | undefined;
  readonly #key: Key | undefined;
  readonly #known = new Map<string, Verdict>();
  #hasParsedAny = false;

  constructor(constraint: Constraint | undefined, { schema, tools, scorer, key }: Fields) {
    this.#kind = constraint?.kind;
    this.#schema = schema;
    this.#toolSchemas = parametersOf(tools);
    this.#scorer = scorer as Scorer | undefined;
    this.#key = key as Key | undefined;
    this.hasScorer = scorer !== undefined;
    this.hasKey = key !== undefined;
    const hasValidators = [schema, ...this.#toolSchemas.values()].some(isStandard);
    this.mayReject = hasValidators || this.hasScorer || this.hasKey;
  }

  of(candidate: Candidate): Verdict {
    return this.#known.get(identityOf(candidate))!;
  }

  /** Finds each candidate's verdict, one after another, and marks the rejected ones as invalid. */
  async apply(candidates: Candidate[]): Promise<void> {
    for (const candidate of candidates) {
      const identity = identityOf(candidate);
      if (!this.#known.has(identity)) this.#known.set(identity, await this.#validated(candidate));
    }
    for (const candidate of candidates) {
      const verdict = this.of(candidate);
      await this.#score(verdict);
      await this.#group(verdict);
      if (verdict.rejection === undefined) continue;
      Object.assign(candidate, { valid: false, invalidReason: verdict.rejection });
      delete candidate.scores?.score;
      delete candidate.scores?.agreement;
    }
  }

  /** A validator's crash reaches the caller, unless another answer has been accepted. */
  async #validated(candidate: Candidate): Promise<Verdict> {
    try {
      const value = await this.#parse(candidate);
      this.#hasParsedAny = true;
      return { value };
    } catch (error) {
      if (error instanceof Rejected) return { rejection: reason("validator", error) };
      if (this.#hasParsedAny) return { rejection: `its validator threw ${error}` };
      throw error;
    }
  }

  async #parse({ text, captures, toolCalls }: Candidate): Promise<unknown> {
    const calls = toolCalls.map(async ({ name, arguments: written }) => ({
      name,
      arguments: await parsed(written, this.#toolSchemas.get(name)),
    }));
    if (calls.length > 0) return Promise.all(calls);
    const kind = this.#kind;
    const isJson = kind?.case === "jsonSchema" || (kind?.case === "tools" && kind.value.answerSchema);
    if (isJson) return parsed(text, this.#schema);
    return kind?.case === "template" ? captures : text;
  }

  async #score(verdict: Verdict): Promise<void> {
    if (!this.#scorer || verdict.rejection !== undefined || verdict.score !== undefined) return;
    const score = (await outcomeOf(this.#scorer, verdict.value)) ?? new Rejected();
    if (score instanceof Rejected) verdict.rejection = reason("scorer", score);
    else verdict.score = checkedScore(score);
  }

  async #group(verdict: Verdict): Promise<void> {
    if (!this.#key || verdict.rejection !== undefined || verdict.group !== undefined) return;
    const key = await outcomeOf(this.#key, verdict.value);
    if (key instanceof Rejected) verdict.rejection = reason("key", key);
    else verdict.group = frozen(key);
  }
}

/** A text that is equal for candidates with the same text and calls. */
function identityOf({ text, toolCalls }: Candidate): string {
  return JSON.stringify([text, toolCalls.map((call) => [call.name, call.arguments])]);
}

/** Gives the function's result, or the `Rejected` that it threw. */
async function outcomeOf(call: Scorer | Key, value: unknown): Promise<unknown> {
  try {
    return await call(value);
  } catch (error) {
    if (error instanceof Rejected) return error;
    throw error;
  }
}

function reason(role: string, { message }: Rejected): string {
  return message || `the ${role} rejected it`;
}

function checkedScore(score: unknown): number {
  if (typeof score === "number" && !Number.isNaN(score)) return score;
  const given = typeof score === "number" ? "NaN" : typeof score;
  throw new TypeError(`the scorer must give a number or null, not ${given}`);
}
