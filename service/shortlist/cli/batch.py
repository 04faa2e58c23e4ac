"""`shortlist batch`."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from shortlist.batch.read import Input
from shortlist.batch.run import in_order, outcome_of
from shortlist.batch.write import Output
from shortlist.cli.connection import ServerOptions, connect
from shortlist.cli.request_options import RequestOptions
from shortlist.cli.terminal import warn
from shortlist.server.settings import ModelSettings
from shortlist_client import build_request


def batch(
    request: RequestOptions,
    server: ServerOptions,
    model: ModelSettings,
    file: Annotated[Path, typer.Argument(help="JSON Lines, or CSV with a header.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="JSON Lines, one an item.")],
    concurrency: Annotated[int, typer.Option(help="Calls in flight.", min=1, max=256)] = 4,
    prompt_column: Annotated[str | None, typer.Option(help="Read CSV, with prompts here.")] = None,
    id_column: Annotated[str | None, typer.Option(help="The CSV column of ids, if not id.")] = None,
    encoding: Annotated[str | None, typer.Option(help="If not Unicode: cp1252, say.")] = None,
) -> None:
    """Answer each line of a file. Run it again to resume.

    A line is {"id": ..., "prompt": ...}, with any of the options below for that line alone.
    """
    defaults = request.for_client()
    build_request("", **defaults)  # A bad flag is one error, not one a line.
    source = Input(file, prompt_column, id_column, encoding)
    total = sum(1 for _ in source.items())
    with output.open("a+b") as opened:
        written = Output(opened, defaults)
        items = written.resume(source.items())
        if (resumed := written.records) < total:
            with connect(server, model) as client, _progress_bar() as bar:
                task = bar.add_task("Answering", total=total, completed=resumed)
                warned: set[str] = set()
                work = partial(outcome_of, client, defaults)
                for item, outcome in in_order(work, items, concurrency):
                    written.add(item, outcome)
                    warn(new := set(outcome.get("warnings", ())) - warned)
                    warned |= new
                    bar.advance(task)
    errors = written.errors
    summary = f"{total - errors} answered and {errors} failed; {resumed} were there already."
    print(f"{output}: {summary}", file=sys.stderr)


def _progress_bar() -> Progress:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, disable=not console.is_terminal)
