"""The options that say how to read a table of items or of labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shortlist.errors import SetupError
from shortlist.workflows.items import Input, PromptTemplate

if TYPE_CHECKING:
    from shortlist.workflows.tasks import Task

Concurrency = Annotated[int, typer.Option(help="Calls in flight.", min=1, max=256)]


@dataclass(frozen=True)
class InputOptions:
    prompt_column: Annotated[
        str | None,
        typer.Option(help="The column of prompts.", show_default="the task's, or prompt"),
    ] = None
    prompt_template: Annotated[
        str | None, typer.Option(help='Build prompts from columns: "Review of {Shop}: {Note}".')
    ] = None
    id_column: Annotated[str | None, typer.Option(help="The column of ids, if not id.")] = None
    encoding: Annotated[str | None, typer.Option(help="If not Unicode: cp1252, say.")] = None
    sheet: Annotated[str | None, typer.Option(help="Which sheet of a workbook to read.")] = None

    @property
    def names_prompts(self) -> bool:
        return bool(self.prompt_column) or self.prompt_template is not None

    def of(self, file: Path, task: "Task | None" = None, keep: Sequence[str] = ()) -> Input:
        """If no flag says how to make the prompts, they are made as they were for the task."""
        if self.prompt_column and self.prompt_template is not None:
            raise SetupError("give --prompt-column or --prompt-template, not both")
        told = task.notes if task and not self.names_prompts else self
        template = None if told.prompt_template is None else PromptTemplate(told.prompt_template)
        columns = told.prompt_column, self.id_column, template, keep
        input = Input(file, *columns, encoding=self.encoding, sheet=self.sheet)
        return input if told is self else input.or_with_whole_prompts()

    def among_several(self, file: Path, task: "Task | None") -> Input:
        """A file that the flags may not be meant for, such as the labels from `review`."""
        sheet = self.sheet if file.suffix.lower() == ".xlsx" else None
        encoding = None if Input(file).is_named_as_json else self.encoding
        own = replace(self, id_column=None, sheet=sheet, encoding=encoding)
        return own.of(file, task).or_with_whole_prompts()

    def of_labels(
        self, files: Sequence[Path], task: "Task | None", expected: str | None
    ) -> list[Input]:
        """A column that a flag names is for the files that have it, and some file must."""
        if len(files) <= 1:
            inputs = [self.of(file, task) for file in files]
        else:
            inputs = [self.among_several(file, task) for file in files]
            if self.names_prompts and not any(e.prompt_column or e.template for e in inputs):
                inputs[0] = self.of(files[0])  # Reading it will name the missing column.
        if not expected:
            return inputs
        have_it = [each.is_pipe or each.has_columns([expected]) for each in inputs]
        if inputs and not any(have_it):
            names = " or ".join(each.name for each in inputs)
            raise SetupError(f"there is no column {expected!r} in {names}, for --expected-column")
        pairs = zip(inputs, have_it, strict=True)
        return [replace(each, expected_column=expected if has else None) for each, has in pairs]


def task_at(path: Path | None) -> "Task | None":
    if path is None:
        return None
    from shortlist.workflows.tasks import Task  # A slow import.

    return Task.read(path)
