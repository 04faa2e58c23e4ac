"""What the labelled examples say about a value that a candidate gives, for the ranker's features.

There are two kinds of evidence: whether near examples have the same value, and whether the value's
words in the source look like the words of that field in the examples.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from shortlist.postings import Integers, Postings, hashes
from shortlist.types.answer import Example, Span, facts_of, spelling
from shortlist.words import words

NO_FIELD = None
Tags = defaultdict[str | None, NDArray[np.float64]]
"""For each field, and for none: the probability that each word is in it."""

_READ_WORDS, _READ_CHARACTERS = 10_000, 100_000
_MOST_PLACES = 32
_MOST_FIELDS = 63
_SMOOTHING = 0.5
_DAMPING = 0.5  # A word's clues are far from independent.
_REACH = 2
_SHARPNESS = 3
"""An example's vote is this power of its nearness."""


class Sentence:
    """The words of a text, in which values can be looked for."""

    def __init__(self, text: str) -> None:
        self._written = words(text[:_READ_CHARACTERS])[:_READ_WORDS]
        self._words = [word.casefold() for word in self._written]
        self._spaced = f" {' '.join(self._words)} "
        self._offsets = list(accumulate((len(word) + 1 for word in self._words), initial=0))

    def __len__(self) -> int:
        return len(self._words)

    def find(self, value: object) -> list[Span]:
        """The first few runs of words that spell a string or a number, in any case."""
        if type(value) not in (str, int, float):
            return []
        wanted = words(value if isinstance(value, str) else spelling(value))
        spaced, offset, spans = f" {' '.join(wanted).casefold()} ", -1, list[Span]()
        while wanted and len(spans) < _MOST_PLACES:
            if (offset := self._spaced.find(spaced, offset + 1)) < 0:
                break
            start = bisect_left(self._offsets, offset)
            spans.append(Span(start, start + len(wanted)))
        return spans

    def clues(self) -> Integers:
        """One row of hashes per word: its two ends, and the words and the shapes around it."""

        def around(texts: list[str], reach: int) -> list[Integers]:
            padded = hashes([*[""] * reach, *texts, *[""] * reach])
            return [padded[shift : shift + len(texts)] for shift in range(2 * reach + 1)]

        columns = [
            hashes(word[:3] for word in self._words),
            hashes(word[-3:] for word in self._words),
            *around(self._words, _REACH),
            *around(list(map(_shape, self._written)), 1),
        ]
        return np.stack([each * len(columns) + kind for kind, each in enumerate(columns)], axis=1)


class Tagger:
    """Guesses which field each word of a text belongs to, by naive Bayes."""

    def __init__(self, examples: Sequence[Example]) -> None:
        clues, fields = [], []
        for example in examples:
            clues.append((sentence := Sentence(example.input)).clues())
            fields += _fields(sentence, example)
        commonest = Counter(f for f in fields if f is not NO_FIELD).most_common(_MOST_FIELDS)
        self._names = [NO_FIELD, *(name for name, _ in commonest)]
        numbers = {name: number for number, name in enumerate(self._names)}
        tags = np.array([numbers.get(field, 0) for field in fields], np.int64)
        rows = np.concatenate(clues)
        self._postings = Postings(rows.ravel(), np.repeat(tags, rows.shape[1]))
        counts = np.bincount(tags, minlength=len(numbers)) + _SMOOTHING
        self._priors = counts / counts.sum()

    def tags(self, sentence: Sentence) -> Tags:
        clues = sentence.clues()
        scores = np.tile(np.log(self._priors), (len(clues), 1))
        for column in clues.T:
            places, entries = self._postings.find(column)
            tags, counts = self._postings.owners[entries], self._postings.counts[entries]
            scores[places, tags] += _DAMPING * np.log1p(counts / (_SMOOTHING * self._priors[tags]))
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        shares = odds / odds.sum(axis=1, keepdims=True)
        return Tags(lambda: np.zeros(len(clues)), zip(self._names, shares.T, strict=True))


def _fields(sentence: Sentence, example: Example) -> list[str | None]:
    """The field of each word. A value takes its first place that no longer value has taken."""
    fields: list[str | None] = [NO_FIELD] * len(sentence)
    for fact in sorted(facts_of(example.answer), key=lambda fact: -len(spelling(fact.value))):
        for start, end in sentence.find(fact.value):
            if set(fields[start:end]) == {NO_FIELD}:
                fields[start:end] = [fact.field] * (end - start)
                break
    return fields


def _shape(word: str) -> str:
    first = word[0]
    return f"{first.isdigit():d}{first.isalpha():d}{first.isupper():d}{word[1:].isupper():d}"


@dataclass(frozen=True)
class Evidence:
    """What the examples say about the source of one request."""

    sentence: Sentence
    tags: Tags
    votes: NDArray[np.float64]
    """Each example's share of the vote."""
    facts: Postings

    def votes_for(self, field: str, value: object) -> NDArray[np.float64]:
        """The votes of the examples that have this value in this field."""
        _, entries = self.facts.find(hashes([_fact(field, value)]))
        return self.votes[self.facts.owners[entries]]


class Precedents:
    def __init__(self, examples: Sequence[Example]) -> None:
        self._tagger = Tagger(examples)
        each = [facts_of(example.answer) for example in examples]
        facts = (_fact(fact.field, fact.value) for own in each for fact in own)
        owners = np.repeat(np.arange(len(each)), [len(own) for own in each])
        self._facts = Postings(hashes(facts), owners)

    def about(self, source: str, nearness: NDArray[np.float64]) -> Evidence:
        sentence, votes = Sentence(source), nearness**_SHARPNESS
        return Evidence(
            sentence, self._tagger.tags(sentence), votes / (votes.sum() or 1), self._facts
        )


def _fact(field: str, value: object) -> str:
    return f"{field}={spelling(value)}"
