"""Suggests answers to the person, and learns from the labels so as to suggest better ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.kinds import Choices
from shortlist.errors import SetupError
from shortlist.limits import DEFAULT_FITTED_LABELS, FEWEST_LABELS, MAX_TASK_BYTES
from shortlist.types.answer import Example
from shortlist.workflows import calls
from shortlist.workflows.calls import Record
from shortlist.workflows.documents import DocumentText
from shortlist.workflows.evaluate import Study
from shortlist.workflows.extraction import outcomes
from shortlist.workflows.extraction.files import Document
from shortlist.workflows.extraction.labels import passages_of
from shortlist.workflows.fitting import require_extra
from shortlist.workflows.items import Item
from shortlist.workflows.labels import Label
from shortlist.workflows.review.rows import Rows
from shortlist.workflows.tasks import Certified, Notes, Task
from shortlist.workflows.triage import Bar
from shortlist_client import Client, build_request

if TYPE_CHECKING:
    from shortlist.workflows.fitting.fit import Progress

_GUESSES = 8


class NoBetter(Exception):
    """A fit has worked, but its task is not taken. The message says why."""


@dataclass(frozen=True)
class Adviser:
    """A fit makes a new one."""

    client: Client
    options: Mapping[str, Any]
    """The client's flat options, with any task among them."""
    constraint: Constraint | None
    task: Task | None
    task_file: Path
    rows: Rows
    level: float
    """The share of unreviewed rows that must be right."""
    concurrency: int
    examples: Sequence[tuple[str, str]] = ()
    """Until there is a task, the labels so far."""

    @cached_property
    def certified(self) -> Certified | None:
        """What is known of the task, unless other options change it."""
        own = {name: value for name, value in self.options.items() if name != "model"}
        is_as_fitted = self.task and build_request([], **own) == self.task.request
        return self.task.notes.certified if self.task and is_as_fitted else None

    @property
    def bar(self) -> Bar:
        """A task's threshold is for one passage, so it says nothing of a whole document."""
        if self.rows.documents or self.task is None:
            return Bar(self.level, None)
        return Bar.of(self.certified, self.level)

    @property
    def fits_by_itself(self) -> bool:
        return self.task is None or self.task.notes.made_in_review

    @property
    def fewest_labels(self) -> int:
        """How many a fit needs. One document may have enough passages."""
        return 0 if self.task else 1 if self.rows.documents else FEWEST_LABELS

    def with_examples(self, examples: Sequence[Example]) -> Self:
        if self.task or self.rows.documents:
            return self
        room, kept = MAX_TASK_BYTES // 4, list[tuple[str, str]]()  # A character may take 4 bytes.
        for example in reversed(examples):
            if (room := room - len(example.input) - len(example.text)) > 0:
                kept.append((example.input, example.text))
        return replace(self, examples=kept[::-1])

    def answer(self, text: str, on_progress: Callable[[], None]) -> Record:
        """A record with any runners-up under `top`. Raises if the fault is the server's."""
        if self.rows.documents:
            document = Document(0, id="", content=DocumentText(text))
            return outcomes.outcome_of(
                self.client, self.options, document, lambda *_: on_progress()
            )
        options = {**self.options, "top": _GUESSES, "distinct": True}
        if not (self.task or isinstance(self.constraint, Choices)):
            options.setdefault("n", _GUESSES)
        if self.examples:
            options["examples"] = self.examples
        return calls.outcome_of(self.client, options, Item(0, options={"prompt": text}))

    def fitted(self, labels: Sequence[Label], progress: "Progress") -> Self:
        """Fits the task to these labels too, and writes it.

        It starts from the task's file as that is now, since a command may have changed it.
        """
        require_extra("a fit")
        from shortlist.workflows.fitting.fit import Fitting  # These need the extra.
        from shortlist.workflows.fitting.plan import Plan
        from shortlist.workflows.fitting.pools import Pools, pools_beside

        old, constraint = self._task_on_disk(), self.constraint
        labels = passages_of(labels, constraint) if self.rows.documents else labels
        if not old and len(labels) < FEWEST_LABELS:
            raise SetupError(f"it needs {FEWEST_LABELS} passages, and these have {len(labels)}")
        options = {**self.options, "task": old.request} if old else self.options
        study = Study(options, constraint, old.labels(constraint, labels) if old else labels)
        plan = Plan(study, DEFAULT_FITTED_LABELS, _way(old, constraint))
        pools = Pools(self.client, pools_beside(self.task_file))
        made = Fitting(plan, pools, self.concurrency, progress).run()
        if self._task_on_disk() != old:
            raise SetupError(f"{self.task_file} has changed meanwhile; fit again to start from it")
        notes = old.notes if old else Notes(made_in_review=True)
        notes = notes.with_prompts_of([self.rows.prompts]).after_fit(plan.study.labels, made.report)
        task = Task(made.request, notes)
        if self.task == old and not self._has_new_typical(plan.labels):
            self._require_no_worse(task)
        task.write(self.task_file)
        options = {name: self.options[name] for name in self.options.keys() & {"model"}}
        return replace(self, options=options | {"task": task.request}, task=task, examples=())

    def _has_new_typical(self, labels: Sequence[Label]) -> bool:
        """Whether any label could show that the present task's threshold was wrong."""
        known = {each.input for each in self.task.request.examples} if self.task else set()
        return any(not (label.is_doubtful or label.message in known) for label in labels)

    def _require_no_worse(self, task: Task) -> None:
        """One more wrong answer can raise a threshold a long way, and so multiply the work."""
        before, after = self.bar.accepted, Bar.of(task.notes.certified, self.level).accepted
        if after < before:
            shares = f"{after:.0%} of rows without review, and the present one {before:.0%}"
            raise NoBetter(f"The new fit would accept {shares}, so the present task stays.")

    def _task_on_disk(self) -> Task | None:
        return Task.read(self.task_file) if self.task_file.exists() else self.task


def _way(old: Task | None, constraint: Constraint | None) -> float | None:
    """A person is waiting, so a new task only reads, and a task with a reader keeps its way.

    Choices are quick to try in every way. A task with no reader may have been better without one.
    """
    if isinstance(constraint, Choices):
        return None
    if old is None:
        return 0
    return old.request.sample_below if old.request.selection.ranker.HasField("reader") else None
