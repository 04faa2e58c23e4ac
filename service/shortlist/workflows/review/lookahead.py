"""Has the next few rows answered before the person gets to them.

When those are ready, the same threads rate all the other rows with the task, to find the doubtful.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice

import shortlist_client
from shortlist.errors import SetupError, ShortlistError
from shortlist.workflows.calls import Record
from shortlist.workflows.records import error_of
from shortlist.workflows.review.adviser import Adviser
from shortlist.workflows.review.queue import Queue
from shortlist.workflows.review.rows import Entry, Rows
from shortlist.workflows.review.stored import confidence_of
from shortlist_client._errors import is_about_ranker

FAILURES = (ShortlistError, shortlist_client.ShortlistError, OSError)
"""Those that the person is told of, and that end nothing."""

_AHEAD = 2
_SECONDS_BEFORE_A_RETRY = 3


class Closed(Exception):
    """Ends a thread's work, since the review is over."""


@dataclass(frozen=True)
class Suggestion:
    text: str
    guesses: list[Record]
    """The suggested answer, and then its runners-up. There may be none."""
    notes: list[str]
    confidence: float = 0.0
    """That of the suggested answer, or 0 if it has a fault."""
    fault: str = ""
    """Why the server gave no answer, if that had nothing to do with the row."""


class Lookahead:
    """Hold `changed` to use it or its queue, and notify that after any change to the queue."""

    def __init__(self, rows: Rows, queue: Queue, adviser: Adviser) -> None:
        self.changed = threading.Condition()
        self.adviser = adviser
        self.rates_others = True
        self.fault = ""
        """Why the last call to the server failed, if it did."""
        self._rows, self._queue = rows, queue
        self._ready: dict[int, Suggestion] = {}
        self._taken: set[int] = set()
        self._is_closed = False
        queue.threshold = adviser.bar.threshold

    @contextmanager
    def running(self) -> Iterator[None]:
        for _ in range(self.adviser.concurrency):
            self.start(self._work)
        try:
            yield
        finally:
            with self.changed:
                self._is_closed = True
                self.changed.notify_all()

    def start(self, work: Callable[[], None]) -> None:
        """Runs it on a thread. Once the review is over, any call that it is making may fail."""

        def run() -> None:
            try:
                work()
            except Exception:
                if not self._is_closed:
                    raise

        threading.Thread(target=run, name="review", daemon=True).start()

    def require_open(self) -> None:
        if self._is_closed:
            raise Closed

    def suggestion(self, place: int) -> Suggestion | None:
        return self._ready.get(place)

    def adopt(self, adviser: Adviser) -> None:
        """Takes one with a new task, which outdates every answer so far."""
        self.adviser = adviser
        self._ready.clear()
        self._queue.forget_confidences()
        self._queue.threshold = adviser.bar.threshold

    def _upcoming(self) -> list[int]:
        """The rows that may be shown next. Rows come at random only while there is no threshold."""
        at_random = self._queue.at_random() if self._queue.threshold is None else ()
        ahead = islice(self._queue.by_doubt(), _AHEAD), islice(at_random, _AHEAD)
        return [*dict.fromkeys(chain(*ahead))]

    def _job(self) -> int | None:
        wanted = (place for place in self._upcoming() if place not in self._ready)
        others = self._queue.unrated() if self.adviser.task and self.rates_others else ()
        return next((place for place in chain(wanted, others) if place not in self._taken), None)

    def _work(self) -> None:
        while True:
            with self.changed:
                while (place := self._job()) is None and not self._is_closed:
                    self.changed.wait()
                if place is None or self._is_closed:
                    return
                self._taken.add(place)
                adviser, entry = self.adviser, self._queue.entry(place)
            suggestion = self._suggest(adviser, entry)
            with self.changed:
                self._taken.remove(place)
                if adviser.task is self.adviser.task:
                    self._keep(place, suggestion)
                self.changed.notify_all()
                if suggestion.fault and place not in self._ready:
                    self.changed.wait(_SECONDS_BEFORE_A_RETRY)

    def _keep(self, place: int, suggestion: Suggestion) -> None:
        self.fault = suggestion.fault
        if self.adviser.task and not suggestion.fault:
            self._queue.rate(place, suggestion.confidence)
        ready = self._ready | {place: suggestion}
        self._ready = {each: ready[each] for each in self._upcoming() if each in ready}

    def _suggest(self, adviser: Adviser, entry: Entry) -> Suggestion:
        """A stored answer stays the suggestion, and the model adds its runners-up."""
        try:
            text = self._rows.text_of(entry)
        except SetupError as error:
            return Suggestion("", [], [str(error)])
        stored = self._rows.answer_of(entry) if self._rows.stands(entry, adviser.task) else {}
        records, fault = [stored] if _guesses(stored) else [], ""
        if not (records and self._rows.documents):  # A document's answer has no runners-up.
            try:
                records.append(adviser.answer(text, self.require_open))
            except FAILURES as error:
                fault = str(error)
        shown = next(iter(records), {})
        said = shown.get("warnings", ())
        if not self._rows.documents:  # The other warnings are about the call, and not the answer.
            said = [*shown.get("cut", ()), *filter(is_about_ranker, said)]
        notes = [*filter(None, [error_of(shown), *said])]
        confidence = confidence_of(shown) or 0.0
        guesses = [guess for record in records for guess in _guesses(record)]
        return Suggestion(text, guesses, notes, confidence, fault)


def _guesses(record: Record) -> list[Record]:
    """An extraction that broke its schema is still a start, with what it `found`."""
    if "found" in record:
        return [record | {"value": record["found"]}]
    return [record, *record.get("top", ())[1:]] if "value" in record else []
