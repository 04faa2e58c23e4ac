"""`shortlist eval` and `shortlist fit`. Their slow imports wait until one of them runs."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shortlist.cli.connection import ServerOptions, connect, model_option, needs_default_encoder
from shortlist.cli.inputs import Concurrency, InputOptions, task_at
from shortlist.cli.outputs import require_no_input
from shortlist.cli.request_options import Options, PieceOptions, RequestOptions, flag_of
from shortlist.cli.terminal import printable, progress, warn
from shortlist.errors import SetupError, shorten
from shortlist.limits import DEFAULT_FITTED_LABELS, FEWEST_LABELS
from shortlist.server.settings import DEFAULT_ENCODER, ModelSettings
from shortlist.workflows.calls import embedders_among
from shortlist.workflows.fitting import require_extra
from shortlist.workflows.items import PLAIN_KEYS, Input
from shortlist_client import build_request
from shortlist_client._errors import is_about_ranker

if TYPE_CHECKING:
    from shortlist.workflows.evaluate import Study
    from shortlist.workflows.fitting.fit import Fitted
    from shortlist.workflows.tasks import Task

_BELOW_THE_MINIMUM = 4

_LABELS = "Files of labels: CSV, TSV, xlsx, or JSON Lines with `expected`."
ExpectedColumn = Annotated[
    str | None, typer.Option(help="The column of right answers, if not expected.")
]
Ordered = Annotated[bool, typer.Option("--ordered", help="The order within a list counts.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def evaluate(
    request: RequestOptions,
    pieces: PieceOptions,
    reading: InputOptions,
    server: ServerOptions,
    model: ModelSettings,
    labels: Annotated[list[Path], typer.Argument(help=_LABELS)],
    expected_column: ExpectedColumn = None,
    against: Annotated[
        Path | None, typer.Option(help="A second task to compare with, on the same items.")
    ] = None,
    certify: Annotated[
        bool, typer.Option("--certify", help="Keep the thresholds that are found in the --task.")
    ] = False,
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
    from shortlist.cli.reports import about_rival, about_thresholds, print_report
    from shortlist.workflows.evaluate import evaluated, to_measure
    from shortlist.workflows.extraction.evaluate import evaluated_documents
    from shortlist.workflows.tasks import Certified

    if plot:
        require_extra("--plot", "matplotlib")
        if plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir():
            raise SetupError("--plot takes a .png, .svg or .pdf file, in a folder that exists")
    sources = reading.of_labels(labels, task := task_at(request.task), expected_column)
    sizes, documents = pieces.for_client(), _are_documents(sources)
    if sizes and not documents:
        raise SetupError(f"{flag_of(min(sizes))} is for labels that have a `file` or a `document`")
    study = _study(request, task, model_option(server, model), sources, ordered)
    measured, cautions = to_measure(study.labels)
    study = replace(study, labels=measured)
    rival = _rival(study, against) if against else None
    if certify:
        _require_certifiable(study, is_of_documents=documents)
    run = partial(evaluated_documents, sizes=sizes) if documents else evaluated
    asked = (build_request("", **each.options) for each in (study, rival) if each)
    with (
        connect(server, model, with_encoder=any(map(needs_default_encoder, asked))) as client,
        progress("Answering", len(study.labels)) as advance,
    ):
        report = run(study, rival, client, concurrency, advance)
    print_report(report := replace(report, warnings=[*cautions, *report.warnings]), whole)
    if against and report.comparison and not whole:
        print(printable(about_rival(report.comparison, against)))
    if certify and task and request.task:
        if any(map(is_about_ranker, report.warnings)):
            raise SetupError("nothing is certified, since the task did not run as it was fitted")
        notes = replace(task.notes, certified=Certified.of(report, by="eval"))
        replace(task, notes=notes).write(request.task)
        print(printable(f"{request.task} now has {about_thresholds(report)}."), file=sys.stderr)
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
    output: Annotated[Path, typer.Option("--output", "-o", help="The task file to write.")],
    labels: Annotated[
        list[Path] | None, typer.Argument(help=f"{_LABELS} A --task adds its own examples.")
    ] = None,
    expected_column: ExpectedColumn = None,
    whole: AsJson = False,
    limit: Annotated[
        int,
        typer.Option(
            help="Sample for only this many labels. It learns from all.", min=FEWEST_LABELS
        ),
    ] = DEFAULT_FITTED_LABELS,
    ordered: Ordered = False,
    concurrency: Concurrency = 1,
) -> None:
    """Learn a task from labelled items, for --task. Run it again to resume.

    Its pools are kept beside the task file, in one that ends in .pools.
    """
    require_extra("fit")
    from shortlist.cli.reports import about_thresholds, print_report
    from shortlist.workflows.extraction.labels import passages_of
    from shortlist.workflows.fitting.fit import Fitting
    from shortlist.workflows.fitting.plan import Plan
    from shortlist.workflows.fitting.pools import Pools, pools_beside
    from shortlist.workflows.tasks import Notes, Task

    if not (labels or request.task):
        raise SetupError("give a file of labels, or a --task whose examples are to be fitted again")
    sources = reading.of_labels(labels or (), earlier := task_at(request.task), expected_column)
    study = _study(request, earlier, model_option(server, model), sources, ordered)
    new = passages_of(study.labels, study.constraint) if _are_documents(sources) else study.labels
    plan = Plan(
        replace(study, labels=earlier.labels(study.constraint, new) if earlier else new), limit
    )
    if output.is_dir() or not output.parent.is_dir():
        raise SetupError("--output takes a file, in a folder that exists")
    require_no_input(output, [*(labels or ()), *(e for e in request.files if e != request.task)])
    kept = pools_beside(output)
    with_encoder = plan.wants_encoder or bool(earlier and needs_default_encoder(earlier.request))
    with connect(server, model, with_encoder=with_encoder) as client:
        has_encoder = embedders_among(client.server_info().models)
        if server.server and plan.wants_encoder and not has_encoder:
            warn([f"the server has no embedding model; --model {DEFAULT_ENCODER} there would help"])
        fitted = Fitting(plan, Pools(client, kept), concurrency, progress).run()
    notes = replace(earlier.notes, made_in_review=False) if earlier else Notes()
    notes = notes.with_prompts_of(sources).after_fit(plan.study.labels, fitted.report)
    Task(fitted.request, notes).write(output)
    print_report(fitted.report, whole, "cross-validated")
    wrote = f"Wrote {output}, with {about_thresholds(fitted.report)}"
    summary = f"{_verdict(fitted)} {wrote}" + f"; {kept} speeds up a refit" * kept.exists() + "."
    print(printable(summary), file=sys.stderr)


def _verdict(fitted: "Fitted") -> str:
    """What the task does, and what it needs besides the model."""
    report, ranker = fitted.report, fitted.request.selection.ranker
    plain = next(iter(report.methods))
    if report.ways:
        way = next(each for each in report.ways if each.sample_below == fitted.request.sample_below)
        verdict = f"The task answers by {way.name}."
        if fitted.unread:
            verdict += f" The model fills in {shorten(', '.join(fitted.unread), 200)}."
    elif report.method == plain:
        verdict = f"The ranker does not beat {plain}, so it only adds probabilities to that."
    else:
        verdict = f"The ranker beats {plain}."
    if ranker.encoder:
        known = DEFAULT_ENCODER if needs_default_encoder(fitted.request) else ranker.encoder
        verdict += f" A server for it needs a second --model, {known}."
    return verdict


def _are_documents(sources: Sequence[Input]) -> bool:
    from shortlist.workflows.extraction.labels import document_column

    kinds = {bool(document_column(each)): each.name for each in sources}
    if len(kinds) > 1:
        raise SetupError(
            f"{kinds[True]} has documents, and {kinds[False]} has prompts; give one kind"
        )
    return True in kinds


def _study(
    request: RequestOptions,
    task: "Task | None",
    model: Options,
    sources: Sequence[Input],
    ordered: bool,
) -> "Study":
    from shortlist.workflows.columns import constraint_of
    from shortlist.workflows.evaluate import Study
    from shortlist.workflows.extraction.labels import document_column, read_labelled_documents
    from shortlist.workflows.labels import Label, read_each, read_labels

    options = request.for_client(next(iter(sources), None), task) | model
    if (constraint := constraint_of(options)) and constraint.kind == "tools":
        raise SetupError("`eval` and `fit` cannot score calls to tools")

    def read(source: Input) -> list[Label]:
        if column := document_column(source):
            return read_labelled_documents(source, column, constraint)
        return read_labels(source, constraint, options.get("source"))

    return Study(options, constraint, read_each(sources, read), ordered)


def _rival(study: "Study", task: Path) -> "Study":
    """The second task runs as its file has it. The flags are for the first."""
    from shortlist.constraints.form import form_of
    from shortlist.workflows.columns import constraint_of

    options = {"task": build_request([], task=task)}
    if form_of(constraint := constraint_of(options)).paths != form_of(study.constraint).paths:
        raise SetupError(f"{task} has other fields, so its answers cannot be compared with these")
    return replace(study, options=options, constraint=constraint)


def _require_certifiable(study: "Study", *, is_of_documents: bool) -> None:
    """A bound is for the task as it is, and needs items that are new to it and to each other."""
    from shortlist.workflows.certify import LEVELS, fewest_answers
    from shortlist.workflows.evaluate import distinct, to_leave_out

    if not (task := study.options.get("task")):
        raise SetupError("--certify needs a --task, to keep the thresholds in")
    if others := sorted(study.options.keys() - {"task", "model"}):
        raise SetupError(f"--certify is for the task as it is, so it takes no {flag_of(others[0])}")
    if is_of_documents:
        raise SetupError("--certify is for a task's own answers, and not for whole documents")
    seen = to_leave_out(study.labels, (example.input for example in task.examples))
    different = set(map(id, distinct(study.labels)))
    for label in study.labels:
        if label.item.options.keys() - PLAIN_KEYS:
            problem = "has options of its own"
        elif label.is_doubtful:
            problem = "was labelled because it was in doubt"
        elif label.message in seen:
            problem = "is one of the task's examples"
        elif id(label) not in different:
            problem = "repeats an earlier item"
        else:
            continue
        raise SetupError(f"--certify cannot use {label.place}, which {problem}")
    if len(study.labels) < (fewest := fewest_answers(min(LEVELS))):
        raise SetupError(f"--certify needs at least {fewest} items, and has {len(study.labels)}")
