import os

import litellm  # It carries OpenAI's vocabulary, which LangChain would otherwise download.
import litellm.litellm_core_utils.default_encoding
from langchain_openai import OpenAIEmbeddings

TEXTS, VECTORS = ["A cab, über 東京 😀", "  b\n"], [[1, 2, 1, 1], [0, 1, 0, 1]]

for options in ({}, {"check_embedding_ctx_length": False}):  # It sends tokens, and then text.
    embeddings = OpenAIEmbeddings(**options)
    assert embeddings.embed_documents(TEXTS) == VECTORS
    assert embeddings.embed_query(TEXTS[1]) == VECTORS[1]

assert [each["embedding"] for each in litellm.embedding("openai/any", TEXTS).data] == VECTORS
for provider in ("cohere", "jina_ai"):
    base = os.environ["OPENAI_BASE_URL"].removesuffix("/v1")
    ranked = litellm.rerank(f"{provider}/any", "x", ["y", "x"], top_n=1, api_base=base, api_key="k")
    assert [(each["index"], each["relevance_score"]) for each in ranked.results] == [(1, 1)]
