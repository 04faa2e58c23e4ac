"""The pool, which is the valid candidates of one request, and how they compare."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from shortlist.types.answer import Answer, value_at
from shortlist.types.response import Candidate, Field
from shortlist.words import words

NO_ANSWER = object()
"""The vote of a candidate that has nothing at the `answer_path`."""


@dataclass(frozen=True)
class Score:
    value: float | None = None
    """None if the candidate is rejected, or if the time budget ran out first."""
    parts: Mapping[str, float] = field(default_factory=dict)
    """Finer scores by name, such as one per judge or per field."""
    rejection: str = ""
    """Why the candidate is invalid, if it is."""


@dataclass(frozen=True)
class ValidCandidate:
    candidate: Candidate
    answer: Answer
    scores: dict[str, Score] = field(default_factory=dict)
    """What the scorers have given it so far, by name."""

    def key(self, path: str | None = None) -> Hashable:
        """Equal for equal answers or, with a path, for equal parts of them."""
        value: Any = self.answer.content
        if path is not None:
            try:
                is_slot = self.answer.captures and isinstance(value, dict)
                value = value[path] if is_slot else value_at(value, path)
            except LookupError:
                return NO_ANSWER
        return canonical(value)

    def reporting(self, fields: Sequence[Field] | None = None, **scores: Any) -> "ValidCandidate":
        """A copy whose candidate shows the caller these fields and scores."""
        own = self.candidate
        fields = own.fields if fields is None else tuple(fields)
        shown = replace(own, fields=fields, scores=replace(own.scores, **scores))
        return replace(self, candidate=shown)

    @cached_property
    def values(self) -> dict[str, Hashable]:
        """The values of a structured answer, by path."""
        return {leaf.path: canonical(leaf.value) for leaf in self.answer.leaves}

    def similarity(self, other: "ValidCandidate") -> float:
        """Cached, because `fill` asks again after every verdict, on the engine's thread."""
        if (index := other.candidate.index) not in self._similarities:
            self._similarities[index] = dice(self._trigrams, other._trigrams)
        return self._similarities[index]

    @cached_property
    def _similarities(self) -> dict[int, float]:
        return {}

    @cached_property
    def _trigrams(self) -> frozenset[str]:
        """Only the values of a structured answer count, because all answers share the keys."""
        values = [leaf.value for leaf in self.answer.leaves] or [self.answer.content]
        return trigrams(" ".join(str(value) for value in values if value is not None))


Pool = Sequence[ValidCandidate]


def canonical(value: object) -> Hashable:
    """Ignores the order of keys and the spelling of numbers, but keeps `true` apart from `1`."""
    match value:
        case dict():
            return frozenset((key, canonical(item)) for key, item in value.items())
        case list():
            return (list, *map(canonical, value))
        case bool():
            return (bool, value)
    return value


def trigrams(text: str) -> frozenset[str]:
    """The runs of three characters in a text, ignoring case, and punctuation if it has words."""
    found = words(text.casefold())
    spaced = f" {' '.join([word for word in found if word[0].isalnum()] or found)} "
    return frozenset(spaced[at : at + 3] for at in range(max(1, len(spaced) - 2)))


def dice(a: Set[Hashable], b: Set[Hashable]) -> float:
    return 2 * len(a & b) / (len(a) + len(b))


def shares(pool: Pool, path: str | None = None) -> list[float]:
    """For each candidate, the share of the pool that gave its answer."""
    keys = [entry.key(path) for entry in pool]
    counts = Counter(key for key in keys if key is not NO_ANSWER)
    return [counts[key] / len(pool) for key in keys]


def with_agreement(pool: Pool) -> list[ValidCandidate]:
    """Measures each answer, and each of its fields, against the rest of the pool."""
    votes = Counter(pair for entry in pool for pair in entry.values.items())

    def compared(entry: ValidCandidate, own: Field) -> Field:
        return replace(own, agreement=votes[own.path, entry.values[own.path]] / len(pool))

    return [
        entry.reporting([compared(entry, own) for own in entry.candidate.fields], agreement=share)
        for entry, share in zip(pool, shares(pool), strict=True)
    ]
