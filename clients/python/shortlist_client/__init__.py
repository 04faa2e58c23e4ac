"""The Python client for Shortlist. The messages of the proto are in `shortlist_client.v1`."""

from shortlist_client._answer import Answer, Partial, ToolCall
from shortlist_client._async import AsyncClient, AsyncStream
from shortlist_client._encoding import Embeddings, RankedText, Reranking
from shortlist_client._errors import (
    CallError,
    ConstraintWarning,
    CutWarning,
    NoValidCandidate,
    Rejected,
    ShortlistError,
    TaskWarning,
)
from shortlist_client._options import Options
from shortlist_client._request import build_request
from shortlist_client._sync import Client, Stream
from shortlist_client._transport import Tls
from shortlist_client.v1.shortlist_pb2 import (
    Candidate,
    Delta,
    GenerateRequest,
    GenerateResponse,
    Started,
)

__all__ = [
    "Answer",
    "AsyncClient",
    "AsyncStream",
    "CallError",
    "Candidate",
    "Client",
    "ConstraintWarning",
    "CutWarning",
    "Delta",
    "Embeddings",
    "GenerateRequest",
    "GenerateResponse",
    "NoValidCandidate",
    "Options",
    "Partial",
    "RankedText",
    "Rejected",
    "Reranking",
    "ShortlistError",
    "Started",
    "Stream",
    "TaskWarning",
    "Tls",
    "ToolCall",
    "build_request",
]
