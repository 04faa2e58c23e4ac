"""What `batch` and `extract` share: an output's format, its stamps, and what is said about it."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from shortlist.cli.request_options import Options, flag_of
from shortlist.cli.terminal import NO_ANSWER, printable, warn
from shortlist.errors import SetupError, shorten
from shortlist.workflows.batch import Output, Tally, is_stream
from shortlist.workflows.calls import Record, encoder_of, name_by_digest
from shortlist.workflows.records import Stamper, Stored, holds_json_lines, task_digest
from shortlist_client import CallError, Client

_Kind = Literal["jsonl", "csv", "tsv", "xlsx"]
OutputFormat = Annotated[_Kind | None, typer.Option(help="If the output's name does not show it.")]

Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Start again, and lose all that the output holds.")
]

_OTHER_SPREADSHEETS = ("xls", "xlsm", "xlsb", "ods", "numbers")
_OTHER_MODELS = {"judge_model", "reranker"}
_LONGEST_REASON = 300


def format_by_name(output: Path, overwrite: bool) -> str:
    name = output.suffix.lower().removeprefix(".")
    if not overwrite and holds_json_lines(output):
        if name in ("xlsx", *_OTHER_SPREADSHEETS):
            warn([f"{output} holds JSON Lines, and goes on so; for a workbook, name a new file"])
        return "jsonl"
    if name in _OTHER_SPREADSHEETS:
        raise SetupError(f"cannot write a .{name} file; name a .xlsx or .csv one")
    return name if name in get_args(_Kind) else "jsonl"


def require_no_input(output: Path, inputs: Iterable[Path]) -> None:
    if output.is_file() and any(map(output.samefile, filter(Path.is_file, inputs))):
        raise SetupError(f"{output} is an input too; write to another file")


def require_file_for_workbook(path: Path) -> None:
    if is_stream(path):
        raise SetupError("a workbook needs a file; for a pipe, say --output-format csv")


def stamper_of(options: Options, client: Client, **others: object) -> Stamper:
    """Stamps records with the options and the models, which are identified by their weights."""
    model = options.get("model")
    if task := options.get("task"):
        fitted_on = task.selection.ranker.model_digest
        model = model or name_by_digest(client.server_info().models, fitted_on)
        options = options | {"task": task_digest(task)}

    def weights_of(option: str, name: str | None) -> str:
        try:
            info = client.server_info(model=name)
        except CallError as error:
            if error.field != "model":
                raise
            raise SetupError(flag_of(option) + error.message.removeprefix("model:")) from None
        return info.model_digest or info.model

    given = {name: value for name, value in others.items() if value} | options
    given["model"] = weights_of("model", model)
    given |= {name: weights_of(name, options[name]) for name in options.keys() & _OTHER_MODELS}
    if encoder := encoder_of(client, options):
        given["encoder"] = encoder.model_digest
    if escalate := options.get("escalate"):
        given["escalate"] = escalate | {"model": weights_of("escalate", escalate["model"])}
    by_flag: dict[str, list[object]] = {}
    for name in sorted(given):
        by_flag.setdefault(flag_of(name), []).append(given[name])
    return Stamper(options, by_flag)


def resumed(written: Output) -> Tally:
    """Counts the records that were there already, and warns if they had other options."""
    if changed := " and ".join(sorted(written.changed_flags)):
        warn([f"{written.name} keeps answers that were made before {changed} changed"])
    return replace(written.tally)


def warn_of_fingerprint(place: str, outcome: Record, written: Output) -> None:
    """Call this before the outcome is added."""
    earlier = written.tally.fingerprints
    is_generated = outcome.keys() >= {"value", "fingerprint"}
    if earlier and is_generated and outcome["fingerprint"] not in earlier:
        others = "do not say theirs, so they may be from another model"
        if known := ", ".join(sorted(filter(None, earlier))):
            others = f"{known}: the model or the server has changed"
        warn([f"{place} has the fingerprint {outcome['fingerprint']}, and other answers {others}"])


def sum_up(written: Output, before: Tally, about_cuts: str) -> None:
    """Prints the summary, and exits with NO_ANSWER if every record is a failure."""
    tally = written.tally
    answered = f"{tally.records - tally.errors} answered and {tally.errors} failed"
    hint = " --retry-failed redoes the failures." if before.errors else ""
    resumed = f"; {before.records} {'was' if before.records == 1 else 'were'} there already"
    lines = [f"{written.name}: {answered}{resumed * bool(before.records)}.{hint}"]
    if first := tally.first_error:
        lines.append(f"The first failure is {_quoted(first, first.error)}")
    if first := tally.first_cut:
        lines.append(f"Warning: {about_cuts}. The first is {_quoted(first, first.cut)}")
    for line in lines:
        print(printable(line), file=sys.stderr)
    if 0 < tally.errors == tally.records:
        raise typer.Exit(NO_ANSWER)


def _quoted(stored: Stored, reason: str) -> str:
    return f"{'in' if stored.file else 'on'} {stored.place}: {shorten(reason, _LONGEST_REASON)}"
