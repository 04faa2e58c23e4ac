"""A text's hidden states: how the model is shown the text, and what a reader takes from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from shortlist.constraints.source import Source
from shortlist.errors import ContextExceeded
from shortlist.limits import STATE_WINDOW_TOKENS
from shortlist.model.protocol import EncoderInput, Vector
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.answer import Span

HALF_FLOAT = np.dtype("<f2")

_LEAD, _END = "Text:", "\n"
"""A model's first state is unlike all others, so the text never comes first."""
_OVERLAP_TOKENS = 64


@dataclass(frozen=True, eq=False)
class States:
    rows: NDArray[np.float16]
    """One per token, and one for the end of the text."""
    ends: NDArray[np.int64]
    """For each token, the offset in the text's bytes at which it ends."""

    def mean(self) -> Vector:
        return np.asarray(self.rows[:-1].mean(axis=0, dtype=np.float32))

    def of_words(self, text: str, words: Sequence[Span]) -> Vector:
        """A row per word: the states of its last token and of the token after it.

        The model reads forwards, so only the next token can show that a value has ended.
        """
        byte_offsets = np.cumsum([0, *(len(character.encode()) for character in text)])
        last = np.searchsorted(self.ends, byte_offsets[[word.end for word in words]])
        return np.hstack([self.rows[last], self.rows[last + 1]], dtype=np.float32)


def words_of(text: str) -> list[Span]:
    """The units that a verbatim value is made of."""
    edges = np.flatnonzero(Source(text).boundaries).tolist()
    return [Span(start, end) for start, end in pairwise(edges) if text[start:end].strip()]


class Windows:
    """A text's tokens, in parts that each fit one step and repeat the end of the part before."""

    def __init__(self, text: str, vocabulary: Vocabulary, most_tokens: int, field: str) -> None:
        """Raises RefusedText, or ContextExceeded for `field`."""
        tokens = vocabulary.spell(f" {text[: vocabulary.overflow(text, most_tokens)]}")
        if len(tokens) > most_tokens:
            limit = f"a reader takes at most {most_tokens}, the size of the context"
            advice = "read a long document in pieces with Extract (`shortlist extract`)"
            raise ContextExceeded(field, f"has at least {len(tokens)} tokens; {limit}; {advice}")
        self._ends = np.cumsum([len(vocabulary.pieces[token]) for token in tokens]) - len(" ")
        tokens += vocabulary.spell(_END)[:1]
        lead = [*([] if vocabulary.bos is None else [vocabulary.bos]), *vocabulary.spell(_LEAD)]
        room = STATE_WINDOW_TOKENS - len(lead)
        starts = range(0, max(1, len(tokens) - _OVERLAP_TOKENS), room - _OVERLAP_TOKENS)
        self.inputs = [EncoderInput([*lead, *tokens[start : start + room]]) for start in starts]
        self._lead_tokens = len(lead)

    def joined(self, outputs: Sequence[Vector]) -> States:
        """Takes the states of each input. They are rounded here, so that a fit sees the same."""
        first, *others = (each[self._lead_tokens :] for each in outputs)
        parts = [first, *(each[_OVERLAP_TOKENS:] for each in others)]
        return States(np.concatenate(parts, dtype=HALF_FLOAT), self._ends)
