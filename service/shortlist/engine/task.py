"""The engine's contract: the Task that it is given, and the reports that it sends back."""

import hashlib
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Protocol

from shortlist.engine.healing import Healing
from shortlist.engine.sampler import SamplerSettings
from shortlist.engine.text import Stops
from shortlist.types.answer import Answer
from shortlist.types.constraint import Matcher
from shortlist.types.response import Candidate, Delta, Finish, Scores, Timing, Token, Usage


@dataclass(frozen=True)
class Prompt:
    tokens: Sequence[int]
    healing: Healing | None = None
    """Holds the prompt's last token, which `tokens` then lacks. Never used with `Think`."""
    prefixes: Sequence[int] = ()
    """The lengths at which other prompts are likely to diverge from this one."""
    worth_keeping: int | None = None
    """If no later prompt will share more than a prefix: its length. Only that much is cached."""

    @property
    def length(self) -> int:
        return len(self.tokens) + bool(self.healing)

    @property
    def whole(self) -> list[int]:
        return [*self.tokens, self.healing.token] if self.healing else [*self.tokens]


@dataclass(frozen=True)
class Think:
    """Sample reasoning, with no mask, until the model writes `closer` or reaches the cap."""

    max_tokens: int
    """A cap. The reasoning also ends where the answer would no longer fit after it."""
    closer: str
    closer_tokens: Sequence[int]
    gap_tokens: Sequence[int]
    """The tokens between the closer and the answer."""
    after_end: Sequence[int] = ()
    """What closes reasoning that the model ended with an end token. By default, the closer."""
    after_cut: Sequence[int] = ()
    """What closes reasoning that the cap ended. By default, the closer."""
    exit_tokens: Sequence[int] = ()
    """Tokens that start the answer if they start a line. One is dropped, and the gap follows."""
    is_counted: bool = False
    """Whether reasoning also counts against the answer's `max_tokens`, which must be larger."""

    @property
    def extra(self) -> int:
        """The most tokens that the engine inserts between the reasoning and the answer."""
        closings = self.closer_tokens, self.after_end, self.after_cut
        return max(map(len, closings)) + len(self.gap_tokens)


@dataclass(frozen=True)
class AnswerFormat:
    """Which tokens an answer may have, how they become text, and where it ends."""

    matcher: Matcher | None = None
    has_untried_masks: bool = False
    """True until some call has shown that the matcher works within its time limits."""
    open_endings: bytes = b""
    """If a complete answer ends in one of these bytes, the mask may have cut its last value."""
    literals: Sequence[Sequence[int]] = ()
    """The tokens of the constraint's fixed texts, from which draft tokens are guessed."""
    stop: Stops = field(default_factory=Stops)
    end_marker: int | None = None
    """A token that ends an answer in this chat format but is not one of the model's end tokens."""
    spelled_out: Mapping[int, bytes] = field(default_factory=dict)
    """The control tokens that the constraint uses, with the text that stands for each."""
    empty_list: tuple[int, int] | None = None
    """For JSON, the tokens `[` and `]`.

    If a model starts with `[` and then wants something forbidden, such as a line break, it has
    items to write. Yet `]` would be the likeliest token that is left, so it is not drawn there.
    """

    def may_be_chopped(self, last_piece: bytes) -> bool:
        """If so, the engine predicts one token more, to see whether the model wanted to go on."""
        return bool(last_piece) and last_piece[-1] in self.open_endings


class Given(NamedTuple):
    """A candidate whose tokens are supplied, and are scored instead of sampled."""

    tokens: Sequence[int]
    endings: Sequence[int]
    """The likeliest of these follows `tokens`. A text with no endings counts as cut off."""

    @property
    def length(self) -> int:
        return len(self.tokens) + bool(self.endings)


@dataclass(frozen=True)
class Sample:
    """Sample one candidate per seed of the task."""

    max_tokens: int | None
    """A cap. With None, only the context limits an answer, and one that loops is ended early."""
    format: AnswerFormat = field(default_factory=AnswerFormat)


@dataclass(frozen=True)
class ScoreOptions:
    """Score each option, and its ending if it has any. Only the options' tokens are allowed."""

    options: Sequence[Given]
    max_tokens: int | None = None
    format: AnswerFormat = field(default_factory=AnswerFormat)


@dataclass(frozen=True)
class ScoreTexts:
    """Give each text the scores that it would have had as a sample. No text is ever truncated."""

    texts: Sequence[Given]
    format: AnswerFormat = field(default_factory=AnswerFormat)
    reads_past_end: bool = False
    """Whether an end token inside a text is scored like any other token, and ends nothing."""


@dataclass(frozen=True)
class ScoreEndings:
    """Read each continuation as more of the prompt, and score only the endings after it.

    A candidate's `constraint_logprob` is the log of its endings' total probability.
    """

    continuations: Sequence[Given]


AnswerPhase = Sample | ScoreOptions | ScoreTexts | ScoreEndings
Phase = Think | AnswerPhase


class LiveBranch(Protocol):
    """Unfinished candidates that have the same tokens, as far as the rule has seen them."""

    @property
    def indexes(self) -> Sequence[int]: ...

    @property
    def logprob(self) -> float: ...


class Order(Enum):
    STEP = auto()
    """Advance until the next token that is drawn."""
    FINISH = auto()
    """Advance until the end, along with all the branches that split off."""
    HOLD = auto()
    DROP = auto()


class StoppingRule(Protocol):
    """Decides, round by round, which branches are worth advancing. It runs on the engine's thread.

    What a rule is told depends on the request alone, and not on load, so its decisions replay.
    """

    def on_verdict(self, candidate: Candidate, answer: Answer | None) -> None:
        """A candidate has ended. An invalid one has no answer. Verdicts come in any order."""

    def on_round(self, live: Sequence[LiveBranch]) -> Sequence[Order]:
        """Gives each branch an order, not all HOLD, once the last round's verdicts are all in."""

    def chance_of_order(self, branch: LiveBranch) -> float:
        """The chance that a held branch will be wanted later. Only drafting asks."""


@dataclass(frozen=True)
class Task:
    """One job's work. The prompt must leave room for one token of each phase, and for any text."""

    prompt: Prompt
    phases: Sequence[Phase]
    """An optional `Think`, and then one other phase."""
    max_length: int
    """The most tokens that the prompt and one candidate may occupy."""
    seeds: Sequence[int] = ()
    """One per candidate to sample. Scored candidates share one reasoning, and so one seed."""
    sampling: SamplerSettings = field(default_factory=SamplerSettings)
    rule: StoppingRule | None = None
    """With no rule, every candidate runs to its end and the job waits for no verdict."""
    cache_key: str = ""
    """Only tasks with equal keys share cached prompts."""
    priority: tuple[int, ...] = ()
    """Lower goes first, and may preempt higher. Ties go in order of submission."""
    call: Hashable = field(default_factory=object, compare=False)
    """Equal for the tasks of one call, which share a place among the running calls."""
    stream: bool = False
    top_logprobs: int = 0

    @property
    def think(self) -> Think | None:
        return first if isinstance(first := self.phases[0], Think) else None

    @property
    def answer(self) -> AnswerPhase:
        last = self.phases[-1]
        assert not isinstance(last, Think)
        return last

    @property
    def format(self) -> AnswerFormat:
        answer = self.answer
        return AnswerFormat() if isinstance(answer, ScoreEndings) else answer.format

    @property
    def given(self) -> Sequence[Given]:
        """The texts or continuations, which are read in bulk as a prompt is."""
        match self.answer:
            case ScoreTexts(given) | ScoreEndings(given):
                return given
        return ()

    @property
    def n(self) -> int:
        answer = self.answer
        return len(answer.options if isinstance(answer, ScoreOptions) else self.given or self.seeds)

    @property
    def prunes(self) -> bool:
        return self.rule is not None

    def reasoning_limit(self, think: Think) -> int:
        """The cap on reasoning, lowered so that an answer, or every scored one, fits after it."""
        options = self.answer.options if isinstance(self.answer, ScoreOptions) else ()
        wanted = max((each.length for each in options), default=1)
        left = self.max_length - self.prompt.length - think.extra
        return max(1, min(think.max_tokens, left - max(wanted, self._longest_given)))

    def answer_limit(self, reasoning_tokens: int, inserted_tokens: int) -> int:
        """The most tokens in an answer that follows this much reasoning and its closing tokens."""
        answer, think = self.answer, self.think
        if isinstance(answer, ScoreTexts | ScoreEndings):
            return self._longest_given
        left = self.max_length - self.prompt.length - reasoning_tokens - inserted_tokens
        if answer.max_tokens is None:
            return left
        return min(
            left, answer.max_tokens - (reasoning_tokens if think and think.is_counted else 0)
        )

    @property
    def max_cells(self) -> int:
        """The most cells that the prompt and one candidate can occupy."""
        think = self.think
        reasoning, inserted = (self.reasoning_limit(think), think.extra) if think else (0, 0)
        # A given text starts with the token that healing took from the prompt, or replaces it.
        prompt = len(self.prompt.tokens) if self.given else self.prompt.length
        return prompt + reasoning + inserted + self.answer_limit(reasoning, inserted)

    @property
    def _longest_given(self) -> int:
        return max((each.length for each in self.given), default=0)


def candidate_seeds(seed: int, n: int) -> tuple[int, ...]:
    """The request's seed and then hashes of it, so that neighbouring seeds share no candidates."""
    digests = (hashlib.sha256(struct.pack("<II", seed, index)).digest() for index in range(1, n))
    return (seed, *(int.from_bytes(digest[:4], "little") for digest in digests))


class Overruled(NamedTuple):
    """A forbidden token that the model found likelier than all the allowed ones together."""

    place: int
    piece: bytes


@dataclass(frozen=True)
class FinishedBranch:
    """Finished candidates that have the same tokens. They are not yet verified."""

    indexes: Sequence[int]
    text: str
    reasoning: str
    finish: Finish
    error: str
    is_late: bool
    """Whether the branch was dropped because its job expired."""
    reasoning_tokens: int
    reasoning_cut: bool
    tokens: tuple[Token, ...]
    overruled: tuple[Overruled, ...]
    scores: Scores
    is_loop: bool = False
    """Whether the branch was ended early for looping. Its finish is then LENGTH."""

    def candidate(self, index: int, invalid_reason: str = "") -> Candidate:
        """With what the engine knows of it, which does not include its seed."""
        return Candidate(
            index=index,
            text=self.text,
            reasoning=self.reasoning,
            seed=None,
            finish_reason=self.finish,
            invalid_reason=invalid_reason,
            token_count=len(self.tokens),
            scores=self.scores,
            tokens=self.tokens,
            reasoning_cut=self.reasoning_cut,
        )


@dataclass(frozen=True)
class Done:
    usage: Usage
    timing: Timing


Report = Delta | FinishedBranch | Done | Exception
"""A job's last report is Done or an exception."""

Listener = Callable[[Sequence[Report]], object]
"""Called on the engine's thread with one step's reports. It must not block."""
