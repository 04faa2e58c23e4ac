"""The commands, and how their failures reach the terminal."""

import sys
import warnings
from typing import Annotated, Any

import typer

import shortlist_client
from shortlist import __version__
from shortlist.cli.batch import batch
from shortlist.cli.commands import check, generate, health, status
from shortlist.cli.groups import with_groups
from shortlist.cli.serve import serve
from shortlist.cli.terminal import NO_ANSWER, printable, warn
from shortlist.cli.tuning import evaluate, fit
from shortlist.errors import ShortlistError
from shortlist.workflows.batch.run import Notice

_FAILED = 1

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _command in (serve, generate, batch, evaluate, fit, check, status, health):
    app.command("eval" if _command is evaluate else None)(with_groups(_command))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Sample N candidates from one prompt, and get the best valid one."""


def _print_warnings_plainly() -> None:
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if category is Notice:
            warn([str(message)])
        else:
            usual(message, category, *place, **more)

    warnings.showwarning = show
    warnings.simplefilter("default", Notice)  # Each text once, whatever PYTHONWARNINGS says.
    for category in (shortlist_client.TaskWarning, shortlist_client.CutWarning):
        warnings.simplefilter("ignore", category)  # The commands print the response's own.


def main() -> None:
    _print_warnings_plainly()
    try:
        app(prog_name="shortlist")
    except (ShortlistError, shortlist_client.ShortlistError, OSError) as error:
        print(f"error: {printable(' '.join(str(error).splitlines()))}", file=sys.stderr)
        sys.exit(NO_ANSWER if isinstance(error, shortlist_client.NoValidCandidate) else _FAILED)
