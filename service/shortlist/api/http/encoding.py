"""The bodies of /v1/embeddings, in OpenAI's shape, and of /v1/rerank, in Cohere's and Jina's."""

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from shortlist.api.http import openai_tokens
from shortlist.api.http.body import parse_body
from shortlist.api.http.fields import UNSUPPORTED, Body, Fields, Ignored, warnings_of
from shortlist.api.http.options import in_callers_names
from shortlist.api.requests import checked, read_value
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import MAX_TEXTS, Range, require_at_most
from shortlist.request import EncodeRequest
from shortlist.types.response import Encoded, ModelInfo
from shortlist.validation import validated_encoding

EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"
RERANK_ALIASES = ("/rerank", "/v1/reranking", "/v2/rerank")
"""llama-server's other paths, and that of Cohere's newer client."""

_HARMLESS = ("user", "metadata", "priority", "request_id", "max_chunks_per_doc")
_TRUNCATIONS = {"end": True, "right": True, "none": False}


@dataclass(frozen=True)
class EncodingCall:
    """A body that has been read: the request to run, and how to reply."""

    request: EncodeRequest
    names: dict[str, str]
    """The caller's field for each of the request's."""
    ignored: Ignored
    token_ids: tuple[tuple[int, ...], ...] = ()
    """The texts in OpenAI's tokens, if they came so. The request's own are then blank."""
    as_base64: bool = False
    dimensions: int | None = None
    top_n: int | None = None
    returns_documents: bool = False

    async def request_for(self, model: ModelInfo) -> EncodeRequest:
        if self.dimensions not in (None, model.dimensions):
            problem = (
                f"is {self.dimensions}, and the vectors of {model.name} have {model.dimensions}"
            )
            raise InvalidRequest("dimensions", problem)
        texts = (
            await openai_tokens.decoded(self.token_ids) if self.token_ids else self.request.texts
        )
        return replace(self.request, texts=texts, model=model.name)

    def reply(self, encoded: Encoded, request_id: str) -> str:
        """The body, as JSON. Each item is written apart, since the encoder holds the GIL."""
        is_ranking = self.request.query is not None
        items = self._results(encoded) if is_ranking else self._embeddings(encoded)
        own = {
            "fingerprint": encoded.fingerprint,
            "replay": f"REPLAY_{encoded.replay.name}",
            "truncated": encoded.truncated,
            "warnings": warnings_of(self.ignored),
        }
        envelope = {
            "id": request_id,
            "object": "list",
            "model": encoded.model,
            "usage": dict.fromkeys(("prompt_tokens", "total_tokens"), encoded.tokens),
            "shortlist": own,
        }
        key, listed = "results" if is_ranking else "data", ", ".join(map(json.dumps, items))
        return f'{json.dumps(envelope)[:-1]}, "{key}": [{listed}]}}'

    def _embeddings(self, encoded: Encoded) -> Iterator[Body]:
        for index, row in enumerate(encoded.outputs):
            packed = row.astype("<f4").tobytes()
            vector = base64.b64encode(packed).decode() if self.as_base64 else row.tolist()
            yield {"object": "embedding", "index": index, "embedding": vector}

    def _results(self, encoded: Encoded) -> Iterator[Body]:
        scores, texts = encoded.scores, self.request.texts
        for index in encoded.ranking[: self.top_n]:
            document = {"document": {"text": texts[index]}} if self.returns_documents else {}
            yield {"index": index, "relevance_score": scores[index], **document}


def read_encoding(data: bytes, encoding: str, url: str) -> EncodingCall:
    body = Fields(parse_body(data, encoding))
    call = _take_embeddings(body) if url == EMBEDDINGS else _take_rerank(body)
    model = read_value(str, body.take("model", default=""), "model")
    request = replace(call.request, model=model, truncate=_take_truncation(body))
    body.finish(_HARMLESS)
    with in_callers_names(call.names):
        return replace(call, request=validated_encoding(request))


def _take_embeddings(body: Fields) -> EncodingCall:
    """`input` is a text or its tokens, or a list of either."""
    if (format := body.take("encoding_format", str, "float")) not in ("float", "base64"):
        raise InvalidRequest(
            "encoding_format", f"is {shorten(format)!r}; it may be float or base64"
        )
    given, names = body.require("input", object), {"texts": "input"}
    if isinstance(given, str) or (checked("input", given, list) and type(given[0]) is int):
        given, names = [given], names | {"texts[0]": "input"}
    require_at_most("input", len(given), MAX_TEXTS, "texts")
    are_tokens = bool(given) and isinstance(given[0], list)
    with in_callers_names(names):
        ids = tuple(_token_ids(each, at) for at, each in enumerate(given)) if are_tokens else ()
        texts = ("",) * len(ids) if ids else read_value(tuple[str, ...], given, "texts")
    call = EncodingCall(EncodeRequest(texts), names, body.ignored, token_ids=ids)
    return replace(call, as_base64=format == "base64", dimensions=body.take("dimensions", int))


def _token_ids(given: object, index: int) -> tuple[int, ...]:
    ids = checked(field := f"texts[{index}]", given, list)
    if not all(type(each) is int and 0 <= each < openai_tokens.COUNT for each in ids):
        raise InvalidRequest(field, openai_tokens.NOT_TOKENS)
    return tuple(ids)


def _take_rerank(body: Fields) -> EncodingCall:
    """A document is a text, or an object with a `text`."""

    def text_of(document: Any, field: str) -> Any:
        if isinstance(document, dict):
            document, field = Fields(document, field).require("text", object), f"{field}.text"
        return read_value(str, document, field)

    query = read_value(str, body.require("query", object), "query")
    require_at_most("documents", len(given := body.require("documents", list)), MAX_TEXTS, "texts")
    if body.take("rank_fields", list, ["text"]) not in (["text"], []):
        raise InvalidRequest("rank_fields", UNSUPPORTED)
    if (top_n := body.take("top_n", int)) is not None:
        Range(1).require("top_n", top_n)
    texts = tuple(text_of(each, f"documents[{index}]") for index, each in enumerate(given))
    call = EncodingCall(EncodeRequest(texts, query), {"texts": "documents"}, body.ignored)
    return replace(call, top_n=top_n, returns_documents=body.take("return_documents", bool, False))


def _take_truncation(body: Fields) -> bool:
    """Takes each server's way to ask. A text is always cut at the model's own limit."""
    asked = body.take("truncation", bool, False)
    if isinstance(side := body.peek("truncate"), str):
        if body.take("truncate").lower() not in _TRUNCATIONS:
            raise InvalidRequest("truncate", f"is {shorten(side)!r}; only a text's end can be cut")
        asked |= _TRUNCATIONS[side.lower()]
    asked |= body.take("truncate", bool, False)
    for name in ("truncate_prompt_tokens", "max_tokens_per_doc"):
        if (tokens := body.take(name, int)) is not None:
            asked = True
            if tokens > 0:
                body.warn(
                    name, "is a length of its own, and texts are cut only at the model's limit"
                )
    return bool(asked)
