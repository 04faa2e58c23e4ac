"""Turns texts into an encoder's inputs: tokenized, framed by special tokens, and cut to fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shortlist.limits import MAX_CHARACTERS_PER_TOKEN
from shortlist.model.protocol import EncoderInput


class Tokenized(NamedTuple):
    tokens: Sequence[int]
    is_whole: bool
    """False if the text was so long that only its start was tokenized."""


@dataclass(frozen=True)
class Framing:
    """An input is `before`, a text and `after`. A reranker's has a query and `between` first."""

    tokenize: Callable[[str], Sequence[int]]
    """Adds no special tokens, and reads their spellings as plain text. Raises RefusedText."""
    max_tokens: int
    before: Sequence[int]
    after: Sequence[int]
    between: Sequence[int] = ()
    marks_second_segment: bool = False
    """Whether the model is told which tokens follow `between`, as BERT is."""

    @property
    def room(self) -> int:
        """The tokens that are left for the texts."""
        return self.max_tokens - len(self.before) - len(self.between) - len(self.after)

    @property
    def max_characters(self) -> int:
        return MAX_CHARACTERS_PER_TOKEN * self.max_tokens

    def read(self, text: str) -> Tokenized:
        """Takes no longer for a huge text than for the longest one that could fit."""
        most = self.max_characters
        return Tokenized(self.tokenize(text[:most]), len(text) <= most)

    def read_ends(self, text: str, count: int) -> Tokenized:
        """At most `count` tokens. A longer text loses its middle."""
        tokens, is_whole = self.read(text)
        if is_whole and len(tokens) <= count:
            return Tokenized(tokens, True)
        last = self.tokenize(text[-self.max_characters :])[::-1][: count // 2]
        return Tokenized([*tokens[: count - count // 2], *reversed(last)], False)

    def single(self, text: Tokenized) -> EncoderInput:
        tokens = [*self.before, *text.tokens[: self.room], *self.after]
        return EncoderInput(tokens, 0, not text.is_whole or len(text.tokens) > self.room)

    def pair(self, query: Tokenized, text: Tokenized) -> EncoderInput:
        """Cuts the end of the longer one first, as sentence-transformers does."""
        room, asked, given = self.room, len(query.tokens), len(text.tokens)
        kept = min(asked, max(room - given, (room + (asked > given)) // 2))
        second = [*text.tokens[: room - kept], *self.after]
        return EncoderInput(
            [*self.before, *query.tokens[:kept], *self.between, *second],
            len(second) if self.marks_second_segment else 0,
            asked + given > room or not (query.is_whole and text.is_whole),
        )

    def after_query(self, query: Sequence[int], text: Tokenized) -> EncoderInput:
        """A pair in which only the text is cut. The query must leave it some room."""
        room = self.room - len(query)
        kept = Tokenized(text.tokens[:room], text.is_whole and len(text.tokens) <= room)
        return self.pair(Tokenized(query, True), kept)
