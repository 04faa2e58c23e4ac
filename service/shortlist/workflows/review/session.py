"""One sitting of a review: what the page is shown, and what its buttons do."""

import json
import shlex
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import IO

from shortlist.constraints.examples import ExampleReader
from shortlist.errors import InvalidRequest, SetupError
from shortlist.limits import FEWEST_LABELS
from shortlist.workflows.calls import Notice, Record
from shortlist.workflows.extraction.labels import FILE
from shortlist.workflows.labels import Label, read_labels
from shortlist.workflows.review.adviser import Adviser
from shortlist.workflows.review.decisions import Decisions
from shortlist.workflows.review.editor import Cells, Editor
from shortlist.workflows.review.lookahead import FAILURES, Lookahead
from shortlist.workflows.review.queue import Queue, State
from shortlist.workflows.review.rows import Entry, Rows
from shortlist.workflows.triage import Bar
from shortlist_client import Client

_LONGEST_WAIT = 1.0


@dataclass(frozen=True)
class Settings:
    level: float
    concurrency: int
    fits_by_itself: bool
    """Whether to fit at ten labels, and again each time that they have doubled."""


def queue_of(rows: Rows, adviser: Adviser, spool: IO[bytes]) -> Queue:
    """An answer from another task has no say in the order. Raises SetupError."""

    def keyed(entry: Entry) -> tuple[str, Entry, float | None]:
        confidence = entry.confidence if adviser.stands_by(entry.made_from) else None
        return rows.key_of(entry.subject), entry, confidence

    if not (queue := Queue(map(keyed, rows.entries()), spool)):
        raise SetupError(f"{rows.input.name} has nothing to review")
    return queue


class Session:
    """Any thread may call it. Each of the page's actions returns what the page needs next."""

    def __init__(
        self,
        client: Client,
        rows: Rows,
        queue: Queue,
        decisions: Decisions,
        adviser: Adviser,
        settings: Settings,
    ) -> None:
        self._client, self._rows, self._queue = client, rows, queue
        self._decisions, self._settings = decisions, settings
        self._editor, self._reader = Editor(adviser.constraint), ExampleReader(adviser.constraint)
        self._ahead = Lookahead(client, rows, queue, adviser)
        self._lock = self._ahead.changed
        self._examples: dict[str, list[tuple[str, str]]] = {}
        """Each labelled key's prompt and answers, the newest last."""
        self._undoable: dict[int, tuple[int, Record | None]] = {}
        """A place and its decision, which is None for a skip, by the number that the page has."""
        self._numbers, self._turns, self._sample_size = count(), 0, 0
        self._fit: Record | None = None
        """How far the fit has come, while one runs."""
        self._fit_error = ""
        for label in decisions.labels():
            self._note(decisions.key_of(label.item.options["prompt"]), self._example(label))
        self._take_done_rows()
        self._labels_at_fit = len(self._examples) if adviser.task else 0
        self._queue.threshold = self._bar.threshold

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._ahead.running(self._settings.concurrency):
            with self._lock:
                self._after_a_change()
            yield

    def state(self) -> Record:
        with self._lock:
            adviser, queue, bar = self._ahead.adviser, self._queue, self._bar
            known = adviser.certified
            return {
                "file": self._rows.input.name,
                "labels_file": self._decisions.input.name,
                "has_task": adviser.task is not None,
                "unit": "document" if adviser.reads_documents else "row",
                "rows": queue.count(*State),
                "reviewed": queue.count(State.DECIDED),
                "skipped": queue.count(State.SKIPPED),
                "needy": queue.count_needy(),
                "unrated": queue.count_unrated() if adviser.task else 0,
                "level": bar.level,
                "is_certified": bar.threshold is not None,
                "obstacle": bar.obstacle if adviser.task else "",
                "quality": known
                and {"items": known.items, "f1": known.f1, "exact": known.exact_match},
                "labels_lacking": self._labels_lacking,
                "fit": self._fit and dict(self._fit),
                "fit_error": self._fit_error,
                "fault": self._ahead.fault,
                "next_step": self._next_step(),
            }

    def next(self) -> Record:
        """The `item` is None if none is ready, and then `is_finished` says whether one will be."""
        with self._lock:
            self._lock.wait_for(lambda: self._item() or self._is_finished, _LONGEST_WAIT)
            return {"item": self._item(), "is_finished": self._is_finished, "state": self.state()}

    def accept(self, place: int, suggested: str, fields: Sequence[Sequence[Cells]]) -> Record:
        """Saves the answer, or else returns its `problem`. `suggested` is as the item had it."""
        entry, original = self._queue.entry(place), json.loads(suggested)
        text = self._rows.text_of(entry)
        with self._lock:
            try:
                example = self._reader.read(text, self._editor.answer(original, fields))
            except (ValueError, InvalidRequest) as error:
                problem = _problem(error)
                return {"problem": problem, "field": self._editor.blamed(original, problem)}
            record = self._decisions.record(entry, example, is_doubtful=place > self._sample_size)
            self._decisions.add([record])
            self._note(self._rows.key_of(entry.subject), (text, example.text))
            return self._took_turn(place, record)

    def skip(self, place: int) -> Record:
        with self._lock:
            if self._queue.state(place) is State.OPEN:
                self._queue.mark(place, State.SKIPPED)
            return self._took_turn(place, None)

    def undo(self, number: int) -> Record:
        """A row stays decided if another tab has decided it too."""
        with self._lock:
            place, record = self._undoable[number]
            key = self._rows.key_of(self._queue.entry(place).subject)
            if record:
                self._decisions.remove(record)
                self._examples[key].pop()
            if not self._examples.get(key):
                self._examples.pop(key, None)
                self._queue.mark(place, State.OPEN)
            del self._undoable[number]
            self._turns -= 1
            self._after_a_change()
            return {"state": self.state()}

    def reopen_skipped(self) -> Record:
        with self._lock:
            self._queue.reopen_skipped()
            self._lock.notify_all()
            return {}

    def fit(self) -> Record:
        """Starts a fit, unless one is running."""
        with self._lock:
            if self._fit is None:
                self._fit, self._fit_error = {"stage": "Starting", "done": 0, "total": None}, ""
                self._labels_at_fit, self._ahead.rates_others = len(self._examples), False
                self._ahead.start(self._run_fit)
            return {"state": self.state()}

    @property
    def _bar(self) -> Bar:
        """A task's threshold is for one passage, so it says nothing of a whole document."""
        adviser, level = self._ahead.adviser, self._settings.level
        return Bar(level, None) if adviser.reads_documents else Bar.of(adviser.certified, level)

    def _next_step(self) -> tuple[str, str]:
        """What to do with the labels afterwards, in words and as a command or its flags."""
        adviser, file, labels = (
            self._ahead.adviser,
            self._rows.input.name,
            self._decisions.input.name,
        )
        task = ["--task", str(adviser.task_file)] if adviser.task else []
        if adviser.reads_documents:
            return f"The corrected answers are in {labels}.", ""
        if self._rows.is_batchs_output:
            words = [*task, "--reviewed", labels]
            return f"To put your answers into {file}, run its batch again with:", shlex.join(words)
        if not task:
            return f"Your answers are in {labels}.", ""
        marks = ["--precision", f"{100 * self._settings.level:g}", "--reviewed", labels]
        words = ["shortlist", "batch", file, *task, *marks, "-o", "answers.csv"]
        return "To answer every row:", shlex.join(words)

    @property
    def _labels_lacking(self) -> int:
        """How many more a fit needs. A document may have enough passages by itself."""
        adviser = self._ahead.adviser
        fewest = 0 if adviser.task else 1 if adviser.reads_documents else FEWEST_LABELS
        return max(0, fewest - len(self._examples))

    @property
    def _is_finished(self) -> bool:
        is_rating = self._queue.threshold is not None and self._queue.count_unrated()
        return self._place is None and not is_rating

    @property
    def _place(self) -> int | None:
        """Until the task has a threshold, every second row comes at random, so that it gets one."""
        is_at_random = self._queue.threshold is None and self._turns % 2
        return next(self._queue.at_random() if is_at_random else self._queue.by_doubt(), None)

    def _item(self) -> Record | None:
        if (place := self._place) is None or not (suggestion := self._ahead.suggestion(place)):
            return None
        entry, first = self._queue.entry(place), next(iter(suggestion.guesses), {})
        return {
            "place": place,
            "name": entry.subject if self._rows.documents == FILE else f"Line {entry.line}",
            "id": None if entry.id is None else str(entry.id),
            "is_at_random": place <= self._sample_size,
            "text": suggestion.text,
            "confidence": first.get("confidence"),
            "notes": suggestion.notes,
            "suggested": json.dumps(first.get("value")),
            "fields": self._editor.layout(suggestion.guesses),
        }

    def _example(self, label: Label) -> tuple[str, str]:
        return label.message, label.example.text

    def _note(self, key: str, example: tuple[str, str]) -> None:
        is_kept = not self._rows.documents
        self._examples.setdefault(key, []).append(example if is_kept else ("", ""))
        if (place := self._queue.place_of(key)) is not None:
            self._queue.mark(place, State.DECIDED)

    def _take_done_rows(self) -> None:
        """Copies into the labels what someone has reviewed in the batch's output itself."""
        if not self._rows.has_done_rows:
            return
        with warnings.catch_warnings(action="ignore", category=Notice):
            labels = read_labels(self._rows.input, self._ahead.adviser.constraint)
        records = []
        for label in labels:
            if (key := self._rows.key_of(label.message)) not in self._examples:
                entry = Entry(label.item.line, label.item.id, label.message)
                records.append(self._decisions.record(entry, label.example, is_doubtful=True))
                self._note(key, self._example(label))
        if records:
            self._decisions.add(records)

    def _took_turn(self, place: int, record: Record | None) -> Record:
        self._undoable[number := next(self._numbers)] = place, record
        self._turns += 1
        self._after_a_change()
        return {"number": number}

    def _after_a_change(self) -> None:
        reached = range(self._sample_size, max(self._sample_size, self._queue.sample_size))
        if reached:
            subjects = (self._queue.entry(place).subject for place in reached)
            self._decisions.count_as_random(set(map(self._rows.key_of, subjects)))
        self._sample_size = reached.stop
        examples = [own[-1] for own in self._examples.values()]
        self._ahead.adviser = self._ahead.adviser.with_examples(examples)
        is_due = len(examples) >= max(FEWEST_LABELS, 2 * self._labels_at_fit)
        if self._settings.fits_by_itself and is_due:
            self.fit()
        self._lock.notify_all()

    def _run_fit(self) -> None:
        fitted, error = None, "the fit failed; the terminal says why"
        try:
            labels, concurrency = self._decisions.labels(), self._settings.concurrency
            inputs = [self._rows.prompts]
            fitted = self._ahead.adviser.fitted(
                self._client, labels, inputs, concurrency, self._stage
            )
        except FAILURES as failure:
            error = str(failure)
        finally:
            with self._lock:
                self._fit, self._fit_error = None, "" if fitted else error
                self._ahead.rates_others = True
                if fitted:
                    self._ahead.adopt(fitted)
                    self._queue.threshold = self._bar.threshold
                self._lock.notify_all()

    @contextmanager
    def _stage(self, name: str, steps: int | None) -> Iterator[Callable[[], None]]:
        progress: Record = {"stage": name, "done": 0, "total": steps}
        self._fit = progress

        def advance() -> None:
            self._ahead.require_open()
            progress["done"] += 1

        yield advance


def _problem(error: ValueError | InvalidRequest) -> str:
    if isinstance(error, ValueError):
        return f"The answer {error}"
    return "The text is empty" if error.field == "input" else f"Not valid: {error.problem}"
