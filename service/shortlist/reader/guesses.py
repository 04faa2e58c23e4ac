"""What a reader makes of one text: each value's probability, and the answers that it proposes."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from shortlist.constraints.form import NULL, Form, FormField, Holds, Values
from shortlist.reader.inputs import Text, scored
from shortlist.reader.lattice import COLUMNS_PER_FIELD, Lattice, Run
from shortlist.request import READER_FIELD, Classifier, Reader, Tagger
from shortlist.types.answer import is_blank, spelling

BREAK_EVEN = 0.4
"""Giving a value raises F1 if its probability is over half of that F1."""
_OTHER_THRESHOLDS = (0.7, 0.2, 0.9, 0.05)
"""The ranker may trust the reader less or more than it trusts itself."""
_MOST_ANSWERS = 8
_WORTH_PROPOSING = 0.01
_NEVER_SURE = 1e-9

_Chances = dict[str, float]
"""By the JSON of a value, the likeliest first."""


class Proposal(NamedTuple):
    text: str
    logprob: float


class Guesses:
    """A field of the form counts as unread unless the reader was trained for one like it."""

    def __init__(self, reader: Reader, form: Form, text: Text) -> None:
        """Raises InvalidRequest."""
        self.form = form
        self._fields = {each.path: each for each in form.fields}
        self._chances = {f.path: {f.values[0]: 1.0} for f in form.fields if len(f.values) == 1}
        self._places: dict[tuple[str, str], Run] = {}
        """By a field and a value's JSON: where it is likeliest to stand. The likeliest is first."""
        if reader.tagger:
            self._tag(reader.tagger, text)
        for place, classifier in enumerate(reader.classifiers):
            self._classify(classifier, text, f"{READER_FIELD}.classifiers[{place}].weights")
        self.best = self._values(BREAK_EVEN)
        self.sureness = min(math.exp(self._logprob(self.best)), 1 - _NEVER_SURE)
        """The reader's own probability that all of `best` is right."""

    @property
    def unread(self) -> list[str]:
        return [path for path in self._fields if path not in self._chances]

    @property
    def is_complete(self) -> bool:
        return not self.unread

    def chance(self, field: str, value: object) -> float | None:
        """`field` is a Fact's. None if it is unread."""
        path = field if field in self._fields else field.removesuffix("/*")
        if (chances := self._chances.get(path)) is None:
            return None
        if not is_blank(value) or spelling(value) in chances:
            return chances.get(spelling(value), 0.0)
        if self._fields[path].holds is Holds.STRINGS:
            return math.prod(1 - each for each in chances.values())
        return chances.get(NULL, 0.0)

    def proposals(self) -> list[Proposal]:
        """Its best answer, and a few that differ from it a little. It must be complete."""
        others = chain(map(self._values, _OTHER_THRESHOLDS), self._with_runners_up())
        different = {self.form.write(each): each for each in (self.best, *others)}
        kept = islice(different.items(), _MOST_ANSWERS)
        return [Proposal(text, self._logprob(values)) for text, values in kept]

    def every_option(self) -> list[Proposal]:
        """For choices, in their own order."""
        [field] = self.form.fields
        each = ({field.path: value} for value in field.values)
        return [Proposal(self.form.write(values), self._logprob(values)) for values in each]

    def _tag(self, tagger: Tagger, text: Text) -> None:
        columns, words = COLUMNS_PER_FIELD * len(tagger.fields), text.words
        scores = scored(text.word_rows(), tagger.weights, columns, f"{READER_FIELD}.tagger.weights")
        runs = Lattice(scores, [len(words)]).runs() if words else ()
        found = defaultdict[str, list[tuple[str, float]]](list)
        for run in sorted(runs, reverse=True):
            path = tagger.fields[run.field]
            value = spelling(text.text[words[run.first].start : words[run.last].end])
            found[path].append((value, run.probability))
            self._places.setdefault((path, value), run)
        for field in filter(None, map(self._fields.get, tagger.fields)):
            if field.holds is Holds.STRINGS:  # An item is as likely as its likeliest mention.
                self._chances[field.path] = _in_order(dict(reversed(found[field.path])))
            elif field.holds is Holds.STRING:
                self._chances[field.path] = _one_of(found[field.path], field)

    def _classify(self, classifier: Classifier, text: Text, name: str) -> None:
        row = np.concatenate([text.input(each) for each in classifier.inputs])
        [scores] = scored(row[None], classifier.weights, len(classifier.values), name)
        known = dict(zip(classifier.values, scores.tolist(), strict=True))
        # A piece of a document may be null where no label was. Only the model can say that it is.
        field = self._fields.get(classifier.field)
        if field and field.values and known.keys() >= {*field.values}:
            total = np.logaddexp.reduce([known[each] for each in field.values])
            chances = {each: math.exp(known[each] - total) for each in field.values}
            self._chances[field.path] = _in_order(chances)

    def _values(self, threshold: float) -> Values:
        """Quotations less likely than the threshold are left out. Single ones never overlap."""
        values, taken = {}, set[int]()
        for (path, value), run in self._places.items():
            field, words = self._fields.get(path), range(run.first, run.last + 1)
            is_open = field and field.holds is Holds.STRING and path not in values
            if is_open and self._chances[path][value] >= threshold and taken.isdisjoint(words):
                values[path] = value
                taken.update(words)
        for path, chances in self._chances.items():
            if (field := self._fields[path]).holds is Holds.STRINGS:
                values[path] = self._list(field, threshold)
            elif field.holds is Holds.STRING and field.blank is not None:
                values.setdefault(path, NULL)
            else:
                values.setdefault(path, next(iter(chances), NULL))
        return values

    def _list(self, field: FormField, threshold: float) -> str:
        chances = self._chances[field.path]
        items = [value for value, chance in chances.items() if chance >= threshold]
        if not items and field.blank is None:
            items = [*chances][:1]
        items.sort(key=lambda value: self._places[field.path, value].first)
        return f"[{', '.join(items)}]" if items else NULL

    def _with_runners_up(self) -> Iterator[Values]:
        """The best answer with one single value changed, the likeliest change first."""
        changes = [
            (chance, path, value)
            for path, chances in self._chances.items()
            if self._fields[path].holds is not Holds.STRINGS
            for value, chance in islice(chances.items(), _MOST_ANSWERS)
            if chance >= _WORTH_PROPOSING
        ]
        likeliest = sorted(changes, reverse=True)[: len(self.best) + _MOST_ANSWERS]
        return ({**self.best, path: value} for _, path, value in likeliest)

    def _logprob(self, values: Values) -> float:
        factors = []
        for path, value in values.items():
            chances = self._chances[path]
            if self._fields[path].holds is Holds.STRINGS:
                items = {*map(spelling, json.loads(value) or ())}
                factors += [p if item in items else 1 - p for item, p in chances.items()]
            else:
                factors.append(chances.get(value, 0.0))
        return math.fsum(math.log(max(each, _NEVER_SURE)) for each in factors)


def _one_of(mentions: Sequence[tuple[str, float]], field: FormField) -> _Chances:
    """A single value's mentions compete. What they leave of the probability goes to the blank."""
    chances = defaultdict[str, float](float)
    for value, chance in mentions:
        chances[value] += chance
    if field.blank is not None:
        chances[NULL] = max(0, 1 - math.fsum(chances.values()))
    total = math.fsum(chances.values()) or 1
    return _in_order({value: chance / total for value, chance in chances.items()})


def _in_order(chances: Mapping[str, float]) -> _Chances:
    return dict(sorted(chances.items(), key=lambda pair: -pair[1]))
