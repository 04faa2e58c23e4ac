"""The parts of a request that the lower layers read. None is a field that the caller left out."""

from collections.abc import Hashable, Iterable, Mapping, Sized
from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated, Protocol

from shortlist.bounds import Range
from shortlist.limits import DEFAULT_REASONING_TOKENS, DEFAULT_TEMPERATURE, MAX_N
from shortlist.types.tools import ToolCall

_NOTATION = 24


@dataclass(frozen=True)
class Message:
    role: str
    content: str
    name: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""


def size(said: str | Message) -> int:
    """In characters, with a few for the notation of each call and result."""
    if isinstance(said, str):
        return len(said)
    calls = (len(call.name + call.arguments) + _NOTATION for call in said.tool_calls)
    return len(said.content) + sum(calls) + _NOTATION * bool(said.tool_call_id)


Examples = tuple[tuple[str, str | Message], ...]
"""Each input with its output, which is a whole message if it has calls."""


class AllExamples(Sized, Iterable[tuple[str, str]], Hashable, Protocol):
    """Those of a request, in whatever form is quickest to pass on, hash and compare."""


@dataclass(frozen=True)
class Mirostat:
    tau: Annotated[float, Range(0, 100, above=True)] = 5.0
    eta: Annotated[float, Range(0, 1, above=True)] = 0.1


@dataclass(frozen=True)
class Sampling:
    temperature: Annotated[float, Range(0, 100)] = DEFAULT_TEMPERATURE
    top_k: Annotated[int, Range(0)] = 0
    top_p: Annotated[float, Range(0, 1, above=True)] = 1.0
    min_p: Annotated[float, Range(0, 1)] = 0.0
    repeat_penalty: Annotated[float, Range(0.01, 100)] = 1.0
    presence_penalty: Annotated[float, Range(-100, 100)] = 0.0
    frequency_penalty: Annotated[float, Range(-100, 100)] = 0.0
    mirostat: Mirostat | None = None


@dataclass(frozen=True)
class Reasoning:
    max_tokens: Annotated[int, Range(1)] = DEFAULT_REASONING_TOKENS


class Method(Enum):
    PERPLEXITY = auto()
    LOGPROB = auto()
    VOTE = auto()
    CONSENSUS = auto()
    SELF_CERTAINTY = auto()
    TARGET_SURPRISE = auto()
    EXPRESSION = auto()
    EXHAUSTIVE = auto()
    RANKER = auto()
    JUDGES = auto()


@dataclass(frozen=True)
class Ranker:
    weights: Mapping[str, float]
    version: int = 0
    model: str = ""
    model_digest: str = ""
    n: Annotated[int, Range(0, MAX_N)] = 0


@dataclass(frozen=True)
class Selection:
    method: Method | None = None
    top: Annotated[int | None, Range(1)] = None
    prune: bool = False
    answer_path: str | None = None
    target_surprise: Annotated[float | None, Range(0, 100)] = None
    expression: str | None = None
    distinct: bool = False
    ranker: Ranker | None = None
    fill: bool = False
    max_similarity: Annotated[float | None, Range(0, 1)] = None
    loops_lose: bool = False
    """Not the caller's to set: it follows from their naming no method."""
    votes_on_calling: bool = False
    """The same. Those that make a call rank first if they are the most, and last if the fewest."""
