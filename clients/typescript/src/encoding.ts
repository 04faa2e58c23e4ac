// What `embed` and `rerank` give.
import type { EmbedResponse, RerankResponse } from "./gen/shortlist/v1/shortlist_pb.js";

/** A response with its vectors as plain arrays. */
export type Embeddings = EmbedResponse & {
  /** One for each text, in order. */
  vectors: number[][];
};

export interface RankedText {
  /** The text's position among those that were given. */
  readonly index: number;
  readonly score: number;
  readonly text: string;
}

/** A response with the texts that it ranks. */
export type Reranking = RerankResponse & {
  /** All the texts, the most relevant first. */
  top: RankedText[];
};

export function embeddingsOf(response: EmbedResponse): Embeddings {
  return { ...response, vectors: response.embeddings.map(({ values }) => values) };
}

export function rerankingOf(response: RerankResponse, texts: readonly string[]): Reranking {
  const { ranking, scores } = response;
  const top = ranking.map((index) => ({ index, score: scores[index]!, text: texts[index]! }));
  return { ...response, top };
}
