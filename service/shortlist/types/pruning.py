"""How a selection method tells the engine which branches are worth their rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


class Contender(Protocol):
    """Unfinished candidates that have written the same tokens so far."""

    @property
    def indexes(self) -> Sequence[int]: ...

    @property
    def logprob(self) -> float: ...


@dataclass(frozen=True)
class Round:
    """Places in a list of contenders. Those in neither list wait."""

    advance: Sequence[int] = ()
    drop: Sequence[int] = ()


class Pruner(Protocol):
    def plan(self, contenders: Sequence[Contender]) -> Round:
        """Called on the engine's thread between rounds. An empty round means: ask me later."""
