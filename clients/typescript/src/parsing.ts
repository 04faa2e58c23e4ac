// Parses the valid candidates. A schema's own rules may reject some.
import type { Candidate, Constraint, GenerateResponse } from "./gen/shortlist/v1/shortlist_pb.js";
import { parsed, Rejection } from "./schema.js";

/** By what each candidate said. */
export type Values = Map<string, unknown>;

/** The schemas of a call, as the caller gave them. */
export interface Schemas {
  readonly answer: unknown;
  readonly byTool: ReadonlyMap<unknown, unknown>;
}

/** The same for candidates that wrote the same. */
export function said({ text, toolCalls }: Candidate): string {
  return JSON.stringify([text, toolCalls.map((call) => [call.name, call.arguments])]);
}

/** Whether the text of an answer that makes no call is JSON. */
export function isJson(constraint: Constraint | undefined): boolean {
  const kind = constraint?.kind;
  return kind?.case === "jsonSchema" || (kind?.case === "tools" && kind.value.answerSchema !== "");
}

/** Marks those that are rejected as invalid, and takes them out of the ranking. */
export async function valuesOf(
  response: GenerateResponse,
  constraint: Constraint | undefined,
  schemas: Schemas,
): Promise<Values> {
  const values: Values = new Map();
  const reasons = new Map<string, string>();
  const inOrder = validInOrder(response);
  for (const candidate of response.best ? [response.best, ...inOrder] : []) {
    const text = said(candidate);
    try {
      if (values.has(text) || reasons.has(text)) continue;
      values.set(text, await valueOf(candidate, constraint, schemas));
    } catch (error) {
      // A validator that crashes is the caller's to see, unless there is an answer already.
      if (!(error instanceof Rejection) && values.size === 0) throw error;
      reasons.set(text, error instanceof Rejection ? error.message : `its validator threw ${error}`);
    }
  }
  if (reasons.size === 0) return values;
  for (const candidate of inOrder) {
    const reason = reasons.get(said(candidate));
    if (reason !== undefined) Object.assign(candidate, { valid: false, invalidReason: reason });
  }
  rerank(response, validInOrder(response));
  return values;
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
  response.best = kept[0];
}

async function valueOf(
  { text, captures, toolCalls }: Candidate,
  constraint: Constraint | undefined,
  schemas: Schemas,
): Promise<unknown> {
  const calls = toolCalls.map(async ({ name, arguments: written }) => ({
    name,
    arguments: await parsed(written, schemas.byTool.get(name)),
  }));
  if (calls.length > 0) return Promise.all(calls);
  if (isJson(constraint)) return parsed(text, schemas.answer);
  return constraint?.kind.case === "template" ? captures : text;
}
