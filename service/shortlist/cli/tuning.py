"""`shortlist eval` and `shortlist fit`. Their slow imports wait until one of them runs."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from shortlist.cli.batch import Concurrency, InputOptions
from shortlist.cli.connection import ServerOptions, connect, model_option
from shortlist.cli.request_options import Options, PieceOptions, RequestOptions, flag_of
from shortlist.cli.terminal import printable, progress, warn
from shortlist.errors import SetupError, shorten
from shortlist.limits import DEFAULT_FITTED_LABELS, FEWEST_LABELS
from shortlist.server.settings import ModelSettings
from shortlist.workflows.items import Input

if TYPE_CHECKING:
    from shortlist.workflows.evaluate import Study
    from shortlist.workflows.report import Estimate, Report

_BELOW_THE_MINIMUM = 4

Labels = Annotated[Path, typer.Argument(help="CSV, TSV, xlsx, or JSON Lines with `expected`.")]
Ordered = Annotated[bool, typer.Option("--ordered", help="The order within a list counts.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]

_PIPED_WIDTH = 140


def evaluate(
    request: RequestOptions,
    pieces: PieceOptions,
    reading: InputOptions,
    server: ServerOptions,
    model: ModelSettings,
    labels: Labels,
    whole: AsJson = False,
    plot: Annotated[Path | None, typer.Option(help="Draw the report: .png, .svg or .pdf.")] = None,
    min_f1: Annotated[
        float | None, typer.Option(help="Exit 4 below this F1: 80 and 0.8 are one.", min=0, max=100)
    ] = None,
    ordered: Ordered = False,
    concurrency: Concurrency = 1,
) -> None:
    """Measure a task on labelled items, beside greedy decoding and the best of each pool.

    Labels with a `file` or a `document` in place of a prompt are read as `extract` reads them.
    """
    from shortlist.workflows.evaluate import evaluated
    from shortlist.workflows.extraction.evaluate import document_column, evaluated_documents

    if plot:
        _require("matplotlib", "--plot")
        if plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir():
            raise SetupError("--plot takes a .png, .svg or .pdf file, in a folder that exists")
    source, sizes = reading.of(labels), pieces.for_client()
    if (documents := document_column(source)) is None and sizes:
        raise SetupError(f"{flag_of(min(sizes))} is for labels that have a `file` or a `document`")
    study = _study(request, model_option(server, model), source, ordered, documents)
    run = partial(evaluated_documents, sizes=sizes) if documents else evaluated
    with connect(server, model) as client, progress("Answering", len(study.labels)) as advance:
        report = run(study, client, concurrency, advance)
    _print(report, whole)
    if request.escalate and not whole:
        counts = ", ".join(f"{count} by {name}" for name, count in report.answered_by.items())
        print(printable(f"{'Pieces' if documents else 'Items'} answered: {counts}"))
    if plot:
        from shortlist.workflows.report import draw

        draw(report, plot)
    f1 = report.methods[report.method].f1
    if min_f1 is not None and not f1 >= (least := min_f1 / 100 if min_f1 > 1 else min_f1):
        print(f"F1 is {100 * f1:.2f}, below the minimum of {100 * least:g}", file=sys.stderr)
        raise typer.Exit(_BELOW_THE_MINIMUM)


def fit(
    request: RequestOptions,
    reading: InputOptions,
    server: ServerOptions,
    model: ModelSettings,
    labels: Labels,
    output: Annotated[Path, typer.Option("--output", "-o", help="The task file to write.")],
    whole: AsJson = False,
    limit: Annotated[
        int,
        typer.Option(
            help="Generate for only this many labels. All are examples.", min=FEWEST_LABELS
        ),
    ] = DEFAULT_FITTED_LABELS,
    ordered: Ordered = False,
    concurrency: Concurrency = 1,
) -> None:
    """Learn a task from labelled items, for --task. Run it again to resume.

    Its pools are kept beside the task file, in one that ends in .pools.
    """
    _require("scipy", "fit")
    from shortlist.workflows.fit import Fitting, Pools

    fitting = Fitting(
        _study(request, model_option(server, model), reading.of(labels), ordered), limit
    )
    if output.is_dir() or not output.parent.is_dir():
        raise SetupError("--output takes a file, in a folder that exists")
    if output.exists() and any(map(output.samefile, filter(Path.exists, [labels, *request.files]))):
        raise SetupError(f"{output} is an input too; write the task to another file")
    kept = output.with_name(f"{output.name}.pools")
    with connect(server, model) as client, progress("Answering", len(fitting.labels)) as advance:
        fitted = fitting.run(Pools(client, kept, fitting.study.options), concurrency, advance)
    fitted.write(output)
    _print(report := fitted.report, whole, "cross-validated")
    plain = next(iter(report.methods))
    verdict = f"beats {plain}"
    if report.method == plain:
        verdict = f"does not beat {plain}, so it only adds probabilities to that ranking"
    summary = f"The ranker {verdict}. Wrote {output}; {kept} speeds up a refit."
    print(printable(summary), file=sys.stderr)


def _study(
    request: RequestOptions,
    model: Options,
    source: Input,
    ordered: bool,
    documents: str | None = None,
) -> "Study":
    """`documents` is the column that has them, if the labels are for documents."""
    from shortlist.workflows.columns import constraint_of
    from shortlist.workflows.evaluate import Study
    from shortlist.workflows.extraction.evaluate import read_labelled_documents
    from shortlist.workflows.labels import read_labels

    constraint = constraint_of(options := request.for_client(source) | model)
    if constraint and constraint.kind == "tools":
        raise SetupError("`eval` and `fit` cannot score calls to tools")
    if documents:
        labels = read_labelled_documents(source, documents, constraint)
    else:
        labels = read_labels(source, constraint, options.get("source"))
    return Study(options, constraint, labels, ordered)


def _require(module: str, needed_by: str) -> None:
    if find_spec(module) is None:
        raise SetupError(f"{needed_by} needs {module}: install Shortlist with its extra, [tuning]")


def _print(report: "Report", whole: bool, how: str = "labelled") -> None:
    warn(report.warnings)
    if whole:
        print(json.dumps(asdict(report), indent=2))
        return
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    console.print(
        f"{report.items} {how} items, at {report.seconds_an_item:.2f} s an item. "
        "Percent, with 95% intervals.\n"
    )
    for table in (_methods(report), _fields(report), _acceptance(report), _mistakes(report)):
        if table.row_count:
            console.print(table)
    for name, own in report.calibration.items():
        auroc = "" if own.auroc is None else f"AUROC {own.auroc:.3f}, "
        console.print(f"Probabilities of {name}: {auroc}calibration error {own.expected_error:.3f}")


def _methods(report: "Report") -> Table:
    qualities = report.methods.values()
    rows = [["exact match", *(_shown(quality.exact_match) for quality in qualities)]]
    for name in ("precision", "recall", "F1"):
        rows.append([name, *(_shown(getattr(each.overall, name.lower())) for each in qualities)])
    return _table("", ["", *report.methods], rows)


def _fields(report: "Report") -> Table:
    others = {name: each.fields for name, each in report.methods.items() if name != report.method}

    def rows() -> Iterator[list[str]]:
        for name, own in report.methods[report.method].fields.items():
            rivals = (theirs[name].f1 if name in theirs else None for theirs in others.values())
            scores = map(_shown, (own.precision, own.recall, own.f1))
            brief = (f"{100 * f1.value:.0f}" if f1 else "" for f1 in rivals)
            if name:
                yield [shorten(name, 40), str(own.expected), *scores, *brief]

    headings = ["", "labels", "precision", "recall", "F1", *(f"{name} F1" for name in others)]
    return _table(f"By field, under {report.method}", headings, rows())


def _acceptance(report: "Report") -> Table:
    rows = (
        [
            f"{level.right:.0%}",
            f"{level.accepted} of {report.items}",
            "" if level.threshold is None else str(level.threshold),
        ]
        for level in report.acceptance
        if report.acceptance_curve
    )
    return _table("Without review", ["right", "accepted", "confidence from"], rows)


def _mistakes(report: "Report") -> Table:
    rows = (
        [
            shorten(f"{each.field} {each.kind}".strip(), 60),
            *map(str, (each.count, each.line)),
            *(shorten(json.dumps(v, ensure_ascii=False), 40) for v in (each.given, each.expected)),
        ]
        for each in report.mistakes
    )
    return _table("Commonest mistakes", ["", "times", "first line", "given", "expected"], rows)


def _table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(
        *columns, box=box.SIMPLE_HEAD, title=title, title_justify="left", padding=(0, 1, 0, 0)
    )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def _shown(estimate: "Estimate | None") -> str:
    if estimate is None:
        return ""
    return f"{100 * estimate.value:.1f} ({100 * estimate.low:.0f}-{100 * estimate.high:.0f})"
