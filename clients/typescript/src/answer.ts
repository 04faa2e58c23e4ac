// What a call gives: each ranked candidate's value, with spans that slice a JavaScript string.
import { NoValidCandidateError } from "./errors.js";
import type { Candidate, GenerateResponse, Span } from "./gen/shortlist/v1/shortlist_pb.js";
import { rankedOf, warningsFor } from "./ranking.js";
import type { Verdicts } from "./verdicts.js";

/** The arguments for `slice`, in UTF-16 units. The server's own `Span` counts code points. */
export type Slice = [start: number, end: number];

/** A valid candidate, parsed. */
export interface Answer<Value = unknown> {
  /** What the schema parsed, the JSON, a template's captures, a `Call` per call, or the text. */
  readonly value: Value;
  readonly text: string;
  /** By a field's path, the slices of the source or the document that its value matches. */
  readonly spans: Record<string, Slice[]>;
  /** The candidate, with its own `seed`, its `scores`, and the confidence in its `fields`. */
  readonly candidate: Candidate;
  /** Warnings about the call, and one for each way in which this answer was cut short. */
  readonly warnings: string[];
}

/** A response with its winner's `value`, `text`, `spans` and `warnings`, and the request's `seed`. */
export type Result<Value = unknown> = GenerateResponse & {
  best: Candidate;
  value: Value;
  text: string;
  spans: Answer["spans"];
  /** The whole ranking, best first. */
  top: Answer<Value>[];
};

type Locate = (span: Span) => Slice;

/** Converts spans of `text`. It reads the text once, at the first span. */
export function locator(text: string): Locate {
  let offsets: Uint32Array | undefined;
  return ({ start, end }) => {
    offsets ??= offsetsOfCodePoints(text);
    return [offsets[start]!, offsets[end]!];
  };
}

/** Throws `NoValidCandidateError` if the response has no winner. */
export function resultOf<Value>(
  response: GenerateResponse,
  verdicts: Verdicts,
  locate: Locate,
): Result<Value> {
  const { best } = response;
  if (best === undefined) throw new NoValidCandidateError(response);
  const parsed = (candidate: Candidate) => {
    const found = candidate.fields.filter(({ spans }) => spans.length > 0);
    const spans = Object.fromEntries(found.map(({ path, spans }) => [path, spans.map(locate)]));
    return { value: verdicts.of(candidate).value as Value, text: candidate.text, spans };
  };
  const top = rankedOf(response).map((candidate) => {
    return { ...parsed(candidate), candidate, warnings: warningsFor(candidate, response) };
  });
  return { ...response, ...parsed(best), best, top };
}

function offsetsOfCodePoints(text: string): Uint32Array {
  const offsets = new Uint32Array(text.length + 1);
  let count = 0;
  for (const { length } of text) {
    offsets[count + 1] = offsets[count]! + length;
    count++;
  }
  return offsets;
}
