"""The cache's records of what it has promised and what it holds. Only KvCache writes them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(eq=False)
class Handle:
    """The evaluated tokens of one branch: resident in a sequence, or the start of its host's."""

    reservation: "Reservation"
    length: int = 0
    sequence: int | None = None
    host: "Handle | None" = None
    goal: int = 0
    """The length that it was attached to reach."""
    was_evicted: bool = False

    @property
    def resident_sequence(self) -> int:
        assert self.sequence is not None
        return self.sequence


@dataclass(eq=False)
class Reservation:
    """Room for a prompt and one whole candidate. All residents but the longest are evictable."""

    tenant: str
    prompt: NDArray[np.int32]
    cells: int
    keeps_sequences: bool
    """Whether its residents stay even when another job has fewer."""
    prefixes: Sequence[int]
    """The lengths at which other prompts are likely to part from this one."""
    resident: list[Handle] = field(default_factory=list)
    hosted: list[Handle] = field(default_factory=list)
    trunk_length: int = 0
    """The tokens before the first fork, which all of its branches have in common."""
    prompt_sequence: Handle | None = None
    """Keeps those, for a model that cannot take them from the start of a longer sequence."""
    cached_tokens: int = 0
    checkpoints: list[int] = field(default_factory=list)
    """The lengths at which the prompt is still to be saved in the prefix cache, rising."""
    awaited: set[int] = field(default_factory=set)
    """The lengths of its prompt that other jobs have waited for."""
