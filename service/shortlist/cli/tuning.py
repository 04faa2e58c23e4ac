"""`shortlist eval` and `shortlist fit`. What they need is slow to import, so they do that late."""

import json
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shortlist.cli.batch import Concurrency, InputOptions
from shortlist.cli.connection import ServerOptions, connect
from shortlist.cli.request_options import RequestOptions
from shortlist.cli.terminal import printable, progress, warn
from shortlist.errors import SetupError
from shortlist.limits import DEFAULT_FITTED_LABELS, FEWEST_LABELS
from shortlist.server.settings import ModelSettings
from shortlist.workflows.batch.read import Input

if TYPE_CHECKING:
    from shortlist.workflows.tuning.report import Report
    from shortlist.workflows.tuning.study import Study

_BELOW_THE_MINIMUM = 4

Labels = Annotated[Path, typer.Argument(help="CSV, TSV, xlsx, or JSON Lines with `expected`.")]
Ordered = Annotated[bool, typer.Option("--ordered", help="The order within a list counts.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def evaluate(
    request: RequestOptions,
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
    """Measure a task on labelled items, beside greedy decoding and the best of each pool."""
    from shortlist.workflows.tuning.evaluate import evaluated

    if plot:
        _require("matplotlib", "--plot")
        if plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir():
            raise SetupError("--plot takes a .png, .svg or .pdf file, in a folder that exists")
    study = _study(request, reading.of(labels), ordered)
    with connect(server, model) as client, progress("Answering", len(study.labels)) as advance:
        report = evaluated(study, client, concurrency, advance)
    _print(report, whole)
    if plot:
        from shortlist.workflows.tuning.plot import draw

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
    from shortlist.workflows.tuning.fit import Fitting
    from shortlist.workflows.tuning.pools import Pools

    fitting = Fitting(_study(request, reading.of(labels), ordered), limit)
    if output.is_dir() or not output.parent.is_dir():
        raise SetupError("--output takes a file, in a folder that exists")
    if output.exists() and any(map(output.samefile, filter(Path.exists, [labels, *request.files]))):
        raise SetupError(f"{output} is an input too; write the task to another file")
    kept = output.with_name(f"{output.name}.pools")
    with connect(server, model) as client, progress("Answering", len(fitting.labels)) as advance:
        fitted = fitting.run(Pools(client, kept), concurrency, advance)
    fitted.write(output)
    _print(report := fitted.report, whole, "cross-validated")
    plain = next(iter(report.methods))
    verdict = f"beats {plain}"
    if report.method == plain:
        verdict = f"does not beat {plain}, so it only adds probabilities to that ranking"
    summary = f"The ranker {verdict}. Wrote {output}; {kept} speeds up a refit."
    print(printable(summary), file=sys.stderr)


def _study(request: RequestOptions, source: Input, ordered: bool) -> "Study":
    from shortlist.workflows.batch.columns import constraint_of
    from shortlist.workflows.tuning.labels import read_labels
    from shortlist.workflows.tuning.study import Study

    constraint = constraint_of(options := request.for_client(source))
    if constraint and constraint.kind == "tools":
        raise SetupError("`eval` and `fit` cannot score calls to tools")
    labels = read_labels(source, constraint, options.get("source"))
    return Study(options, constraint, labels, ordered)


def _print(report: "Report", whole: bool, how: str = "labelled") -> None:
    from shortlist.cli.report import print_report

    warn(report.warnings)
    if whole:
        print(json.dumps(asdict(report), indent=2))
    else:
        print_report(report, how)


def _require(module: str, needed_by: str) -> None:
    if find_spec(module) is None:
        raise SetupError(f"{needed_by} needs {module}: install Shortlist with its extra, [tuning]")
