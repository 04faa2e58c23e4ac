import { clone } from "@bufbuild/protobuf";

import { valueOf } from "./answers.js";
import { ShortlistError } from "./errors.js";
import {
  type Candidate,
  type GenerateRequest,
  GenerateRequestSchema,
  type GenerateResponse,
} from "./gen/shortlist/v1/shortlist_pb.js";

type Score = number | null | undefined;

/** Of a parsed value. Higher is better, and `null` or `undefined` rejects it. */
export type Scorer<Value = unknown> = (value: Value) => Score | Promise<Score>;

/** What to send for a scorer to rank. It makes the cut at `top`, and not the server. */
export function uncut(request: GenerateRequest): GenerateRequest {
  const sent = clone(GenerateRequestSchema, request);
  const { selection } = sent;
  if (selection?.prune) {
    const message = "scorer: cannot go with prune, which drops candidates that it might prefer";
    throw new ShortlistError("INVALID_ARGUMENT", message, { field: "scorer" });
  }
  if (selection?.top !== undefined && selection.top > 0 && !selection.fill) delete selection.top;
  return sent;
}

/** Changes the response. One that the server did not rank comes in only if no other is left. */
export async function rescore<Value>(
  request: GenerateRequest,
  response: GenerateResponse,
  scorer: Scorer<Value>,
): Promise<void> {
  const { candidates, ranking } = response;
  const place = ({ index }: Candidate) => (ranking.includes(index) ? ranking.indexOf(index) : 1e9);
  const score = (candidate: Candidate) => candidate.scores?.score ?? 0;
  const inOrder = candidates
    .filter((candidate) => candidate.valid)
    .sort((a, b) => place(a) - place(b) || +a.forcedEnd - +b.forcedEnd || score(b) - score(a));
  const byText = new Map<string, number | undefined>();
  for (const candidate of inOrder) {
    const { scores, toolCalls } = candidate;
    const text = JSON.stringify([candidate.text, toolCalls.map((c) => [c.name, c.arguments])]);
    if (!byText.has(text)) byText.set(text, checked(await scorer(valueOf(request, candidate))));
    if (scores) scores.score = byText.get(text);
    candidate.valid = byText.get(text) !== undefined;
    if (!candidate.valid) candidate.invalidReason = "the scorer rejected it";
  }
  const valid = inOrder.filter((each) => each.valid).sort((a, b) => score(b) - score(a));
  const ranked = valid.filter(({ index }) => ranking.includes(index));
  const top = request.selection?.top;
  const kept = ranked.length > 0 ? ranked.slice(0, top) : valid.slice(0, 1);
  response.ranking = kept.map(({ index }) => index);
  response.best = kept[0];
  if (kept.length > 0 && kept.length < Math.min(top ?? 0, candidates.length)) {
    response.warnings.push(`only ${kept.length} of the top ${top} are left after scoring`);
  }
}

function checked(score: unknown): number | undefined {
  if (score === null || score === undefined) return undefined;
  if (typeof score === "number" && !Number.isNaN(score)) return score;
  const given = typeof score === "number" ? "NaN" : typeof score;
  throw new TypeError(`the scorer must give a number or null, not ${given}`);
}
