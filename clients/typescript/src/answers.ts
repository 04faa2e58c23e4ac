import { NoValidCandidateError } from "./errors.js";
import type {
  Candidate,
  GenerateRequest,
  GenerateResponse,
} from "./gen/shortlist/v1/shortlist_pb.js";
import { said, type Values, warningsFor } from "./parsing.js";

/** A valid candidate, parsed. */
export interface Answer<Value = unknown> {
  /** What the schema parsed, the JSON, a template's captures, a `Call` for each call, or the text. */
  readonly value: Value;
  readonly text: string;
  /** With its own `seed`, its `scores`, and the confidence in its `fields`. */
  readonly candidate: Candidate;
  /** About the call, and about each way in which this answer was cut short. */
  readonly warnings: string[];
}

/** A response with a winner, whose `value`, `text` and `warnings` it has. Its `seed` is the request's. */
export type Result<Value = unknown> = GenerateResponse & {
  best: Candidate;
  value: Value;
  text: string;
  /** The whole ranking, best first. */
  top: Answer<Value>[];
  /** For choices: every option's. Of sampled ones, that is its share of the valid candidates. */
  probabilities: Record<string, number>;
};

/** Throws `NoValidCandidateError` if there is no winner. */
export function resultOf<Value>(
  request: GenerateRequest,
  response: GenerateResponse,
  values: Values,
): Result<Value> {
  const { best, candidates, ranking } = response;
  if (best === undefined) throw new NoValidCandidateError(response);
  const valueOf = (candidate: Candidate) => values.get(said(candidate)) as Value;
  const top = ranking
    .flatMap((index) => candidates[index] ?? [])
    .map((candidate) => ({
      value: valueOf(candidate),
      text: candidate.text,
      candidate,
      warnings: warningsFor(candidate, response),
    }));
  const probabilities = probabilitiesOf(request, response);
  return { ...response, best, value: valueOf(best), text: best.text, top, probabilities };
}

/** Empty where pruning or the time budget has left no fair sample to count. */
function probabilitiesOf(
  request: GenerateRequest,
  { candidates, partial }: GenerateResponse,
): Record<string, number> {
  const kind = request.constraint?.kind;
  const valid = candidates.flatMap(({ valid, text, seed, scores }) =>
    valid && scores ? [{ ...scores, text, isSampled: seed !== undefined }] : [],
  );
  const isBiased = valid.some((each) => each.isSampled && each.agreement === undefined);
  if (kind?.case !== "choices" || isBiased || partial) return {};
  const peak = Math.max(...valid.map((each) => each.logprob));
  const weights = new Map(kind.value.options.map((option) => [option, 0]));
  for (const { text, isSampled, logprob, probability } of valid) {
    const uncalibrated = isSampled ? (weights.get(text) ?? 0) + 1 : Math.exp(logprob - peak);
    weights.set(text, probability ?? uncalibrated);
  }
  const isCalibrated = valid.some((each) => each.probability !== undefined);
  const total = isCalibrated ? 1 : [...weights.values()].reduce((sum, weight) => sum + weight);
  return Object.fromEntries([...weights].map(([option, weight]) => [option, weight / total]));
}
