"""`shortlist batch`."""

import hashlib
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from shortlist.batch.read import Input
from shortlist.batch.run import in_order, outcome_of
from shortlist.batch.write import Output
from shortlist.cli.connection import ServerOptions, connect
from shortlist.cli.request_options import RequestOptions
from shortlist.cli.terminal import progress, warn
from shortlist.server.settings import ModelSettings
from shortlist_client import build_request

Concurrency = Annotated[int, typer.Option(help="Calls in flight.", min=1, max=256)]


@dataclass(frozen=True)
class InputOptions:
    prompt_column: Annotated[str | None, typer.Option(help="Read CSV, with prompts here.")] = None
    id_column: Annotated[str | None, typer.Option(help="The CSV column of ids, if not id.")] = None
    encoding: Annotated[str | None, typer.Option(help="If not Unicode: cp1252, say.")] = None

    def of(self, file: Path) -> Input:
        return Input(file, self.prompt_column, self.id_column, self.encoding)


def batch(
    request: RequestOptions,
    reading: InputOptions,
    server: ServerOptions,
    model: ModelSettings,
    file: Annotated[Path, typer.Argument(help="JSON Lines, or CSV with a header.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="JSON Lines, one an item.")],
    concurrency: Concurrency = 4,
) -> None:
    """Answer each line of a file. Run it again to resume.

    A line is {"id": ..., "prompt": ...}, with any of the options below for that line alone.
    """
    defaults = request.for_client(source := reading.of(file))
    build_request("", **defaults)  # A bad flag is one error, not one a line.
    stamp = dict(defaults)
    if request.task:
        stamp["task"] = hashlib.sha256(
            defaults["task"].SerializeToString(deterministic=True)
        ).hexdigest()
    total = sum(1 for _ in source.items())
    with output.open("a+b") as opened:
        written = Output(opened, stamp)
        items = written.resume(source.items())
        if (resumed := written.records) < total:
            with connect(server, model) as client, progress("Answering", total, resumed) as advance:
                warned: set[str] = set()
                work = partial(outcome_of, client, defaults)
                for item, outcome in in_order(work, items, concurrency):
                    written.add(item, outcome)
                    warn(new := set(outcome.get("warnings", ())) - warned)
                    warned |= new
                    advance()
    errors = written.errors
    summary = f"{total - errors} answered and {errors} failed; {resumed} were there already."
    print(f"{output}: {summary}", file=sys.stderr)
