"""What a caller asks for. None stands for a field that the caller left out."""

from dataclasses import dataclass
from enum import Enum, auto

from shortlist.limits import DEFAULT_N, DEFAULT_REASONING_TOKENS, DEFAULT_TEMPERATURE
from shortlist.types.constraint import Constraint


@dataclass(frozen=True)
class Message:
    role: str
    content: str


@dataclass(frozen=True)
class Mirostat:
    tau: float = 5.0
    eta: float = 0.1


@dataclass(frozen=True)
class Sampling:
    temperature: float = DEFAULT_TEMPERATURE
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repeat_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    mirostat: Mirostat | None = None


@dataclass(frozen=True)
class Reasoning:
    max_tokens: int = DEFAULT_REASONING_TOKENS


class Method(Enum):
    PERPLEXITY = auto()
    LOGPROB = auto()
    VOTE = auto()
    CONSENSUS = auto()
    SELF_CERTAINTY = auto()
    TARGET_SURPRISE = auto()
    EXPRESSION = auto()
    EXHAUSTIVE = auto()


@dataclass(frozen=True)
class Selection:
    method: Method | None = None
    top: int | None = None
    prune: bool = False
    answer_path: str | None = None
    target_surprise: float | None = None
    expression: str | None = None
    distinct: bool = False


@dataclass(frozen=True)
class Request:
    prompt: str | tuple[Message, ...]
    n: int = DEFAULT_N
    max_tokens: int | None = None
    seed: int | None = None
    stop: tuple[str, ...] = ()
    token_logprobs: bool = False
    top_logprobs: int = 0
    sampling: Sampling | None = None
    constraint: Constraint | None = None
    source: str | None = None
    checks: tuple[str, ...] = ()
    reasoning: Reasoning | None = None
    selection: Selection = Selection()
