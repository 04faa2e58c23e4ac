// The driver's `extract` mode, which extracting.py describes.
import type { Answer, Client, ExtractOptions } from "shortlist-client";
import { z } from "zod";

export interface Wanted {
  document?: string;
  pieceTokens?: number;
  overlapTokens?: number;
  typed?: boolean;
  ending?: "throw" | "cancel";
}

const city = z.string().meta({ "x-verbatim": true });
const warm = city.refine((name) => name !== "Oslo", "is too cold");
const Warm = z.object({ cities: z.array(warm.transform((name) => name.toUpperCase())) });

export function slicesOf(text: string, spans: Answer["spans"]) {
  const entries = Object.entries(spans);
  return Object.fromEntries(entries.map(([path, own]) => [path, own.map((at) => text.slice(...at))]));
}

export async function extract(
  client: Client,
  options: ExtractOptions,
  { document = "", pieceTokens, overlapTokens, typed, ending }: Wanted,
  controller: AbortController,
) {
  const progress: number[][] = [];
  const onProgress = async (done: number, pieces: number) => {
    progress.push([done, pieces]);
    if (done && ending === "throw") throw new RangeError("crashed");
    if (done && ending === "cancel") controller.abort();
  };
  const own = { schema: typed ? Warm : undefined, pieceTokens, overlapTokens, onProgress };
  try {
    const answer = await client.extract(document, { ...options, ...own });
    const { value, spans, pieceSpans, shares, warnings } = answer;
    const pieces = pieceSpans.map((at) => document.slice(...at));
    return { value, slices: slicesOf(document, spans), pieces, shares, progress, warnings };
  } catch (error) {
    if (error instanceof RangeError) return { crash: error.message };
    throw error;
  }
}
