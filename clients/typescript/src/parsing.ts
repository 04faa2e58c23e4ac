// Parses the valid candidates. A schema's own rules may reject some.
import type { Candidate, Constraint, GenerateResponse } from "./gen/shortlist/v1/shortlist_pb.js";
import { isStandard, parsed, Rejection } from "./schema.js";

/** By what each candidate said. */
export type Values = Map<string, unknown>;

/** The same for candidates that wrote the same. */
export function said({ text, toolCalls }: Candidate): string {
  return JSON.stringify([text, toolCalls.map((call) => [call.name, call.arguments])]);
}

/** Whether the text of an answer that makes no call is JSON. */
export function isJson(constraint: Constraint | undefined): boolean {
  const kind = constraint?.kind;
  return kind?.case === "jsonSchema" || (kind?.case === "tools" && kind.value.answerSchema !== "");
}

/** Parses each different answer of a call once. The schemas are as the caller gave them. */
export class Parser {
  readonly values: Values = new Map();
  readonly hasValidators: boolean;
  readonly #reasons = new Map<string, string>();

  constructor(
    readonly constraint: Constraint | undefined,
    readonly schema: unknown,
    readonly byTool: ReadonlyMap<unknown, unknown>,
  ) {
    this.hasValidators = [schema, ...byTool.values()].some(isStandard);
  }

  /** Marks the rejected candidates as invalid. */
  async sift(response: GenerateResponse): Promise<void> {
    for (const candidate of response.best ? [response.best, ...validInOrder(response)] : []) {
      await this.#parseOnce(candidate);
      const reason = this.#reasons.get(said(candidate));
      if (reason !== undefined) Object.assign(candidate, { valid: false, invalidReason: reason });
    }
  }

  async #parseOnce(candidate: Candidate): Promise<void> {
    const text = said(candidate);
    if (this.values.has(text) || this.#reasons.has(text)) return;
    try {
      this.values.set(text, await this.#parse(candidate));
    } catch (error) {
      // A validator that crashes is the caller's to see, unless there is an answer already.
      if (error instanceof Rejection) this.#reasons.set(text, error.message);
      else if (this.values.size > 0) this.#reasons.set(text, `its validator threw ${error}`);
      else throw error;
    }
  }

  async #parse({ text, captures, toolCalls }: Candidate): Promise<unknown> {
    const calls = toolCalls.map(async ({ name, arguments: written }) => ({
      name,
      arguments: await parsed(written, this.byTool.get(name)),
    }));
    if (calls.length > 0) return Promise.all(calls);
    if (isJson(this.constraint)) return parsed(text, this.schema);
    return this.constraint?.kind.case === "template" ? captures : text;
  }
}

/** The ranking, and then those that were left out of it. */
export function validInOrder({ candidates, ranking }: GenerateResponse): Candidate[] {
  const place = ({ index }: Candidate) => (ranking.includes(index) ? ranking.indexOf(index) : 1e9);
  return candidates
    .filter((candidate) => candidate.valid)
    .sort((a, b) => place(a) - place(b) || +a.forcedEnd - +b.forcedEnd || byScore(a, b));
}

export function byScore(a: Candidate, b: Candidate): number {
  return (b.scores?.score ?? 0) - (a.scores?.score ?? 0);
}

/** In the order of `valid`. One that was not ranked comes in only if no other is left. */
export function rerank(response: GenerateResponse, valid: Candidate[], top?: number): void {
  const ranked = valid.filter(({ index }) => response.ranking.includes(index));
  const kept = ranked.length > 0 ? ranked.slice(0, top) : valid.slice(0, 1);
  response.ranking = kept.map(({ index }) => index);
  response.warnings = warningsFor(kept[0], response);
  response.best = kept[0];
}

/** The response's, as they would be if this candidate were its `best`. */
export function warningsFor(
  candidate: Candidate | undefined,
  { warnings, best }: GenerateResponse,
): string[] {
  const aboutTheCall = warnings.filter((text) => !best?.warnings.includes(text));
  return [...aboutTheCall, ...(candidate?.warnings ?? [])];
}
