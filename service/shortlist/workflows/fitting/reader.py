"""Decides which fields a reader can learn from the labels, and trains one for each fold."""

import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, islice, takewhile
from typing import NamedTuple

import numpy as np

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.form import FormField, Holds, form_of
from shortlist.constraints.kinds import Choices
from shortlist.constraints.source import Source
from shortlist.errors import shorten
from shortlist.limits import FEWEST_LABELS, MAX_CHOICES, MAX_READER_FIELDS
from shortlist.prompt.choosing import described, plain_names
from shortlist.reader.guesses import Guesses
from shortlist.reader.inputs import Scores, Text, matrix_bytes
from shortlist.reader.lattice import COLUMNS_PER_FIELD, MOST_WORDS_IN_A_VALUE
from shortlist.request import EMBEDDING, READER_VERSION, STATES, WORDS, Classifier, Reader, Tagger
from shortlist.types.answer import spelling
from shortlist.words import words
from shortlist.workflows.calls import Notice
from shortlist.workflows.fitting.linear import Block, ClassifierTrainer, Kept, TaggerTrainer
from shortlist.workflows.fitting.ranker import FOLDS
from shortlist.workflows.labels import Label

_MOST_TAGGED_WORDS, _MOST_WORDS = 40_000, 200_000
"""These bound a fit's memory. The labels after them serve only as examples."""
_INPUT_SETS = ((EMBEDDING, STATES, WORDS), (STATES, WORDS), (EMBEDDING,), (STATES,), (WORDS,))
"""What a classifier may read. In a tie the first wins, since inputs together are seldom worse."""
_BESIDE_AN_EMBEDDING = 0.7
_NO_ROOM = "the task has no room for its reader"
_MOST_UNPLACED = 0.1
"""The share of a field's values that a tagger may be unable to give."""


class _Place(NamedTuple):
    field: FormField
    value: str
    words: range


@dataclass(frozen=True)
class Trained:
    reader: Reader
    """Trained on all the labels. Its `weights` are still to be fitted."""
    by_fold: Sequence[Reader]
    """Each was trained without the labels whose position modulo FOLDS is its own."""
    guesses: Sequence[Guesses]
    """For each label, those of its fold's reader."""


class Curriculum:
    """The fields that the labels can teach. Making it needs no model."""

    def __init__(self, constraint: Constraint | None, labels: Sequence[Label]) -> None:
        self._form = form = form_of(constraint)
        strings = (f for f in form.fields if f.holds in (Holds.STRING, Holds.STRINGS))
        self.tagged = self._quoted([*islice(strings, MAX_READER_FIELDS)], labels)
        listed = (f for f in form.fields if 1 < len(f.values) <= MAX_CHOICES)
        self.classified = [*islice(listed, MAX_READER_FIELDS)]
        most = _MOST_TAGGED_WORDS if self.tagged else _MOST_WORDS
        totals = accumulate(len(words(label.example.input)) for label in labels)
        within = sum(1 for _ in takewhile(lambda total: total <= most, totals))
        self.labels = labels[: max(within, FEWEST_LABELS)]
        self._names = {field.path: _names_of(field, constraint) for field in self.classified}

    @property
    def names(self) -> list[str]:
        """Each listed value's name, in plain words. It serves as one more label for that value."""
        return [*dict.fromkeys(name for own in self._names.values() for name in own.values())]

    def trained(
        self, texts: Sequence[Text], names: Sequence[Text], inputs: Set[str], room: int
    ) -> Trained | None:
        """Takes the texts of `labels` and of `names`, which have these inputs. `room` is in bytes.

        It is None if no field could be learnt.
        """
        places = np.arange(len(texts))
        folds = [places % FOLDS != fold for fold in range(FOLDS + 1)]  # The last keeps them all.
        taggers = self._taggers(texts, folds, room) if self.tagged and STATES in inputs else []
        room -= len(taggers[0].weights) if taggers else 0
        classifiers = []
        for left, field in zip(range(len(self.classified), 0, -1), self.classified, strict=True):
            if own := self._classifiers(field, texts, names, inputs, folds, room // left):
                classifiers.append(own)
                room -= len(own[0].weights)
        if not (taggers or classifiers):
            return None
        *by_fold, reader = (
            Reader(
                weights={},
                version=READER_VERSION,
                tagger=taggers[fold] if taggers else None,
                classifiers=tuple(each[fold] for each in classifiers),
            )
            for fold in range(len(folds))
        )
        guesses = [Guesses(by_fold[at % FOLDS], self._form, t) for at, t in enumerate(texts)]
        return Trained(reader, by_fold, guesses)

    def _quoted(self, fields: Sequence[FormField], labels: Sequence[Label]) -> list[FormField]:
        """Those whose values nearly all have a place of their own in the text, verbatim or not."""
        placed, missed = Counter[FormField](), defaultdict[FormField, list[Label]](list)
        for label in labels if fields else ():
            runs = self._places(label, Text(label.example.input), fields)
            for field in fields:
                found = len({run.value for run in runs if run.field is field})
                wanted = len(self._strings(label, field)) or int(field.blank is None)
                placed[field] += found
                missed[field] += [label] * (wanted - found)
        quoted = []
        for field in fields:
            if len(missed[field]) <= _MOST_UNPLACED * (placed[field] + len(missed[field])):
                quoted.append(field)
            elif placed[field] > len(missed[field]):
                first = min(missed[field], key=lambda each: each.item.line).place
                why = "of its values are not quoted, repeat, or overlap others"
                _warn_of_unread(field, f"{len(missed[field])} {why}, the first on {first}")
        return quoted

    def _places(self, label: Label, text: Text, fields: Sequence[FormField]) -> list[_Place]:
        """Labels give values and not places. Longer values choose first, and none may overlap.

        A single value takes its first free place, and an item of a list takes them all.
        """
        source, taken, places = Source(text.text), set[int](), []
        firsts = {word.start: at for at, word in enumerate(text.words)}
        lasts = {word.end: at for at, word in enumerate(text.words)}
        values = [(field, value) for field in fields for value in self._strings(label, field)]
        for field, value in sorted(values, key=lambda pair: -len(pair[1])):
            for start, end in source.spans(value):
                run = range(firsts[start], lasts[end] + 1)
                if len(run) <= MOST_WORDS_IN_A_VALUE and taken.isdisjoint(run):
                    taken.update(run)
                    places.append(_Place(field, value, run))
                    if field.holds is Holds.STRING:
                        break
        return places

    def _strings(self, label: Label, field: FormField) -> list[str]:
        value = self._form.value_in(label.example.answer, field)
        return value if isinstance(value, list) else [value] if isinstance(value, str) else []

    def _taggers(self, texts: Sequence[Text], folds: Sequence[Kept], room: int) -> list[Tagger]:
        rows = [text.word_rows() for text in texts]
        most = room // matrix_bytes(rows[0].shape[1], COLUMNS_PER_FIELD)
        for field in self.tagged[most:]:
            _warn_of_unread(field, _NO_ROOM)
        if not (fields := self.tagged[:most]):
            return []
        marks = [self._marks(*pair, fields) for pair in zip(self.labels, texts, strict=True)]
        trainer, paths = TaggerTrainer(rows, marks), tuple(field.path for field in fields)
        return [Tagger(paths, trainer.weights(kept)) for kept in folds]

    def _marks(self, label: Label, text: Text, fields: Sequence[FormField]) -> Scores:
        marks = np.zeros((len(text.words), COLUMNS_PER_FIELD, len(fields)))
        inside, starts, ends = marks.swapaxes(0, 1)
        for field, _, run in self._places(label, text, fields):
            column = fields.index(field)
            inside[run, column] = starts[run[0], column] = ends[run[-1], column] = 1
        return marks.reshape(len(marks), -1)

    def _classifiers(
        self,
        field: FormField,
        texts: Sequence[Text],
        names: Sequence[Text],
        inputs: Set[str],
        folds: Sequence[Kept],
        room: int,
    ) -> list[Classifier]:
        """One per fold, on whichever set of inputs gets most of the held-out labels right."""
        by_name, named = {each.text: each for each in names}, self._names[field.path]
        texts = [*texts, *(by_name[name] for name in named.values())]
        given = (self._form.value_in(label.example.answer, field) for label in self.labels)
        classes = [*map(field.values.index, [*map(spelling, given), *named])]
        folds = [np.append(kept, np.ones(len(named), bool)) for kept in folds]
        rows = cache(lambda name: np.array([text.input(name) for text in texts]))

        def tried(chosen: tuple[str, ...]) -> tuple[int, list[Classifier]]:
            weight = _BESIDE_AN_EMBEDDING if EMBEDDING in chosen else 1
            blocks = [Block(rows(n), 1 if n == EMBEDDING else weight, n == STATES) for n in chosen]
            trainer = ClassifierTrainer(blocks, classes, len(field.values))
            matrices, right = zip(*map(trainer.weights, folds), strict=True)
            return sum(right), [Classifier(field.path, field.values, chosen, m) for m in matrices]

        def fits(chosen: tuple[str, ...]) -> bool:
            width = sum(len(texts[0].input(name)) for name in chosen)
            return matrix_bytes(width, len(field.values)) <= room

        offered = dict.fromkeys(tuple(filter(inputs.__contains__, each)) for each in _INPUT_SETS)
        if not (possible := [each for each in offered if each and fits(each)]):
            _warn_of_unread(field, _NO_ROOM)
            return []
        return max(map(tried, possible), key=lambda pair: pair[0])[1]


def _names_of(field: FormField, constraint: Constraint | None) -> dict[str, str]:
    """By a value's JSON. Only strings have a name that says what they mean."""
    if isinstance(constraint, Choices):
        values, names = field.values, described(constraint, plain_names(constraint.options, ""))
    else:
        values = tuple(each for each in field.values if each.startswith('"'))
        names = list(plain_names([*map(json.loads, values)], ""))
    return {value: name for value, name in zip(values, names, strict=True) if name.strip()}


def _warn_of_unread(field: FormField, why: str) -> None:
    name = shorten(field.path) or "the answer"
    warnings.warn(f"{name} is left to the model, since {why}", Notice, stacklevel=1)
