// The driver's modes that models.py describes.
import { toJson } from "@bufbuild/protobuf";
import type { CallOptions, Client } from "shortlist-client";
import {
  EmbedResponseSchema,
  type GenerateRequest,
  GetServerInfoResponseSchema,
  RerankResponseSchema,
} from "shortlist-client/v1";

export const MODEL_MODES = ["embed", "rerank", "check", "info"] as const;

export interface ModelCall {
  model?: string;
  query?: string;
  texts?: string[];
  truncate?: boolean;
}

export async function askModel(
  client: Client,
  mode: string,
  { constraint }: GenerateRequest,
  { model, query = "", texts = [], truncate }: ModelCall,
  options: CallOptions,
) {
  if (mode === "embed") {
    const result = await client.embed(texts, { ...options, model, truncate });
    return { vectors: result.vectors, whole: toJson(EmbedResponseSchema, result) };
  }
  if (mode === "rerank") {
    const result = await client.rerank(query, texts, { ...options, model, truncate });
    const ranked = result.top.map(({ index, score, text }) => [index, score, text]);
    return { ranked, whole: toJson(RerankResponseSchema, result) };
  }
  if (mode === "check") {
    const { checkedAfterwards } = await client.checkConstraint({ constraint, model }, options);
    return { unmasked: checkedAfterwards };
  }
  const info = await client.serverInfo({ ...options, model });
  return { whole: toJson(GetServerInfoResponseSchema, info) };
}
