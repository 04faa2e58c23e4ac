"""`shortlist batch`."""

import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shortlist.cli.connection import ServerOptions, connect, model_option, needs_default_encoder
from shortlist.cli.inputs import Concurrency, InputOptions, task_at
from shortlist.cli.outputs import (
    OutputFormat,
    Overwrite,
    format_by_name,
    require_file_for_workbook,
    require_no_input,
    resumed,
    stamper_of,
    sum_up,
    warn_of_fingerprint,
)
from shortlist.cli.request_options import Options, RequestOptions, flag_of
from shortlist.cli.terminal import printable, progress, warn
from shortlist.errors import SetupError
from shortlist.limits import MAX_CHOICES
from shortlist.server.settings import ModelSettings
from shortlist.workflows.batch import Output, Redo, open_output
from shortlist.workflows.calls import Record, generators_among, in_order, outcome_of
from shortlist.workflows.items import OPTION_KEYS, Input, Item, Reading
from shortlist.workflows.records import JsonLines, Stamper, cuts_of
from shortlist.workflows.tables.rows import BATCH_COLUMNS, column_key, find_name
from shortlist_client import Client, GenerateRequest, build_request

if TYPE_CHECKING:
    from shortlist.workflows.tasks import Task
    from shortlist.workflows.triage import Bar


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
    precision: Annotated[
        float | None,
        typer.Option(help="Mark rows for review, so that this % of the rest are right. Up to 99."),
    ] = None,
    reviewed: Annotated[
        list[Path] | None,
        typer.Option(help="Labels whose answers go in. Other rows are redone if the task is new."),
    ] = None,
    retry_failed: Annotated[
        bool,
        typer.Option("--retry-failed", help="Redo the output's errors. The options may change."),
    ] = False,
    overwrite: Overwrite = False,
    concurrency: Concurrency = 4,
) -> None:
    """Answer each row of a file. Run it again to resume. Exits 3 if every row fails.

    A JSON line is {"id": ..., "prompt": ...}, with any of the options below for that line alone.
    """
    redo = Redo(failed=retry_failed, outdated=bool(reviewed), everything=overwrite)
    input = reading.of(file, task := task_at(request.task), keep or ())
    defaults = request.for_client(input, task) | model_option(server, model)
    asked = build_request("", **defaults)  # A bad flag fails once, not on every line.
    bar = None if precision is None else _bar(task, defaults, precision)
    if bar:
        input = replace(input, keep=[*input.keep, *input.prompt_columns])  # For the reviewer.
    total = input.count()
    require_no_input(output, [file, *request.files, *(reviewed or () if overwrite else ())])
    settled = _settler([reading.among_several(each, task) for each in reviewed or ()], asked)
    opened, kind = Reading(input), output_format or format_by_name(output, overwrite)
    with (
        _open(output, kind, opened, asked, total, is_marked=bool(bar)) as written,
        connect(server, model, with_encoder=needs_default_encoder(asked)) as client,
    ):
        stamper = _stamper(defaults, input, opened, bar, client)
        items = written.resume(map(settled, opened.items()), stamper, redo)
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
                if bar and not item.is_blank:
                    outcome = {"review": bar.review_of(item, outcome)} | outcome
                written.add(item, outcome)
                if not item.is_blank:
                    advance()
        written.finish()
    cuts = written.tally.cuts
    counted = f"{cuts} of the answers {'was' if cuts == 1 else 'were'} cut short or changed"
    sum_up(written, before, counted)
    for line in _about_review(written, output, request.task, bar) if bar or reviewed else ():
        print(printable(line), file=sys.stderr)


def _bar(task: "Task | None", options: Options, precision: float) -> "Bar":
    from shortlist.workflows.triage import KEEP_THE_THRESHOLD, Bar, level_of  # A slow import.

    if task is None:
        raise SetupError("--precision needs a --task, whose labels say which answers to trust")
    if others := sorted(options.keys() - KEEP_THE_THRESHOLD):
        raise SetupError(
            f"--precision is for the task as it is, so it takes no {flag_of(others[0])}"
        )
    if (bar := Bar.of(task.notes.certified, level_of(precision))).threshold is None:
        warn([f"every row is marked for review. {bar.obstacle}"])
    return bar


def _settler(inputs: Sequence[Input], asked: GenerateRequest) -> Callable[[Item], Item]:
    """A function that gives an item the answer that these files of labels have for it."""
    if not inputs:
        return lambda item: item
    from shortlist.workflows.columns import constraint_in  # Slow imports.
    from shortlist.workflows.labels import read_each, read_labels
    from shortlist.workflows.triage import Reviewed

    read = partial(read_labels, constraint=constraint_in(asked), quoted=asked.source or None)
    return Reviewed(read_each(inputs, read)).settled


def _open(
    path: Path,
    kind: str,
    reading: Reading,
    asked: GenerateRequest,
    total: int | None,
    *,
    is_marked: bool,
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
        last_columns=("review", *BATCH_COLUMNS) if is_marked else BATCH_COLUMNS,
    )
    if not sheet.is_for_workbook:
        return open_output(path, sheet)
    require_file_for_workbook(path)
    if (total or 0) >= MAX_ROWS:
        raise SetupError(f"a workbook has a limit of {MAX_ROWS:,} rows; name a .csv file")
    return open_output(path, sheet, WorkbookOutput)


def _stamper(
    defaults: Options, input: Input, opened: Reading, bar: "Bar | None", client: Client
) -> Stamper:
    others = {
        "prompt_template": input.template and input.template.text,
        "prompt_column": column_key(input.prompt_column or ""),
        "id_column": column_key(input.id_column or ""),
        "keep": opened.kept,
        "precision": bar and [bar.level, bar.threshold],
    }
    return stamper_of(defaults, client, **others)


def _about_review(
    written: Output, output: Path, task: Path | None, bar: "Bar | None"
) -> Iterator[str]:
    tally = written.tally
    counts = [f"{tally.reviewed} reviewed"] * bool(tally.reviewed or not bar)
    if bar:
        counts.append(f"{tally.to_review} to review")
    if bar and bar.threshold is not None:
        accepted = tally.records - tally.reviewed - tally.to_review
        counts.append(f"{accepted} accepted at {bar.level:.0%} precision")
    yield f"{', '.join(counts)}."
    if bar and tally.to_review and output.is_file():
        command = shlex.join(["shortlist", "review", str(output), "--task", str(task)])
        yield f"To review them: {command} --precision {100 * bar.level:g}"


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
