"""What a caller gets back."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from operator import add
from typing import TYPE_CHECKING, Self

from shortlist.types.answer import Span
from shortlist.types.tools import ToolCall, ToolCallDelta

if TYPE_CHECKING:  # The command starts faster without NumPy.
    import numpy as np
    from numpy.typing import NDArray

_LARGEST_EXPONENT = 700.0


class Finish(Enum):
    STOP = auto()
    LENGTH = auto()
    PRUNED = auto()
    ERROR = auto()


class Replay(Enum):
    EXACT = auto()
    BEST_EFFORT = auto()


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    piece: bytes
    logprob: float
    likeliest: tuple["Token", ...] = ()
    name: str = ""
    """The name of a control token. Other tokens have none."""
    log_mass_allowed: float = 0.0
    """The log of the probability of all that the mask allowed here. It is not sent to callers."""


@dataclass(frozen=True)
class Scores:
    logprob: float
    perplexity: float
    self_certainty: float
    constraint_logprob: float
    score: float | None = None
    agreement: float | None = None
    probability: float | None = None
    repetition: float = 0.0
    judges: Mapping[str, float] = field(default_factory=dict, hash=False)
    confidence: float | None = None
    relevance: float | None = None

    def with_logprob(self, logprob: float, tokens: int) -> Self:
        return replace(self, logprob=logprob, perplexity=perplexity(logprob, tokens))


def perplexity(logprob: float, tokens: int) -> float:
    return math.exp(min(-logprob / max(1, tokens), _LARGEST_EXPONENT))


@dataclass(frozen=True, slots=True)
class Reading:
    piece: int
    share: float


@dataclass(frozen=True)
class Field:
    path: str
    agreement: float | None
    logprob: float
    confidence: float
    spans: tuple[Span, ...] = ()
    probability: float | None = None
    readings: tuple[Reading, ...] = ()


@dataclass(frozen=True)
class Candidate:
    index: int
    text: str
    reasoning: str
    seed: int | None
    finish_reason: Finish
    invalid_reason: str
    token_count: int
    scores: Scores
    tokens: tuple[Token, ...]
    captures: Mapping[str, str] = field(default_factory=dict)
    fields: tuple[Field, ...] = ()
    forced_end: bool = False
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning_cut: bool = False
    warnings: tuple[str, ...] = ()
    from_reader: bool = False

    @property
    def valid(self) -> bool:
        return not self.invalid_reason

    def rejected(self, reason: str) -> "Candidate":
        """An invalid copy, without the parts that only a valid candidate has."""
        return replace(
            self, invalid_reason=reason, captures={}, fields=(), forced_end=False, warnings=()
        )

    @property
    def ended_by_itself(self) -> bool:
        return self.finish_reason is Finish.STOP and not self.forced_end


class _Totals:
    """Numbers that add up over the jobs of a call."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Usage(_Totals):
    prompt_tokens: int = 0
    cached_prompt_tokens: int = 0
    completion_tokens: int = 0
    evaluated_tokens: int = 0
    guessed_tokens: int = 0
    accepted_tokens: int = 0
    judge_tokens: int = 0
    reasoning_tokens: int = 0
    encoded_tokens: int = 0


@dataclass(frozen=True)
class Timing(_Totals):
    queue: float = 0.0
    prompt: float = 0.0
    decode: float = 0.0
    judge: float = 0.0


@dataclass(frozen=True)
class Started:
    n: int
    seeds: tuple[int, ...]
    model: str
    fingerprint: str
    replay: Replay


@dataclass(frozen=True)
class Delta:
    index: int
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCallDelta, ...] = ()
    logprob: float = field(default=0.0, compare=False)
    token_count: int = field(default=0, compare=False)
    """With `logprob`, a running total over the candidate's answer. Neither is sent to callers."""

    def then(self, later: "Delta") -> "Delta":
        """Merges this delta with the next one of the same candidate."""
        calls = list(self.tool_calls)
        for call in later.tool_calls:
            if calls and calls[-1].index == call.index:
                calls[-1] = replace(calls[-1], arguments=calls[-1].arguments + call.arguments)
            else:
                calls.append(call)
        text, reasoning = self.text + later.text, self.reasoning + later.reasoning
        totals = later if later.token_count else self
        return Delta(self.index, text, reasoning, tuple(calls), totals.logprob, totals.token_count)


@dataclass(frozen=True)
class Partial:
    """The leading candidate's answer so far."""

    index: int
    text: str
    json: str = ""
    """The value so far as a complete JSON document, or empty if the value is the text."""


@dataclass(frozen=True)
class Progress:
    done: int
    pieces: int


@dataclass(frozen=True, slots=True)
class Piece:
    span: Span
    valid: int = 0
    failure: str = ""
    model: str = ""


@dataclass(frozen=True)
class Result:
    candidates: tuple[Candidate, ...]
    ranking: tuple[int, ...]
    seed: int | None
    method: str
    model: str
    fingerprint: str
    replay: Replay
    usage: Usage
    timing: Timing
    warnings: tuple[str, ...] = ()
    partial: bool = False
    probabilities: Mapping[str, float] = field(default_factory=dict, hash=False)
    date: str = ""
    pieces: tuple[Piece, ...] = ()
    prompt: tuple[Token, ...] = ()
    """The prompt's tokens, for `Request.echo`. Nothing predicts the first, so its logprob is 0."""

    @property
    def best(self) -> Candidate | None:
        return self.candidates[self.ranking[0]] if self.ranking else None


def total_usage(results: Iterable[Result]) -> Usage:
    return sum((result.usage for result in results), Usage())


Event = Started | Delta | Partial | Candidate | Progress | Result


def is_large(event: Event) -> bool:
    """Whether writing the event may be too much work for the event loop."""
    return isinstance(event, Result) or (isinstance(event, Candidate) and bool(event.tokens))


@dataclass(frozen=True)
class RenderedPrompt:
    text: str
    tokens: int


@dataclass(frozen=True)
class CheckedConstraint:
    checked_afterwards: tuple[str, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Kernels:
    """Which code computes the model. With no instruction set, all of it is llama.cpp's."""

    instruction_set: str = ""
    own: tuple[str, ...] = ()
    stock: tuple[str, ...] = ()


class ModelKind(Enum):
    """Each value is what an error calls such a model."""

    GENERATOR = "model that generates"
    EMBEDDER = "embedding model"
    RERANKER = "reranker"


@dataclass(frozen=True)
class ModelInfo:
    name: str
    kind: ModelKind
    fingerprint: str
    replay: Replay
    digest: str
    kernels: Kernels
    context_tokens: int
    dimensions: int = 0
    sampling: Mapping[str, float] = field(default_factory=dict, hash=False)
    """The fields of Sampling for which the model's file recommends a value."""


@dataclass(frozen=True, eq=False)
class Encoded:
    """The result of Embed or Rerank."""

    outputs: "NDArray[np.float32]"
    """A row per text: its embedding, or its one score."""
    truncated: tuple[int, ...]
    tokens: int
    model: str
    fingerprint: str
    replay: Replay

    @property
    def scores(self) -> list[float]:
        return list(self.outputs[:, 0].tolist())

    @property
    def ranking(self) -> list[int]:
        return list((-self.outputs[:, 0]).argsort(kind="stable").tolist())
