import { NoValidCandidateError } from "./errors.js";
import type {
  Candidate,
  GenerateRequest,
  GenerateResponse,
} from "./gen/shortlist/v1/shortlist_pb.js";

/** A valid candidate, parsed. */
export interface Answer<Value = unknown> {
  /** The parsed JSON, a template's captures, a `Call` for each call to a tool, or the text. */
  readonly value: Value;
  readonly candidate: Candidate;
}

/** A call to a tool, parsed. Its `id` is in the candidate's `toolCalls`. */
export interface Call<Arguments = Record<string, unknown>> {
  readonly name: string;
  readonly arguments: Arguments;
}

/** A response with a winner. */
export type Result<Value = unknown> = GenerateResponse & {
  best: Candidate;
  /** The whole ranking, best first. */
  top: Answer<Value>[];
  /** For choices: every option's. Of sampled ones, that is its share of the valid candidates. */
  probabilities: Record<string, number>;
};

/** Throws `NoValidCandidateError` if there is no winner. */
export function resultOf<Value>(
  request: GenerateRequest,
  response: GenerateResponse,
): Result<Value> {
  const { best, candidates, ranking } = response;
  if (best === undefined) throw new NoValidCandidateError(response);
  const top = ranking
    .flatMap((index) => candidates[index] ?? [])
    .map((candidate) => ({ value: valueOf<Value>(request, candidate), candidate }));
  return { ...response, best, top, probabilities: probabilitiesOf(request, response) };
}

export function valueOf<Value>(request: GenerateRequest, candidate: Candidate): Value {
  const { text, captures, toolCalls } = candidate;
  const kind = request.constraint?.kind;
  const calls = toolCalls.map((call) => ({ name: call.name, arguments: JSON.parse(call.arguments) }));
  if (calls.length > 0) return calls as Value;
  if (kind?.case === "jsonSchema" || (kind?.case === "tools" && kind.value.answerSchema)) {
    return JSON.parse(text);
  }
  return (kind?.case === "template" ? captures : text) as Value;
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
