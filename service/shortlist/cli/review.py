"""`shortlist review`. Its slow imports wait until it runs."""

import asyncio
import os
import sys
import threading
import webbrowser
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated

import typer

from shortlist.cli.connection import ServerOptions, connect, model_option
from shortlist.cli.inputs import Concurrency, InputOptions, task_at
from shortlist.cli.outputs import require_no_input
from shortlist.cli.request_options import RequestOptions, flag_of
from shortlist.cli.terminal import printable, progress
from shortlist.errors import SetupError
from shortlist.server.settings import ModelSettings
from shortlist.workflows.items import Input
from shortlist.workflows.records import holds_json_lines

if TYPE_CHECKING:
    from shortlist.constraints.constraint import Constraint
    from shortlist.workflows.review.web import Addresses

_REFUSED = {
    "raw": "a label is a message of a chat",
    "source": "each row's own text is its source",
    "examples": "give those as --labels",
    "tools": "calls to tools cannot be labelled",
}


def review(
    request: RequestOptions,
    reading: InputOptions,
    server: ServerOptions,
    model: ModelSettings,
    file: Annotated[
        Path, typer.Argument(help="The output of `batch` or `extract`, or a table of inputs.")
    ],
    labels: Annotated[
        Path | None,
        typer.Option(help="Where the decisions go.", show_default="FILE with .labels.jsonl"),
    ] = None,
    input: Annotated[
        Path | None, typer.Option(help="The batch's input, if its output lacks the prompts.")
    ] = None,
    precision: Annotated[
        float, typer.Option(help="The % of unreviewed rows that must be right. Up to 99.")
    ] = 95,
    port: Annotated[
        int, typer.Option(help="On 127.0.0.1.", min=0, max=65535, show_default="any")
    ] = 0,
    concurrency: Concurrency = 1,
) -> None:
    """Open a page on which to check and correct answers, the most doubtful first.

    "Fit again" there writes the --task, which by default is FILE with .task.json.
    """
    from shortlist.workflows.columns import constraint_of
    from shortlist.workflows.extraction.labels import FILE
    from shortlist.workflows.review import web
    from shortlist.workflows.review.adviser import Adviser
    from shortlist.workflows.review.decisions import Decisions
    from shortlist.workflows.review.queue import Queue
    from shortlist.workflows.review.rows import Rows
    from shortlist.workflows.review.session import Session
    from shortlist.workflows.triage import level_of

    if not file.is_file():
        advice = "for documents, give what `shortlist extract` made of them"
        raise SetupError(f"{file} is not a file" + f"; {advice}" * file.is_dir())
    task_file = request.task or file.with_suffix(".task.json")
    labels = labels or file.with_suffix(".labels.jsonl")
    _require_places(
        labels, task_file, [file, *filter(None, [input]), *replace(request, task=None).files]
    )
    task = task_at(task_file if task_file.exists() else None)
    level = level_of(precision)
    options = replace(request, task=task_file if task else None).for_client(None, task)
    if name := next((name for name in _REFUSED if name in options), None):
        raise SetupError(f"review takes no {flag_of(name)}: {_REFUSED[name]}")
    if (constraint := constraint_of(options)) is None:
        lacking = f"{request.task} does not exist yet, so " if request.task and not task else ""
        raise SetupError(
            f"{lacking}say what an answer looks like, with --task, --schema or --choice"
        )
    asked = reading.of(input or file, task)
    rows = (
        Rows(reading.among_several(file, task), asked, constraint)
        if input
        else Rows(asked, None, constraint)
    )
    decisions = Decisions(
        Input(labels, encoding=reading.encoding if rows.documents == FILE else None),
        rows,
        constraint,
    )
    options |= model_option(server, model)
    with decisions.locked(), web.listening(port) as listener, TemporaryFile() as spool:
        with progress("Reading", None):
            queue = Queue(rows, task, spool)
        with connect(server, model, with_encoder=_has_choices(constraint)) as client:
            adviser = Adviser(
                client, options, constraint, task, task_file, rows, level, concurrency
            )
            session = Session(
                rows, queue, decisions, adviser, _shared_flags(reading, server, model)
            )
            with session.running(), suppress(KeyboardInterrupt):
                asyncio.run(web.serve(session, listener, _announce))
            state = session.state()
    words = [f"Reviewed {state['reviewed']} of {state['rows']}."]
    words += filter(None, state["next_step"] if state["reviewed"] else ())
    print(printable(" ".join(words)), file=sys.stderr)


def _require_places(labels: Path, task: Path, inputs: list[Path]) -> None:
    """Refuses files that could not be written, before anyone has spent time on a decision."""
    if labels.suffix.lower() != ".jsonl" or holds_json_lines(labels):
        raise SetupError("--labels takes a .jsonl file of labels, which may be new")
    for path in (labels, task):
        require_no_input(path, inputs)
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            raise SetupError(f"cannot write {path}; name another file with --labels or --task")


def _shared_flags(reading: InputOptions, server: ServerOptions, model: ModelSettings) -> list[str]:
    """Those that the task does not remember."""
    given = [(name, vars(reading)[name]) for name in ("id_column", "encoding", "sheet")]
    given += [("server", server.server), *(("model", each) for each in model.model or ())]
    return [word for name, value in given if value for word in (flag_of(name), value)]


def _has_choices(constraint: "Constraint") -> bool:
    """Whether a fit would want an encoder."""
    from shortlist.constraints.form import form_of

    return any(field.values for field in form_of(constraint).fields)


def _announce(addresses: "Addresses") -> None:
    print(f"Review at {addresses.page}", flush=True)
    print("Each decision is saved at once. Press Ctrl+C to stop.", file=sys.stderr)
    has_screen = sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if has_screen and sys.stdout.isatty():  # Some browsers return only when they are closed.
        threading.Thread(target=webbrowser.open, args=[addresses.ticket], daemon=True).start()
