"""What `embed`, `rerank` and `states` send and return."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from shortlist_client._request import set_field, set_texts
from shortlist_client.v1 import shortlist_pb2 as pb

_Request = TypeVar("_Request", pb.EmbedRequest, pb.RerankRequest)


class Embeddings(list[list[float]]):
    """One vector per text, in order."""

    def __init__(self, response: pb.EmbedResponse) -> None:
        super().__init__(list(each.values) for each in response.embeddings)
        self.response = response
        """It also has the model's name, its fingerprint, and which texts were truncated."""


class RankedText(NamedTuple):
    index: int  # type: ignore[assignment]  # It hides the tuple's method, which has no use here.
    """The text's position among those that were given."""
    score: float
    text: str


class Reranking(list[RankedText]):
    """The texts with their scores, the most relevant first."""

    def __init__(self, request: pb.RerankRequest, response: pb.RerankResponse) -> None:
        super().__init__(
            RankedText(i, response.scores[i], request.texts[i]) for i in response.ranking
        )
        self.response = response
        """It also has the model's name, its fingerprint, and which texts were truncated."""


def encoding_request(request: _Request, texts: Iterable[str], **fields: object) -> _Request:
    """Fills the request in. A value that cannot be sent raises CallError."""
    set_texts(request, texts)
    for name, value in fields.items():
        if value is not None:
            set_field(request, name, value)
    return request


def states_request(text: str, model: str | None) -> pb.GetStatesRequest:
    set_field(request := pb.GetStatesRequest(), "text", text)
    set_field(request, "model", "" if model is None else model)
    return request
