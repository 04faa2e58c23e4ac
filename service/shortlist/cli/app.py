"""The commands, the option groups that they share, and how failures reach the terminal."""

import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Annotated, Any, get_args

import typer

import shortlist_client
from shortlist import __version__
from shortlist.cli.batch import batch
from shortlist.cli.commands import check, generate, health, serve, status
from shortlist.cli.connection import IS_IGNORED
from shortlist.cli.extract import extract
from shortlist.cli.request_options import flag_of
from shortlist.cli.review import review
from shortlist.cli.terminal import NO_ANSWER, printable, warn
from shortlist.cli.tuning import evaluate, fit
from shortlist.errors import BadLabels, ShortlistError
from shortlist.server.naming import listed_in
from shortlist.server.settings import ModelSettings, Setting
from shortlist.workflows.calls import Notice

_FAILED = 1

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expands each dataclass parameter into one option per field, so commands can share them."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)
    }
    spread = [p for name, p in parameters.items() if name not in groups]
    spread += [p for group in groups.values() for p in _options(group)]
    spread.append(
        inspect.Parameter("call", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    )

    @wraps(command)
    def gathered(call: typer.Context, **values: Any) -> None:
        if values.get("server") and ModelSettings in groups.values():
            # Only flags count: an environment variable may be meant for `serve`.
            flags = [
                f.name for f in fields(ModelSettings) if _source(call, f.name) == "COMMANDLINE"
            ]
            warn(f"{flag_of(name)} {IS_IGNORED}" for name in flags if name != "model")
            values["model"] = values["model"] if "model" in flags else None
        elif _source(call, "model") == "ENVIRONMENT":  # Click would split it at each space.
            values["model"] = listed_in(os.environ["SHORTLIST_MODEL"])
        built = {
            name: group(**{field.name: values.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**values, **built)

    vars(gathered)["__signature__"] = inspect.Signature(
        [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in spread]
    )
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    return gathered


def _options(group: Any) -> Iterator[inspect.Parameter]:
    """A group's fields as Typer's parameters. A Setting also gets the variable SHORTLIST_NAME."""
    for name, parameter in inspect.signature(group).parameters.items():
        kind, option = get_args(parameter.annotation)
        if isinstance(option, Setting):
            flag = name.replace("_", "-")
            if option.usual:
                parameter = parameter.replace(default=option.usual)
            option = typer.Option(
                f"--{flag}/--no-{flag}" if parameter.default is True else f"--{flag}",
                envvar=f"SHORTLIST_{name.upper()}",
                help=option.meaning,
                rich_help_panel=group.title,
                min=option.least,
                max=option.most,
                formats=["%Y-%m-%d"],
                callback=_only_if_given if option.usual else None,
            )
        if name in getattr(group, "unlisted", ()):
            option = copy(option)
            option.hidden = True
        yield parameter.replace(annotation=Annotated[kind, option])


def _source(context: typer.Context, name: str) -> str | None:
    source = context.get_parameter_source(name)
    return source.name if source else None


def _only_if_given(context: typer.Context, option: typer.CallbackParam, value: Any) -> Any:
    return None if _source(context, str(option.name)) == "DEFAULT" else value


for _command in (serve, generate, batch, extract, evaluate, fit, review, check, status, health):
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
        lines = error.lines if isinstance(error, BadLabels) else [str(error)]
        shown = (printable(" ".join(line.splitlines())) for line in lines)
        print("error:", "\n  ".join(shown), file=sys.stderr)
        sys.exit(NO_ANSWER if isinstance(error, shortlist_client.NoValidCandidate) else _FAILED)
