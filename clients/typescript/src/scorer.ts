import type { Candidate } from "./gen/shortlist/v1/shortlist_pb.js";
import { byScore, said, type Values } from "./parsing.js";

type Score = number | null | undefined;

/** Of a parsed value. Higher is better, and `null` or `undefined` rejects it. */
export type Scorer<Value = unknown> = (value: Value) => Score | Promise<Score>;

/** Scores each different answer of a call once. */
export class Scores {
  readonly #byText = new Map<string, number | undefined>();

  constructor(readonly scorer: Scorer) {}

  /** Marks the rejected ones as invalid, and gives the others, best first. Ties keep their order. */
  async sort(valid: Candidate[], values: Values): Promise<Candidate[]> {
    const { scorer } = this;
    for (const candidate of valid) {
      const text = said(candidate);
      if (!this.#byText.has(text)) this.#byText.set(text, checked(await scorer(values.get(text))));
      const score = this.#byText.get(text);
      if (candidate.scores) candidate.scores.score = score;
      candidate.valid = score !== undefined;
      if (!candidate.valid) candidate.invalidReason = "the scorer rejected it";
    }
    return valid.filter((each) => each.valid).sort(byScore);
  }
}

function checked(score: unknown): number | undefined {
  if (score === null || score === undefined) return undefined;
  if (typeof score === "number" && !Number.isNaN(score)) return score;
  const given = typeof score === "number" ? "NaN" : typeof score;
  throw new TypeError(`the scorer must give a number or null, not ${given}`);
}
