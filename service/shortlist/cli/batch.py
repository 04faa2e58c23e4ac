"""`shortlist batch`."""

import hashlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from shortlist.batch.formats import Format, JsonLines, holds_json_lines
from shortlist.batch.prompt_template import PromptTemplate
from shortlist.batch.read import Input, Item, Reading
from shortlist.batch.run import Record, in_order, outcome_of
from shortlist.batch.write import Output, open_output
from shortlist.cli.connection import ServerOptions, connect
from shortlist.cli.request_options import Options, RequestOptions
from shortlist.cli.terminal import printable, progress, warn
from shortlist.errors import SetupError
from shortlist.server.settings import ModelSettings
from shortlist_client import build_request

Concurrency = Annotated[int, typer.Option(help="Calls in flight.", min=1, max=256)]


class OutputFormat(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"
    TSV = "tsv"


@dataclass(frozen=True)
class InputOptions:
    prompt_column: Annotated[str | None, typer.Option(help="Read CSV, with prompts here.")] = None
    prompt_template: Annotated[
        str | None, typer.Option(help='Build prompts from columns: "Review of {Shop}: {Note}".')
    ] = None
    id_column: Annotated[str | None, typer.Option(help="The CSV column of ids, if not id.")] = None
    encoding: Annotated[str | None, typer.Option(help="If not Unicode: cp1252, say.")] = None

    def of(self, file: Path, keep: list[str] | None = None) -> Input:
        if self.prompt_column and self.prompt_template is not None:
            raise SetupError("give --prompt-column or --prompt-template, not both")
        template = None if self.prompt_template is None else PromptTemplate(self.prompt_template)
        return Input(file, self.prompt_column, self.id_column, self.encoding, template, keep or ())


def batch(
    request: RequestOptions,
    reading: InputOptions,
    server: ServerOptions,
    model: ModelSettings,
    file: Annotated[Path, typer.Argument(help="JSON Lines, or CSV with a header. - is a pipe.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .jsonl, .csv or .tsv, or -.")],
    output_format: Annotated[
        OutputFormat | None, typer.Option(help="If the output's name does not show it.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(help="A column to carry to the output; repeat it.")
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Redo the output's errors, in their places.")
    ] = False,
    concurrency: Concurrency = 4,
) -> None:
    """Answer each line of a file. Run it again to resume.

    A line is {"id": ..., "prompt": ...}, with any of the options below for that line alone.
    """
    defaults = request.for_client(source := reading.of(file, keep))
    build_request("", **defaults)  # A bad flag is one error, not one a line.
    total = source.count()
    if output.is_file() and not source.is_pipe and output.samefile(file):
        raise SetupError(f"{output} is the input; write to another file")
    opened = source.open()
    by_name = OutputFormat.JSONL if holds_json_lines(output) else output.suffix.lower()[1:]
    format = _format(output_format or by_name, opened, defaults)
    with open_output(output, format, _stamp(defaults)) as written:
        items = written.resume(opened.items, retry_failed=retry_failed)
        resumed, failed_before = written.records, written.errors
        if first := next(items, None):
            with connect(server, model) as client, progress("Answering", total, resumed) as advance:
                work = partial(outcome_of, client, defaults)
                outcomes = in_order(work, chain([first], items), concurrency)
                for item, outcome in _warned(outcomes, written):
                    written.add(item, outcome)
                    advance()
        written.finish()
    answered = f"{written.records - written.errors} answered and {written.errors} failed"
    hint = " --retry-failed redoes the failures." if failed_before else ""
    summary = f"{written.name}: {answered}; {resumed} were there already.{hint}"
    print(printable(summary), file=sys.stderr)


def _format(name: str, reading: Reading, defaults: Options) -> Format:
    if name in ("xlsx", "xls", "ods", "numbers"):
        warn([f"the .{name} file will hold JSON Lines; for a spreadsheet, name a .csv file"])
    if name not in (OutputFormat.CSV, OutputFormat.TSV):
        return JsonLines()
    from shortlist.batch.columns import constraint_of, fields_of  # Slow imports.
    from shortlist.batch.spreadsheet import Spreadsheet

    delimiter, fields = "," if name == "csv" else "\t", fields_of(constraint_of(defaults))
    return Spreadsheet(delimiter, reading, fields, build_request("", **defaults))


def _stamp(defaults: Options) -> Options:
    if "task" not in defaults:
        return defaults
    task = defaults["task"].SerializeToString(deterministic=True)
    return defaults | {"task": hashlib.sha256(task).hexdigest()}


def _warned(
    outcomes: Iterator[tuple[Item, Record]], written: Output
) -> Iterator[tuple[Item, Record]]:
    """Passes them on, and gives each different warning once."""
    given: set[str] = set()
    for item, outcome in outcomes:
        warn(new := [text for text in outcome.get("warnings", ()) if text not in given])
        given.update(new)
        earlier = written.fingerprints
        if earlier and "error" not in outcome and outcome["fingerprint"] not in earlier:
            others = "do not say theirs, so they may be from another model"
            if known := ", ".join(sorted(filter(None, earlier))):
                others = f"{known}: the model or the server has changed"
            own = f"line {item.line} has the fingerprint {outcome['fingerprint']}"
            warn([f"{own}, and other answers {others}"])
        yield item, outcome
