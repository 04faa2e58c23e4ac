"""Lets commands share sets of options, which Typer has no word for."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Any

import typer


def setting(name: str, meaning: str, panel: str, **more: Any) -> Any:
    """An option that can also come from the environment, as SHORTLIST_ and its name."""
    variable = f"SHORTLIST_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=meaning, rich_help_panel=panel, **more)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Spreads each parameter that is a dataclass into one option a field."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)
    }
    spread = [p for name, p in parameters.items() if name not in groups]
    spread += [p for group in groups.values() for p in inspect.signature(group).parameters.values()]

    @wraps(command)
    def gathered(**values: Any) -> None:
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
