"""The model as the engine sees it: sequences of tokens that can be extended, forked and saved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class State:
    """A sequence's share of the model's cache, copied to host memory."""

    data: NDArray[np.uint8]
    length: int


@dataclass(frozen=True, slots=True)
class Span:
    """Tokens to append to one sequence."""

    sequence: int
    tokens: Sequence[int]
    outputs: int
    """How many of the last tokens need their logits."""


@dataclass(frozen=True)
class StepCost:
    """The seconds that a small decode takes: one pass over the weights, and more for each row."""

    seconds_per_pass: float
    seconds_per_token: float

    @property
    def tokens_per_pass(self) -> float:
        return self.seconds_per_pass / self.seconds_per_token


class Model(Protocol):
    """Used from one thread only."""

    @property
    def cells(self) -> int:
        """How many tokens the sequences can hold together. Forks share their common ones."""

    @property
    def sequences(self) -> int:
        """Sequences are numbered from 0 up to this."""

    @property
    def max_batch_tokens(self) -> int:
        """The most tokens in one decode."""

    @property
    def can_trim(self) -> bool:
        """Whether a sequence, or a saved one, also serves any prefix of its tokens."""

    @property
    def can_roll_back(self) -> bool:
        """Whether it at least serves the prefixes that end in the last decode."""

    @property
    def step_cost(self) -> StepCost: ...

    def has_room(self, cells: int) -> bool: ...

    def decode(self, spans: Sequence[Span]) -> Sequence[Logits]:
        """Returns the logits asked for, in order. They are valid until the next decode.

        After a MemoryError, the sequences are as they were if it can roll back, and otherwise
        fit only to be freed. After any other exception, the model is broken.
        """

    def fork(self, source: int, target: int, length: int) -> None:
        """Shares the cells of a prefix that the source serves with an empty sequence."""

    def truncate(self, sequence: int, length: int) -> None:
        """To a prefix that it serves."""

    def free(self, sequence: int) -> None: ...

    def state_bytes(self, sequence: int) -> int:
        """How large `save` would make it."""

    def save(self, sequence: int) -> State:
        """If it fails, nothing has changed."""

    def restore(self, sequence: int, state: State, length: int) -> None:
        """Fills an empty sequence with the first `length` tokens of a saved one.

        It needs room for all of the saved one. If it fails, free the sequence.
        """
