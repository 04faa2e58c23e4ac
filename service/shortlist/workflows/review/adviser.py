"""Suggests answers to the person, and learns from the labels so as to suggest better ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.kinds import Choices
from shortlist.limits import DEFAULT_FITTED_LABELS, MAX_TASK_BYTES
from shortlist.workflows import calls
from shortlist.workflows.calls import Record
from shortlist.workflows.documents import DocumentText
from shortlist.workflows.evaluate import Study
from shortlist.workflows.extraction import outcomes
from shortlist.workflows.extraction.files import Document
from shortlist.workflows.extraction.labels import passages_of
from shortlist.workflows.fitting import require_extra
from shortlist.workflows.items import Input, Item
from shortlist.workflows.labels import Label
from shortlist.workflows.records import Stamper, task_digest
from shortlist.workflows.tasks import Certified, Notes, Task
from shortlist_client import Client, build_request

if TYPE_CHECKING:
    from shortlist.workflows.fitting.fit import Progress

_GUESSES = 8


@dataclass(frozen=True)
class Adviser:
    """A fit makes a new one."""

    options: Mapping[str, Any]
    """The client's flat options, with any task among them."""
    constraint: Constraint | None
    task: Task | None
    task_file: Path
    reads_documents: bool
    examples: Sequence[tuple[str, str]] = ()
    """Until there is a task, the labels so far."""

    @cached_property
    def certified(self) -> Certified | None:
        """What is known of the task, unless other options change it."""
        own = {name: value for name, value in self.options.items() if name != "model"}
        is_as_fitted = self.task and build_request([], **own) == self.task.request
        return self.task.notes.certified if self.task and is_as_fitted else None

    def stands_by(self, made_from: str) -> bool:
        """Whether a stored answer with this stamp is as good as any that it would give now."""
        return self.task is None or self._stamp in made_from.split()

    def with_examples(self, examples: Sequence[tuple[str, str]]) -> Self:
        if self.task or self.reads_documents:
            return self
        room, kept = MAX_TASK_BYTES // 4, list[tuple[str, str]]()  # A character may take 4 bytes.
        for example in reversed(examples):
            if (room := room - sum(map(len, example))) > 0:
                kept.append(example)
        return replace(self, examples=kept[::-1])

    def answer(self, client: Client, text: str, on_progress: Callable[[], None]) -> Record:
        """A record with any runners-up under `top`. Raises if the fault is the server's."""
        if self.reads_documents:
            document = Document(0, id="", content=DocumentText(text))
            return outcomes.outcome_of(client, self.options, document, lambda *_: on_progress())
        options = {**self.options, "top": _GUESSES, "distinct": True}
        if not (self.task or isinstance(self.constraint, Choices)):
            options.setdefault("n", _GUESSES)
        if self.examples:
            options["examples"] = self.examples
        return calls.outcome_of(client, options, Item(0, options={"prompt": text}))

    def fitted(
        self,
        client: Client,
        labels: Sequence[Label],
        inputs: Sequence[Input],
        concurrency: int,
        progress: "Progress",
    ) -> Self:
        """Fits the task to these labels too, and writes it. `inputs` show how prompts are made.

        A person is waiting, so the task only reads if it can, unless it already samples.
        """
        require_extra("a fit")
        from shortlist.workflows.fitting.fit import Fitting  # These need the extra.
        from shortlist.workflows.fitting.plan import Plan
        from shortlist.workflows.fitting.pools import Pools, pools_beside

        old, constraint = self.task, self.constraint
        labels = passages_of(labels, constraint) if self.reads_documents else labels
        study = Study(self.options, constraint, old.labels(constraint, labels) if old else labels)
        plan = Plan(study, DEFAULT_FITTED_LABELS, way=old.request.sample_below if old else 0)
        pools = Pools(client, pools_beside(self.task_file))
        made = Fitting(plan, pools, concurrency, progress).run()
        notes = (old.notes if old else Notes()).with_prompts_of(inputs)
        task = Task(made.request, notes.after_fit(plan.study.labels, made.report))
        task.write(self.task_file)
        options = {name: self.options[name] for name in self.options.keys() & {"model"}}
        return replace(self, options=options | {"task": task.request}, task=task, examples=())

    @cached_property
    def _stamp(self) -> str:
        """The part of a stamp that names the task."""
        assert self.task
        stamper = Stamper({}, {"--task": [task_digest(self.task.request)]})
        return stamper.stamp(Item(0)).spelled_parts.split()[-1]
