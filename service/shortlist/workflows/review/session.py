"""One sitting of a review: what the page is shown, and what its buttons do."""

import json
import re
import shlex
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from pydantic import NonNegativeInt

from shortlist.constraints.examples import ExampleReader
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import FEWEST_LABELS
from shortlist.types.answer import Example
from shortlist.workflows.calls import Notice, Record
from shortlist.workflows.labels import example_of, read_labels, warn_of_left_out
from shortlist.workflows.review.adviser import Adviser
from shortlist.workflows.review.decisions import Decisions
from shortlist.workflows.review.editor import Cells, Editor
from shortlist.workflows.review.lookahead import Lookahead
from shortlist.workflows.review.queue import Queue, State
from shortlist.workflows.review.refit import Refit
from shortlist.workflows.review.rows import Entry, Rows

_LONGEST_WAIT = 1.0
_LONGEST_QUOTED = 300
_RULE = re.compile(r"^\S+ fails at /")
"""A schema's keyword means nothing to most reviewers, and what follows it is enough."""


class _Turn(NamedTuple):
    """A decision, or with only a place, a skip."""

    place: int
    record: Record | None = None
    example: Example | None = None


class Session:
    """Any thread may call it. Each of the page's actions returns what the page needs next."""

    def __init__(
        self, rows: Rows, queue: Queue, decisions: Decisions, adviser: Adviser, flags: Sequence[str]
    ) -> None:
        """`flags` are those that a batch of these rows would need too."""
        self._rows, self._queue, self._decisions = rows, queue, decisions
        self._flags = flags
        self._editor, self._reader = Editor(adviser.constraint), ExampleReader(adviser.constraint)
        self._ahead = Lookahead(rows, queue, adviser)
        self._lock = self._ahead.changed
        self._labelled = defaultdict[str, list[Example]](list)
        """The labels by their rows' key, the newest last."""
        self._turns: dict[int, _Turn] = {}
        """Those that can be undone, by the number that the page was given."""
        self._numbers = count()
        self._sample_size = 0
        """The furthest that the queue's fair sample has reached."""
        for label in decisions.labels():
            self._note(decisions.key_of(label.item.options["prompt"]), label.example)
        if rows.has_done_rows:
            self._take_done_rows()
        learnt = len(adviser.task.request.examples) if adviser.task else 0
        self._refit = Refit(self._ahead, decisions, min(learnt, len(self._labelled)))

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._lock:
            self._after_a_change()
        with self._ahead.running():
            yield

    def state(self) -> Record:
        with self._lock:
            adviser, queue = self._ahead.adviser, self._queue
            known, bar = adviser.certified, adviser.bar
            quality = known and {"items": known.items, "f1": known.f1, "exact": known.exact_match}
            return {
                "file": self._rows.input.name,
                "labels_file": self._decisions.input.name,
                "unit": "document" if self._rows.documents else "row",
                "rows": queue.count(*State),
                "reviewed": queue.count(State.DECIDED),
                "skipped": queue.count(State.SKIPPED),
                "needy": queue.count_needy(),
                "unrated": queue.count_unrated() if adviser.task else 0,
                "has_task": adviser.task is not None,
                "level": bar.level,
                "is_certified": bar.threshold is not None,
                "obstacle": bar.obstacle,
                "quality": quality,
                "labels_lacking": max(0, adviser.fewest_labels - len(self._labelled)),
                "fit": self._refit.progress,
                "fit_error": self._refit.error,
                "fit_note": self._refit.note,
                "fault": self._ahead.fault,
                "next_step": _next_step(
                    self._rows, self._decisions.input.name, adviser, self._flags
                ),
            }

    def next(self) -> Record:
        """The `item` is None if none is ready, and then `is_finished` says whether one will be."""
        with self._lock:
            self._lock.wait_for(lambda: self._item() or self._is_finished, _LONGEST_WAIT)
            return {"item": self._item(), "is_finished": self._is_finished, "state": self.state()}

    def accept(
        self,
        place: NonNegativeInt,
        suggested: str,
        fields: Sequence[Sequence[Cells]],
        overrules: bool = False,
    ) -> Record:
        """Saves the answer, or else returns its `problem`. `suggested` is as the item had it.

        Unless it `overrules`, another tab's different answer for the row is a problem too.
        """
        entry, original = self._queue.entry(place), json.loads(suggested)
        text, key = self._rows.text_of(entry), self._rows.key_of(entry.subject)
        with self._lock:
            try:
                example = example_of(self._reader, text, self._editor.answer(original, fields))
            except (ValueError, InvalidRequest) as error:
                cause = getattr(error, "problem", f"the answer {error}")
                problem = f"Not saved: {_RULE.sub('', cause)}"
                return {"problem": problem, "blamed": self._editor.blamed(original, cause)}
            theirs = self._labelled.get(key, [example])[-1].text
            if theirs != example.text and not overrules:
                problem = f"Another tab has saved {shorten(theirs, _LONGEST_QUOTED)}"
                advice = "Skip to keep that, or accept again to overrule it."
                return {"problem": f"{problem}. {advice}", "is_disputed": True}
            is_doubtful = not self._is_in_sample(place)
            self._decisions.add(
                [record := self._decisions.record(entry, example, is_doubtful=is_doubtful)]
            )
            self._note(key, example)
            return self._took(_Turn(place, record, example))

    def skip(self, place: NonNegativeInt) -> Record:
        with self._lock:
            if self._queue.state(place) is State.OPEN:
                self._queue.mark(place, State.SKIPPED)
            return self._took(_Turn(place))

    def undo(self, number: int) -> Record:
        """A row stays decided if another tab has decided it too."""
        with self._lock:
            place, record, example = self._turns[number]
            key = self._key_at(place)
            if record and example:
                self._decisions.remove(record)
                self._labelled[key].remove(example)
            if not self._labelled[key]:
                del self._labelled[key]
                self._queue.mark(place, State.OPEN)
            del self._turns[number]
            self._after_a_change()
            return {"state": self.state()}

    def reopen_skipped(self) -> Record:
        with self._lock:
            self._queue.reopen_skipped()
            self._lock.notify_all()
            return {"state": self.state()}

    def fit(self) -> Record:
        with self._lock:
            self._refit.start(len(self._labelled))
            return {"state": self.state()}

    @property
    def _place(self) -> int | None:
        """Until the task has a threshold, every second row comes at random, so that it gets one."""
        is_at_random = self._queue.threshold is None and len(self._turns) % 2
        return next(self._queue.at_random() if is_at_random else self._queue.by_doubt(), None)

    @property
    def _is_finished(self) -> bool:
        is_rating = self._queue.threshold is not None and self._queue.count_unrated()
        return self._place is None and not is_rating

    def _item(self) -> Record | None:
        if (place := self._place) is None or not (suggestion := self._ahead.suggestion(place)):
            return None
        entry, first = self._queue.entry(place), next(iter(suggestion.guesses), {})
        return {
            "place": place,
            "name": entry.name if entry.id in (None, "") else f"{entry.name} · id {entry.id}",
            "is_at_random": self._is_in_sample(place),
            "text": suggestion.text,
            "confidence": first.get("confidence"),
            "notes": suggestion.notes,
            "suggested": json.dumps(first.get("value")),
            "fields": self._editor.layout(suggestion.guesses),
        }

    def _is_in_sample(self, place: int) -> bool:
        """With a threshold, sure rows are not shown, so the sample would gain only hard ones."""
        return place < self._sample_size + (self._queue.threshold is None)

    def _key_at(self, place: int) -> str:
        return self._rows.key_of(self._queue.entry(place).subject)

    def _note(self, key: str, example: Example) -> None:
        self._labelled[key].append(example)
        if (place := self._queue.place_of(key)) is not None:
            self._queue.mark(place, State.DECIDED)

    def _take_done_rows(self) -> None:
        """Copies into the labels what someone has reviewed in the batch's output itself."""
        with warnings.catch_warnings(action="ignore", category=Notice):
            labels = read_labels(self._rows.input, self._ahead.adviser.constraint)
        records, overruled = [], []
        for label in labels:
            if (key := self._rows.key_of(label.message)) not in self._labelled:
                entry = Entry(label.place, label.item.id, label.message)
                records.append(self._decisions.record(entry, label.example, is_doubtful=True))
                self._note(key, label.example)
            elif self._labelled[key][-1].text != label.example.text:
                overruled.append(label.item.line)
        if overruled:
            why = f"{self._decisions.input.name} has another answer; delete that to use the row's"
            warn_of_left_out(overruled, self._rows.input.name, why)
        if records:
            self._decisions.add(records)

    def _took(self, turn: _Turn) -> Record:
        self._turns[number := next(self._numbers)] = turn
        self._after_a_change()
        return {"number": number}

    def _after_a_change(self) -> None:
        reached = range(self._sample_size, self._queue.sample_size)
        if reached and self._queue.threshold is None:
            self._decisions.count_as_random(set(map(self._key_at, reached)))
            self._sample_size = reached.stop
        examples = [own[-1] for own in self._labelled.values()]
        self._ahead.adviser = self._ahead.adviser.with_examples(examples)
        is_due = len(examples) >= max(FEWEST_LABELS, 2 * self._refit.labels)
        if is_due and self._ahead.adviser.fits_by_itself:
            self._refit.start(len(examples))
        self._lock.notify_all()


def _next_step(rows: Rows, labels: str, adviser: Adviser, given: Sequence[str]) -> tuple[str, str]:
    """What to do with the labels afterwards: in words, and as a command or its flags."""
    file, task = rows.input.name, ["--task", str(adviser.task_file)] if adviser.task else []
    if rows.is_batchs_output:
        flags = shlex.join([*task, "--reviewed", labels])
        return f"To put your answers into {file}, run its batch again with:", flags
    if rows.documents or not task:
        return f"Your answers are in {labels}.", ""
    flags = shlex.join(
        [*given, *task, "--precision", f"{100 * adviser.level:g}", "--reviewed", labels]
    )
    output = shlex.quote(f"{Path(labels).stem.removesuffix('.labels')}.answers.csv")
    return "To answer every row:", f"shortlist batch {shlex.quote(file)} {flags} -o {output}"
