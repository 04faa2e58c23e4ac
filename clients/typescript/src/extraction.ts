// One extraction: its request, its progress, and the step from its merged answer to a result.
import { create } from "@bufbuild/protobuf";

import { locator, type Result, resultOf, type Slice } from "./answer.js";
import { refuse, ShortlistError } from "./errors.js";
import { fill, mustBe } from "./fields.js";
import {
  type ExtractResponse,
  ExtractRequestSchema,
  type Field,
  type GenerateResponse,
  ShortlistService,
} from "./gen/shortlist/v1/shortlist_pb.js";
import { type ExtractOptions, givenOptions } from "./options.js";
import { buildRequest, OPTION_NAMES } from "./request.js";
import type { Transport } from "./transport.js";
import { Verdicts } from "./verdicts.js";

const NAMES = [...OPTION_NAMES, "prompt", "pieceTokens", "overlapTokens", "onProgress"];

/** The merged answer for a document. A piece goes by its position in `pieces`. */
export type Extraction<Value = unknown> = Result<Value> & {
  /** By a field's path and then by piece, the share of the candidates that gave its value. */
  shares: Record<string, Record<number, number>>;
  /** Each piece's slice of the document. */
  pieceSpans: Slice[];
};

export async function extract<Value>(
  transport: Transport,
  document: string,
  given: unknown,
): Promise<Extraction<Value>> {
  const all = givenOptions(given, NAMES, refuse);
  const { prompt = [], pieceTokens, overlapTokens, onProgress, ...flat } = all;
  if (onProgress !== undefined && typeof onProgress !== "function") {
    refuse("onProgress", mustBe("a function", onProgress));
  }
  const { request, options } = buildRequest(prompt, flat);
  for (const name of ["scorer", "key"].filter((each) => each in options)) {
    refuse(name, "cannot go with a document: there is one merged answer");
  }
  const sent = create(ExtractRequestSchema, { request });
  fill(ExtractRequestSchema, sent, { document, pieceTokens, overlapTokens });

  const events = transport.stream(ShortlistService.method.extract, sent, options);
  const response = await resultAfter(events, onProgress as ExtractOptions["onProgress"]);
  const verdicts = new Verdicts(request.constraint, options);
  await verdicts.apply(response.candidates.filter(({ valid }) => valid));
  if (!response.candidates[0]?.valid) Object.assign(response, { best: undefined, ranking: [] });

  const locate = locator(document);
  const result = resultOf<Value>(response, verdicts, locate);
  const shares = Object.fromEntries(result.best.fields.map((each) => [each.path, sharesOf(each)]));
  return { ...result, shares, pieceSpans: response.pieces.map(({ span }) => locate(span!)) };
}

/** An error from `onProgress` leaves the loop, which cancels the call. */
async function resultAfter(
  events: AsyncIterable<ExtractResponse>,
  onProgress: ExtractOptions["onProgress"],
): Promise<GenerateResponse> {
  let response;
  for await (const { event } of events) {
    if (event.case === "progress") await onProgress?.(event.value.done, event.value.pieces);
    if (event.case === "result") response = event.value;
  }
  if (response) return response;
  throw new ShortlistError("INTERNAL", "the call ended without a result");
}

function sharesOf({ readings }: Field): Record<number, number> {
  return Object.fromEntries(readings.map(({ piece, share }) => [piece, share]));
}
