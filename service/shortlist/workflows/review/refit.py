"""Fits the task again on a thread of its own, while the person goes on reviewing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shortlist.workflows.calls import Record
from shortlist.workflows.review.adviser import NoBetter
from shortlist.workflows.review.decisions import Decisions
from shortlist.workflows.review.lookahead import FAILURES, Lookahead


class Refit:
    """Hold the lookahead's lock to use it."""

    def __init__(self, ahead: Lookahead, decisions: Decisions, labels: int) -> None:
        self._ahead, self._decisions = ahead, decisions
        self.labels = labels
        """How many labels there were when the last fit started."""
        self.progress: Record | None = None
        """While a fit runs: its `stage`, and how many steps are `done` of a `total`."""
        self.error = ""
        self.note = ""
        """Why the last fit's task was not taken, if it was not."""

    def start(self, labels: int) -> None:
        """Does nothing if a fit is running."""
        if self.progress is None:
            self.progress, self.error = {"stage": "Starting", "done": 0, "total": None}, ""
            self.labels, self._ahead.rates_others = labels, False
            self._ahead.start(self._run)

    def _run(self) -> None:
        fitted, error, note = None, "the terminal says why", ""
        try:
            fitted, error = self._ahead.adviser.fitted(self._decisions.labels(), self._stage), ""
        except NoBetter as reason:
            error, note = "", str(reason)
        except FAILURES as failure:
            error = str(failure)
        finally:
            with self._ahead.changed:
                self.progress, self.error, self.note = None, error, note
                self._ahead.rates_others = True
                if fitted:
                    self._ahead.adopt(fitted)
                self._ahead.changed.notify_all()

    @contextmanager
    def _stage(self, name: str, steps: int | None) -> Iterator[Callable[[], None]]:
        self.progress = {"stage": name, "done": 0, "total": steps}

        def advance() -> None:
            self._ahead.require_open()
            assert self.progress
            self.progress = self.progress | {"done": self.progress["done"] + 1}

        yield advance
