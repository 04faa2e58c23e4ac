"""The task file. Clients read only its request, and the commands use the rest too."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from google.protobuf.json_format import MessageToDict
from pydantic import TypeAdapter, ValidationError

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.examples import ExampleReader
from shortlist.errors import BadLabels, InvalidRequest, SetupError, naming_file
from shortlist.text_files import replacing
from shortlist.workflows.certify import CONFIDENCE, Acceptance
from shortlist.workflows.evaluate import checksum
from shortlist.workflows.items import Input, Item
from shortlist.workflows.labels import THE_TASK, Label, prompt_key
from shortlist.workflows.records import task_digest
from shortlist.workflows.report import Report
from shortlist_client._task import TASK_VERSION, parsed_task
from shortlist_client.v1 import shortlist_pb2 as pb


@dataclass(frozen=True)
class Certified:
    """What the last report found of the task."""

    by: str
    """The command that made the report."""
    items: int
    confidence: float
    thresholds: list[Acceptance]
    f1: float | None = None
    exact_match: float | None = None

    @classmethod
    def of(cls, report: Report, *, by: str) -> Self:
        quality, items = report.methods[report.method], report.acceptance_items
        shares = (quality.f1, quality.exact_match.value) if items == report.items else ()
        return cls(by, items, CONFIDENCE, report.acceptance, *shares)


@dataclass(frozen=True)
class Notes:
    """All that the file has beside its request."""

    certified: Certified | None = None
    prompt_column: str | None = None
    prompt_template: str | None = None
    doubtful: list[int] = field(default_factory=list)
    """The checksum of each example's input, if it was labelled because its answer was in doubt."""
    made_in_review: bool = False
    """Whether the review page made the task from nothing, and so may replace it unasked."""

    def with_prompts_of(self, inputs: Sequence[Input]) -> Self:
        """Remembers how these inputs' prompts are made, unless they all have them whole."""
        if not (input := next((e for e in inputs if e.prompt_column or e.template), None)):
            return self
        template = input.template.text if input.template else None
        return replace(self, prompt_column=input.prompt_column, prompt_template=template)

    def after_fit(self, labels: Sequence[Label], report: Report) -> Self:
        doubtful = sorted(checksum(label.message) for label in labels if label.is_doubtful)
        return replace(self, certified=Certified.of(report, by="fit"), doubtful=doubtful)


@dataclass(frozen=True)
class Task:
    request: pb.GenerateRequest
    notes: Notes

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with naming_file("read", path):
                document, request = parsed_task(path.read_bytes())
            notes = TypeAdapter(Notes).validate_python(document)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            raise SetupError(f"{path} is damaged at `{place}`: {fault['msg']}") from None
        except ValueError as error:
            raise SetupError(f"{path} {error}") from None
        return cls(request, notes)

    @cached_property
    def digest(self) -> str:
        return task_digest(self.request)

    def write(self, path: Path) -> None:
        """A task with no reader keeps version 1, which older clients can read."""
        document = {
            "version": TASK_VERSION if self.request.selection.ranker.HasField("reader") else 1,
            "request": MessageToDict(self.request, preserving_proto_field_name=True),
            **{name: note for name, note in asdict(self.notes).items() if note},
        }
        text = json.dumps(document, indent=1, ensure_ascii=False, sort_keys=True)
        with naming_file("write", path), replacing(path, Path(f"{path}.partial")) as partial:
            partial.write_text(f"{text}\n", encoding="utf-8")

    def labels(self, constraint: Constraint | None, newer: Sequence[Label]) -> list[Label]:
        """Its examples, and then the newer labels. A bad example must be among those replaced."""
        reader, doubtful = ExampleReader(constraint), set(self.notes.doubtful)
        labelled_anew, labels, faults = {prompt_key(label.message) for label in newer}, [], []
        for number, example in enumerate(self.request.examples, 1):
            try:
                read = reader.read(example.input, example.output)
            except InvalidRequest as error:
                if prompt_key(example.input) not in labelled_anew:
                    problem = f"breaks the format: {error.problem}"
                    faults.append(f"example {number} of {THE_TASK} {problem}")
                continue
            item = Item(number, options={"prompt": read.input})
            labels.append(Label(item, read.input, read, checksum(read.input) in doubtful, THE_TASK))
        if faults:
            raise BadLabels(faults)
        return [*labels, *newer]
