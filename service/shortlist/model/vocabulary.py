"""A model's tokens, as the rest of the service sees them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from os.path import commonprefix
from typing import Protocol

from shortlist.errors import MaskError

_BAR = "\u2581"  # SentencePiece reads it as a space.

_WINDOW = 1 << 15  # Characters between two chances for another thread to take the GIL.


class RefusedText(MaskError):
    """A text that no tokens spell, or that could crash or hold up the tokenizer."""


class Tokenizer(Protocol):
    def __call__(self, text: str, /, *, parse_control: bool = False) -> list[int]: ...


@dataclass(frozen=True, eq=False)
class Vocabulary:
    pieces: Sequence[bytes]
    """Each token's bytes. A control token has none."""
    end_tokens: tuple[int, ...]
    tokenize: Tokenizer
    """Tokenizes from the start of a text, where some put a space in front. Raises RefusedText."""
    controls: Mapping[str, int] = field(default_factory=dict)
    """The control tokens, by spelling."""
    added: Mapping[str, int] = field(default_factory=dict)
    """The added tokens: they have pieces, but `tokenize` matches their spellings first."""
    suppressed: tuple[int, ...] = ()
    """Tokens that the model's file says never to sample."""
    bos: int | None = None
    """The token that every prompt starts with, if the model wants one."""
    screen: Callable[[str], object] = lambda text: None
    """Raises the RefusedText that `tokenize` would, for a text that will be tokenized in parts."""
    overflow: Callable[[str, int], int | None] = lambda text, room: None
    """The length of a prefix of the text that alone has far more tokens than `room`, or None.

    Call this before tokenizing a text of unknown size. Raises RefusedText.
    """

    def spell(self, text: str) -> list[int]:
        """The tokens that spell exactly `text`, with no space in front. Raises RefusedText."""
        self.require_writable(text)
        data = text.encode()
        for lead in ("", "\n"):  # A leading newline absorbs the space that a tokenizer may add.
            tokens, start = self.tokenize(lead + text), 0
            excess = len(self.join(tokens)) - len(data) if lead else 0
            while excess > 0:
                excess -= len(self.pieces[tokens[start]])
                start += 1
            if self.join(tokens[start:]) == data:
                return tokens[start:]
        if text != _BAR and _BAR in text:
            bar = self.spell(_BAR)
            parts = (self.spell(part) if part else [] for part in text.split(_BAR))
            return [token for part in parts for token in (*bar, *part)][len(bar) :]
        # The tokenizer changed something inside, as SentencePiece does after an added token.
        if middle := len(text) // 2:
            return self.spell(text[:middle]) + self.spell(text[middle:])
        if all(byte in self.byte_tokens for byte in data):
            return [self.byte_tokens[byte] for byte in data]
        return [self.pieces.index(data)]

    def lacks(self, text: str) -> bool:
        """Whether the text has a character that neither one token nor byte tokens can spell."""
        data, missing = text.encode(), self._missing_bytes
        return any(byte in data for byte in missing) and any(
            any(byte in missing for byte in character) and character not in self.pieces
            for character in map(str.encode, set(text))
        )

    def require_writable(self, text: str) -> None:
        if self.lacks(text):
            character = next(filter(self.lacks, text))
            raise RefusedText(f"has U+{ord(character):04X}, for which the model has no token")

    def join(self, tokens: Sequence[int]) -> bytes:
        return b"".join(self.pieces[token] for token in tokens)

    def name(self, token: int) -> str:
        """A control token's spelling. Other tokens have no name."""
        return self._names.get(token, "")

    @cached_property
    def _names(self) -> Mapping[int, str]:
        return {token: name for name, token in self.controls.items()}

    @cached_property
    def space_prefix(self) -> int | None:
        """The token for a space, if the tokenizer puts one in front of a text."""
        adds_one = not self.lacks("a") and self.join(self.tokenize("a")) == b" a"
        return self.spell(" ")[0] if adds_one else None

    @cached_property
    def byte_tokens(self) -> Mapping[int, int]:
        """A token for each byte that has one."""
        return {piece[0]: token for token, piece in enumerate(self.pieces) if len(piece) == 1}

    @cached_property
    def _missing_bytes(self) -> bytes:
        return bytes(byte for byte in range(256) if byte not in self.byte_tokens)


class Spellings:
    """Finds special tokens' spellings in a text, and never holds the GIL for long."""

    def __init__(self, spellings: Iterable[str]) -> None:
        ordered = sorted(filter(None, spellings))
        self._pattern = re.compile(_longest_of(ordered) if ordered else "(?!)")
        self._longest = max(map(len, ordered), default=0)

    def matches(self, text: str, *, overlapping: bool = False) -> Iterator[re.Match[str]]:
        """The matches from left to right, with the longest one at each position."""
        place = 0
        while place < len(text):
            end = place + _WINDOW
            match = self._pattern.search(text, place, end + self._longest)
            if match and match.start() < end:
                yield match
                place = match.start() + 1 if overlapping else match.end()
            else:
                place = end

    def split(self, text: str) -> Iterator[tuple[str, str]]:
        """Each stretch of plain text, with the spelling after it. The last spelling is empty."""
        start = 0
        for match in self.matches(text):
            yield text[start : match.start()], match[0]
            start = match.end()
        yield text[start:], ""


def _longest_of(ordered: Sequence[str]) -> str:
    """A pattern in the shape of a trie. With a plain list, `re` tries thousands at each `<`."""
    shared = commonprefix(ordered)  # noqa: RUF071 - they are not paths
    rests = [text[len(shared) :] for text in ordered]
    branches = [_longest_of([*group]) for _, group in groupby(filter(None, rests), lambda t: t[0])]
    if not branches:
        return re.escape(shared)
    return f"{re.escape(shared)}(?:{'|'.join(branches)}){'' if rests[0] else '?'}"
