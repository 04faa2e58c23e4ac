"""Finds where a text's ending has occurred before, and which token came next."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice

from shortlist.model.vocabulary import Vocabulary

MATCH_LENGTHS = (1, 2, 3, 5, 8, 13)
"""The endings that are tried, in tokens."""
_MOST_OCCURRENCES = 12
_CONTROL = b"\xff"  # No text has this byte.


class Passage:
    """Tokens that are searched as bytes, since a word that is copied is often spelled anew."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.tokens: list[int] = []
        self.text = bytearray()
        self._starts = [0]
        self._vocabulary = vocabulary

    def extend(self, tokens: Sequence[int]) -> None:
        pieces = _pieces(tokens, self._vocabulary)
        self.tokens += tokens
        self.text += b"".join(pieces)
        self._starts[-1:] = accumulate(map(len, pieces), initial=self._starts[-1])

    def ends_of(self, ending: bytes) -> Iterator[int]:
        """The offsets at which something follows it, the last first."""
        limit = max(0, len(self.text) - 1)
        while (start := self.text.rfind(ending, 0, limit)) >= 0:
            yield start + len(ending)
            limit = start + len(ending) - 1

    def token_at(self, offset: int) -> int | None:
        """Inside a token, the first one for the rest of it."""
        place = bisect_left(self._starts, offset)
        if self._starts[place] == offset:
            return self.tokens[place]
        rest = self.text[offset : self._starts[place]].decode(errors="ignore")
        return next(iter(self._vocabulary.spell(rest)), None)


@dataclass(frozen=True)
class Sequel:
    """What followed the longest ending that was found."""

    matched: int
    shares: dict[int, float]
    """By token, the commonest first."""
    passage: Passage
    """Where the commonest was found."""

    @property
    def token(self) -> int:
        return next(iter(self.shares))


def look_up(
    tokens: Sequence[int],
    passages: Sequence[Passage],
    vocabulary: Vocabulary,
    allows: Callable[[int], bool],
) -> Sequel | None:
    """Among equals, the earlier passage wins."""
    found, matched = [], 0
    for length in MATCH_LENGTHS:
        ending = b"".join(_pieces(tokens[-length:], vocabulary))
        places = ((passage, end) for passage in passages for end in passage.ends_of(ending))
        if length > len(tokens) or not (longer := list(islice(places, _MOST_OCCURRENCES))):
            break
        found, matched = longer, length
    sequels = ((passage.token_at(end), passage) for passage, end in found)
    votes = [(token, passage) for token, passage in sequels if token is not None and allows(token)]
    if not votes:
        return None
    counts = Counter(token for token, _ in votes).most_common()
    shares = {token: count / len(votes) for token, count in counts}
    return Sequel(matched, shares, next(p for token, p in votes if token == counts[0][0]))


def _pieces(tokens: Sequence[int], vocabulary: Vocabulary) -> list[bytes]:
    return [vocabulary.pieces[token] or _CONTROL for token in tokens]
