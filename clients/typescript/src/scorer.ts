import type { GenerateResponse } from "./gen/shortlist/v1/shortlist_pb.js";
import { byScore, rerank, said, validInOrder, type Values } from "./parsing.js";

type Score = number | null | undefined;

/** Of a parsed value. Higher is better, and `null` or `undefined` rejects it. */
export type Scorer<Value = unknown> = (value: Value) => Score | Promise<Score>;

/** Changes the response, and cuts its ranking at `top`. */
export async function rescore(
  response: GenerateResponse,
  values: Values,
  scorer: Scorer,
  top: number | undefined,
): Promise<void> {
  const byText = new Map<string, number | undefined>();
  for (const [text, value] of values) byText.set(text, checked(await scorer(value)));
  const inOrder = validInOrder(response); // By the server's scores, which then settle ties.
  for (const candidate of inOrder) {
    const score = byText.get(said(candidate));
    if (candidate.scores) candidate.scores.score = score;
    candidate.valid = score !== undefined;
    if (!candidate.valid) candidate.invalidReason = "the scorer rejected it";
  }
  rerank(response, inOrder.filter((each) => each.valid).sort(byScore), top);
  const { length } = response.ranking;
  if (length > 0 && length < Math.min(top ?? 0, response.candidates.length)) {
    response.warnings.push(`only ${length} of the top ${top} are left after scoring`);
  }
}

function checked(score: unknown): number | undefined {
  if (score === null || score === undefined) return undefined;
  if (typeof score === "number" && !Number.isNaN(score)) return score;
  const given = typeof score === "number" ? "NaN" : typeof score;
  throw new TypeError(`the scorer must give a number or null, not ${given}`);
}
