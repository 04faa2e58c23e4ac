"""`shortlist batch`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from shortlist.cli.connection import ServerOptions, connect, model_option, needs_default_encoder
from shortlist.cli.outputs import (
    OutputFormat,
    format_by_name,
    require_file_for_workbook,
    resumed,
    stamper_of,
    sum_up,
    warn_of_fingerprint,
)
from shortlist.cli.request_options import Options, RequestOptions
from shortlist.cli.terminal import progress, warn
from shortlist.errors import SetupError
from shortlist.limits import MAX_CHOICES
from shortlist.server.settings import ModelSettings
from shortlist.workflows.batch import Output, open_output
from shortlist.workflows.calls import Record, generators_among, in_order, outcome_of
from shortlist.workflows.items import OPTION_KEYS, Input, Item, PromptTemplate, Reading
from shortlist.workflows.records import JsonLines, Stamper, cuts_of
from shortlist.workflows.tables.rows import column_key, find_name
from shortlist_client import Client, GenerateRequest, build_request

Concurrency = Annotated[int, typer.Option(help="Calls in flight.", min=1, max=256)]


@dataclass(frozen=True)
class InputOptions:
    prompt_column: Annotated[
        str | None, typer.Option(help="The column of prompts, if not prompt.")
    ] = None
    prompt_template: Annotated[
        str | None, typer.Option(help='Build prompts from columns: "Review of {Shop}: {Note}".')
    ] = None
    id_column: Annotated[str | None, typer.Option(help="The column of ids, if not id.")] = None
    encoding: Annotated[str | None, typer.Option(help="If not Unicode: cp1252, say.")] = None
    sheet: Annotated[str | None, typer.Option(help="Which sheet of a workbook to read.")] = None

    def of(self, file: Path, keep: list[str] | None = None) -> Input:
        if self.prompt_column and self.prompt_template is not None:
            raise SetupError("give --prompt-column or --prompt-template, not both")
        template = None if self.prompt_template is None else PromptTemplate(self.prompt_template)
        columns = self.prompt_column, self.id_column, template, keep or ()
        return Input(file, *columns, encoding=self.encoding, sheet=self.sheet)


def batch(
    request: RequestOptions,
    reading: InputOptions,
    server: ServerOptions,
    model: ModelSettings,
    file: Annotated[Path, typer.Argument(help="CSV, TSV, xlsx or JSON Lines. - is a pipe.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .jsonl, .csv, .tsv or .xlsx, or -.")
    ],
    output_format: OutputFormat = None,
    keep: Annotated[
        list[str] | None, typer.Option(help="A column to carry to the output; repeat it.")
    ] = None,
    retry_failed: Annotated[
        bool,
        typer.Option("--retry-failed", help="Redo the output's errors. The options may change."),
    ] = False,
    concurrency: Concurrency = 4,
) -> None:
    """Answer each row of a file. Run it again to resume. Exits 3 if every row fails.

    A JSON line is {"id": ..., "prompt": ...}, with any of the options below for that line alone.
    """
    defaults = request.for_client(input := reading.of(file, keep)) | model_option(server, model)
    asked = build_request("", **defaults)  # A bad flag fails once, not on every line.
    total = input.count()
    if output.is_file() and not input.is_pipe and output.samefile(file):
        raise SetupError(f"{output} is the input; write to another file")
    opened = Reading(input)
    with (
        _open(output, output_format or format_by_name(output), opened, asked, total) as written,
        connect(server, model, with_encoder=needs_default_encoder(asked)) as client,
    ):
        stamper = _stamper(defaults, reading, opened, client)
        items = written.resume(opened.items(), stamper, retry_failed=retry_failed)
        before = resumed(written)
        models = client.server_info().models
        takes_body_model = "model" not in defaults and len(generators_among(models)) > 1
        with progress("Answering", total, before.records) as advance:
            answer = partial(outcome_of, client, defaults, takes_body_model=takes_body_model)
            outcomes = in_order(answer, items, concurrency)
            for item, outcome in _warned(outcomes, written):
                # Lines with options of their own may be meant for other models.
                if len(models) <= 1 or not opened.has_own_options:
                    warn_of_fingerprint(f"line {item.line}", outcome, written)
                written.add(item, outcome)
                if not item.is_blank:
                    advance()
        written.finish()
    cuts = written.tally.cuts
    counted = f"{cuts} of the answers {'was' if cuts == 1 else 'were'} cut short or changed"
    sum_up(written, before, counted)


def _open(
    path: Path, kind: str, reading: Reading, asked: GenerateRequest, total: int | None
) -> AbstractContextManager[Output]:
    if kind == "jsonl":
        return open_output(path, JsonLines())
    from shortlist.workflows.columns import AnswerColumns, constraint_in  # Slow imports.
    from shortlist.workflows.spreadsheet import Spreadsheet, WorkbookOutput
    from shortlist.workflows.tables.workbook import MAX_ROWS

    sheet = Spreadsheet(
        delimiter="\t" if kind == "tsv" else ",",
        shows_ids=reading.shows_ids,
        kept=reading.kept,
        answer=AnswerColumns(constraint_in(asked)),
        places=max(1, min(asked.selection.top, MAX_CHOICES)),  # No call ranks more.
        is_for_workbook=kind == "xlsx",
    )
    if not sheet.is_for_workbook:
        return open_output(path, sheet)
    require_file_for_workbook(path)
    if (total or 0) >= MAX_ROWS:
        raise SetupError(f"a workbook has a limit of {MAX_ROWS:,} rows; name a .csv file")
    return open_output(path, sheet, WorkbookOutput)


def _stamper(defaults: Options, reading: InputOptions, opened: Reading, client: Client) -> Stamper:
    others = {
        "prompt_template": reading.prompt_template,
        "prompt_column": column_key(reading.prompt_column or ""),
        "id_column": column_key(reading.id_column or ""),
        "keep": opened.kept,
    }
    return stamper_of(defaults, client, **others)


def _warned(
    outcomes: Iterator[tuple[Item, Record]], written: Output
) -> Iterator[tuple[Item, Record]]:
    """Passes the outcomes on, and prints each distinct warning once."""
    given: set[str] = set()
    for item, outcome in outcomes:
        general = (text for text in outcome.get("warnings", ()) if text not in cuts_of(outcome))
        warn(new := [text for text in (*_about_kept(item), *general) if text not in given])
        given.update(new)
        if not written.format.shows_cuts:
            warn(f"line {item.line}: {text}" for text in cuts_of(outcome))
        yield item, outcome


def _about_kept(item: Item) -> Iterator[str]:
    """Warns of a kept key that may be meant as data, but has an option's name."""
    for key in item.options:
        if key in OPTION_KEYS - {"prompt"} and find_name(key, item.kept):
            advice = "if it is only data, add --prompt-column prompt and write to another file"
            yield f"the key `{key}` is kept, and also sets that option for its line; {advice}"
