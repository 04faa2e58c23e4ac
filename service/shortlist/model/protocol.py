"""Models as the engine sees them.

A Model has sequences of tokens that can be extended, forked and saved. An Encoder keeps nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]
Vector = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class State:
    """A sequence's part of the KV cache, copied to main memory."""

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
    """The time of a small decode step: one pass over the weights, and a little per batch token."""

    seconds_per_pass: float
    seconds_per_token: float

    @property
    def tokens_per_pass(self) -> float:
        return self.seconds_per_pass / self.seconds_per_token


class Model(Protocol):
    """Only one thread may use a model. The caller counts cells, and must not exceed them."""

    @property
    def cells(self) -> int:
        """The size of the KV cache, in tokens. Forked sequences share the cells of their prefix."""

    @property
    def sequences(self) -> int:
        """How many sequences there are. They are numbered from 0."""

    @property
    def max_batch_tokens(self) -> int:
        """The most tokens in one decode."""

    @property
    def can_trim(self) -> bool:
        """Whether a sequence, live or saved, can be forked or truncated at any earlier token."""

    @property
    def can_roll_back(self) -> bool:
        """Whether a sequence can at least be forked or truncated within its last decode."""

    @property
    def step_cost(self) -> StepCost: ...

    def decode(self, spans: Sequence[Span]) -> Sequence[Logits]:
        """Returns the logits asked for, in order. They are valid until the next decode.

        After a MemoryError, the sequences are unchanged if the model can roll back, and otherwise
        must be freed. After any other exception, the model is broken.
        """

    def fork(self, source: int, target: int, length: int) -> None:
        """Makes the empty `target` share the first `length` tokens of `source`."""

    def truncate(self, sequence: int, length: int) -> None:
        """Drops all but the first `length` tokens."""

    def free(self, sequence: int) -> None: ...

    def state_bytes(self, sequence: int) -> int:
        """The size of the state that `save` would return."""

    def save(self, sequence: int) -> State:
        """Copies a sequence out. A failure changes nothing."""

    def restore(self, sequence: int, state: State, length: int) -> None:
        """Fills an empty sequence with the first `length` tokens of a saved one.

        The cache needs room for the whole saved state. After a failure, free the sequence.
        """


@dataclass(frozen=True, slots=True)
class EncoderInput:
    """A text, or a query and a text, with the special tokens around them."""

    tokens: Sequence[int]
    second_segment: int = 0
    """How many of the last tokens are to be marked as the second of a pair."""
    is_truncated: bool = False


class Encoder(Protocol):
    """An embedding model, a reranker, or a generating model's states. Only one thread uses it."""

    @property
    def batch_tokens(self) -> int:
        """How many tokens to encode at once. A longer input goes alone."""

    def encode(self, inputs: Sequence[EncoderInput]) -> Sequence[Vector]:
        """Each input's embedding, its one score, or its tokens' states.

        A MemoryError or an InvalidRequest does no harm.
        """
