"""Finds where a text's ending has occurred before, and which token came next."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from string import ascii_lowercase, ascii_uppercase

from shortlist.model.vocabulary import Vocabulary

MATCH_LENGTHS = (1, 2, 3, 5, 8, 13)
"""The endings that are tried, in tokens."""
_MOST_OCCURRENCES = 12
_FEW_OCCURRENCES = 3
_CONTROL = b"\xff"  # No text has this byte.
# A copy may change the case, and starts after a quotation mark where its original had a space.
_FOLD = bytes.maketrans(f'{ascii_uppercase}"'.encode(), f"{ascii_lowercase} ".encode())


class Passage:
    """Tokens that are searched as bytes, since a word that is copied is often spelled anew."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.tokens: list[int] = []
        self.text = self._folded = b""
        self._starts = [0]
        self._vocabulary = vocabulary

    def extend(self, tokens: Sequence[int]) -> None:
        pieces = _pieces(tokens, self._vocabulary)
        self.tokens += tokens
        self.text += (more := b"".join(pieces))
        self._folded += more.translate(_FOLD)
        self._starts[-1:] = accumulate(map(len, pieces), initial=self._starts[-1])

    def ends_of(self, ending: bytes) -> Iterator[int]:
        """The offsets at which something follows it, the last first."""
        folded, limit = ending.translate(_FOLD), max(0, len(self.text) - 1)
        while (start := self._folded.rfind(folded, 0, limit)) >= 0:
            yield start + len(ending)
            limit = start + len(ending) - 1

    def token_after(self, ending: bytes, end: int) -> int | None:
        """The token with which a copy that has come so far would go on."""
        place = bisect_left(self._starts, end + 1)
        rest = self.text[end : self._starts[place]]
        if ending.islower() and not self.text[end - len(ending) : end].islower():
            rest = rest.lower()
        if rest == _pieces([token := self.tokens[place - 1]], self._vocabulary)[0]:
            return token
        return next(iter(self._vocabulary.spell(rest.decode(errors="ignore"))), None)


@dataclass(frozen=True)
class Sequel:
    """What followed the occurrences of an ending of `matched` tokens."""

    matched: int
    votes: Counter[int]
    passage: Passage
    """Where `token` was found."""

    @property
    def token(self) -> int:
        return self.votes.most_common(1)[0][0]

    @property
    def is_a_choice(self) -> bool:
        """Whether one place in a format went two ways, such as null or a string."""
        return self.matched > 2 and len(self.votes) == 2

    def share(self, token: int) -> float:
        return self.votes[token] / self.votes.total()


def look_up(
    tokens: Sequence[int],
    passages: Sequence[Passage],
    vocabulary: Vocabulary,
    allows: Callable[[int], bool],
) -> Sequel | None:
    """For the longest ending that is found. Among equals, the earlier passage wins."""
    pieces, best = _pieces(tokens[-MATCH_LENGTHS[-1] :], vocabulary), None
    for length in (length for length in MATCH_LENGTHS if length <= len(pieces)):
        ending = b"".join(pieces[-length:])
        if length == 1 and not ending.startswith(b" "):  # Part of a word occurs in too many.
            ending = b"".join(pieces[-2:])[-len(ending) - 1 :]
        places = ((passage, end) for passage in passages for end in passage.ends_of(ending))
        found = ((p.token_after(ending, end), p) for p, end in islice(places, _MOST_OCCURRENCES))
        sequels = [(token, p) for token, p in found if token is not None and allows(token)]
        # One or two occurrences would hide that there is a choice.
        if len(sequels) < (_FEW_OCCURRENCES if best and best.is_a_choice else 1):
            break
        votes = Counter(token for token, _ in sequels)
        best = Sequel(length, votes, dict(reversed(sequels))[votes.most_common(1)[0][0]])
    return best


def _pieces(tokens: Sequence[int], vocabulary: Vocabulary) -> list[bytes]:
    return [vocabulary.pieces[token] or _CONTROL for token in tokens]
