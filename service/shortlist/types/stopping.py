"""How a selection method tells the engine which branches are worth their rows."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Protocol

from shortlist.types.answer import Answer
from shortlist.types.response import Candidate


class LiveBranch(Protocol):
    """Unfinished candidates with the same tokens, as far as they were ordered to go."""

    @property
    def indexes(self) -> Sequence[int]: ...

    @property
    def logprob(self) -> float: ...


class Order(Enum):
    STEP = auto()
    """Advance until the next token that is drawn."""
    FINISH = auto()
    """Advance until the end, with all that split off."""
    HOLD = auto()
    DROP = auto()


class StoppingRule(Protocol):
    """Called on the engine's thread. What it hears depends on the request alone, so it replays."""

    def on_verdict(self, candidate: Candidate, answer: Answer | None) -> None:
        """One candidate has ended, with no answer if it is invalid. They come in any order."""

    def on_round(self, live: Sequence[LiveBranch]) -> Sequence[Order]:
        """All orders are carried out, and all verdicts are in. Not every new one may be HOLD."""

    def chance_of_order(self, branch: LiveBranch) -> float:
        """That a branch with no order will yet get one. Only drafting asks, whenever it likes."""
