"""The valid candidates of one request, and how far they agree."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain

from shortlist.scoring.similarity import dice, trigrams
from shortlist.types.answer import Answer, Leaf
from shortlist.types.pointer import value_at
from shortlist.types.response import Candidate, Field

NO_ANSWER = object()
"""The vote of a candidate that has nothing at the `answer_path`."""


@dataclass(frozen=True)
class ValidCandidate:
    candidate: Candidate
    answer: Answer

    def key(self, path: str | None = None) -> Hashable:
        """Equal for equal answers, or for equal parts if there is a path."""
        value = self.answer.content
        if path is not None:
            try:
                is_slot = self.answer.captures and isinstance(value, dict)
                value = value[path] if is_slot else value_at(value, path)  # type: ignore[index]
            except LookupError:
                return NO_ANSWER
        return canonical(value)

    @cached_property
    def facts(self) -> dict[str, Hashable]:
        return {leaf.path: canonical(leaf.value) for leaf in self.answer.leaves}

    def similarity(self, other: "ValidCandidate") -> float:
        """It is kept, since `fill` asks again after every verdict, on the engine's thread."""
        if (index := other.candidate.index) not in self._similarities:
            self._similarities[index] = dice(self._trigrams, other._trigrams)
        return self._similarities[index]

    @cached_property
    def _similarities(self) -> dict[int, float]:
        return {}

    @cached_property
    def _trigrams(self) -> frozenset[str]:
        """Of a structured answer, those of its values: all have the same keys."""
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


def shares(pool: Pool, path: str | None = None) -> list[float]:
    """For each entry, the share of the pool that gave its answer."""
    keys = [entry.key(path) for entry in pool]
    counts = Counter(key for key in keys if key is not NO_ANSWER)
    return [counts[key] / len(pool) for key in keys]


def confidence(logprob: float, rivals: Sequence[float]) -> float:
    """A value's probability, discounted by that of the likeliest other value in its place."""
    return math.exp(logprob) * (1 - math.exp(max(rivals, default=-math.inf)))


def with_confidence(pool: Pool, *, agreement: bool) -> list[ValidCandidate]:
    """Fills in each candidate's fields, and if asked, all that is measured against the pool."""
    readings = [
        list(zip(e.facts.items(), _leaf_logprobs(e.candidate, e.answer.leaves), strict=True))
        for e in pool
    ]
    seen: defaultdict[str, list[tuple[Hashable, float]]] = defaultdict(list)
    for (path, value), logprob in chain.from_iterable(readings):
        seen[path].append((value, logprob))

    def field(path: str, value: Hashable, logprob: float) -> Field:
        if not agreement:
            return Field(path, None, logprob, confidence(logprob, []))
        rivals = [theirs for other, theirs in seen[path] if other != value]
        share = (len(seen[path]) - len(rivals)) / len(pool)
        return Field(path, share, logprob, confidence(logprob, rivals))

    annotated = []
    for entry, own, share in zip(pool, readings, shares(pool), strict=True):
        fields = tuple(
            replace(field(*fact, logprob), spans=leaf.spans)
            for (fact, logprob), leaf in zip(own, entry.answer.leaves, strict=True)
        )
        scores = replace(entry.candidate.scores, agreement=share if agreement else None)
        candidate = replace(entry.candidate, scores=scores, fields=fields)
        annotated.append(ValidCandidate(candidate, entry.answer))
    return annotated


def _leaf_logprobs(candidate: Candidate, leaves: Sequence[Leaf]) -> list[float]:
    """A token counts for each leaf that it overlaps."""
    if not leaves:
        return []
    offsets = list(accumulate((len(character.encode()) for character in candidate.text), initial=0))
    tokens = candidate.tokens
    owners = [place for place, token in enumerate(tokens) for _ in token.piece]
    spellings = (sorted(set(owners[offsets[leaf.start] : offsets[leaf.end]])) for leaf in leaves)
    return [sum((tokens[place].logprob for place in spelling), 0.0) for spelling in spellings]
