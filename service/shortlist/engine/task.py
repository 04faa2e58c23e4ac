"""What the engine is given, and what it reports."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shortlist.engine.healing import Healing
from shortlist.engine.text import Stops
from shortlist.types.matcher import Matcher
from shortlist.types.request import Sampling
from shortlist.types.response import Delta, Finish, Scores, Timing, Token, Usage
from shortlist.types.stopping import StoppingRule


class Given(NamedTuple):
    """A candidate that is scored, and not sampled."""

    tokens: Sequence[int]
    endings: Sequence[int]
    """The likeliest of these follows its tokens. With none, it counts as cut off."""


@dataclass(frozen=True)
class Thinking:
    max_tokens: int
    closer: str
    closer_tokens: Sequence[int]
    gap_tokens: Sequence[int]
    """What stands between the closer and the answer."""
    pause_tokens: Sequence[int] = ()
    """What comes before a closer that the model did not write itself."""
    is_counted: bool = False
    """Whether its tokens come out of the task's `max_tokens`, which are more than its own."""

    @property
    def extra(self) -> int:
        return len(self.pause_tokens) + len(self.closer_tokens) + len(self.gap_tokens)

    @property
    def cells(self) -> int:
        return self.extra + (0 if self.is_counted else self.max_tokens)


@dataclass(frozen=True)
class Task:
    """A validated request: its `cells` fit the model."""

    prompt: Sequence[int]
    max_tokens: int
    rule: StoppingRule
    seeds: Sequence[int] = ()
    """One for each candidate to sample."""
    options: Sequence[Sequence[int]] = ()
    texts: Sequence[Given] = ()
    questions: Sequence[Given] = ()
    """A task has seeds, or one of these three, each of which has its chooser."""
    sampling: Sampling = Sampling()  # noqa: RUF009 - it is frozen
    matcher: Matcher | None = None
    has_untried_masks: bool = False
    """Whether no call has shown yet that the matcher's work stays within its limits."""
    open_endings: bytes = b""
    """If a complete answer ends in one of these bytes, the mask may have cut its last value."""
    literals: Sequence[Sequence[int]] = ()
    """The tokens of those of its constraint, to guess from."""
    stop: Stops = Stops()  # noqa: RUF009 - it is frozen
    thinking: Thinking | None = None
    healing: Healing | None = None
    """Has the prompt's last token, which `prompt` then lacks. Never with `thinking`."""
    end_marker: int | None = None
    """A token that ends an answer in this chat format, and that is not one of the end tokens."""
    reads_past_end: bool = False
    """Whether an end token among the given tokens is scored like any other, and ends nothing."""
    spelled_out: Mapping[int, bytes] = field(default_factory=dict)
    """The control tokens that its constraint has, which its answers hold as text."""
    prefixes: Sequence[int] = ()
    """The lengths at which other prompts are likely to part from this one."""
    tenant: str = ""
    stream: bool = False
    top_logprobs: int = 0
    prompt_text: str = ""

    @property
    def n(self) -> int:
        return len(self.seeds or self.options or self.texts or self.questions)

    @property
    def prompt_tokens(self) -> int:
        return len(self.prompt) + bool(self.healing)

    @property
    def whole_prompt(self) -> list[int]:
        return [*self.prompt, self.healing.token] if self.healing else [*self.prompt]

    @property
    def cells(self) -> int:
        """The most that the prompt and one candidate can occupy."""
        return self.prompt_tokens + self.max_tokens + (self.thinking.cells if self.thinking else 0)

    def may_be_chopped(self, last: bytes) -> bool:
        """If so an end token is scored, since only that row shows what the model wanted."""
        return bool(last) and last[-1] in self.open_endings


class Overruled(NamedTuple):
    """A token that the model put above all that the mask allowed, taken together."""

    place: int
    piece: bytes


@dataclass(frozen=True)
class FinishedBranch:
    """Finished candidates with the same tokens, not yet verified."""

    indexes: Sequence[int]
    text: str
    reasoning: str
    finish: Finish
    error: str
    is_late: bool
    """Whether it was dropped because its job expired."""
    reasoning_tokens: int
    reasoning_cut: bool
    tokens: tuple[Token, ...]
    overruled: tuple[Overruled, ...]
    scores: Scores


@dataclass(frozen=True)
class Done:
    usage: Usage
    timing: Timing


Report = Delta | FinishedBranch | Done | Exception
"""Done or an exception is a task's last."""

Listener = Callable[[Sequence[Report]], object]
"""Called on the engine's thread with one step's reports. It must not block."""
