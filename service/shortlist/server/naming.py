"""The values of `--model`, each a reference or NAME=REFERENCE, and the names that they give."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from shortlist.errors import SetupError, shorten
from shortlist.limits import MAX_MODEL_NAME, MAX_MODELS, NO_ENCODER

_NAMED = re.compile(r"(?!hf:)(\w[\w.:/@+-]*)=(.*)", re.DOTALL)


class Named(NamedTuple):
    name: str
    """Empty if the model is to have the name of its file."""
    reference: str


def named_references(given: list[str]) -> list[Named]:
    """Raises SetupError, before any download starts."""
    if len(given) > MAX_MODELS:
        raise SetupError(f"--model is given {len(given)} times; the limit is {MAX_MODELS}")
    models = [*map(_parse, given)]
    require_distinct(each.name or each.reference for each in models)
    return models


def listed_in(variable: str) -> list[str]:
    """Splits SHORTLIST_MODEL at its commas. A path may have spaces, and even commas."""
    return [variable] if _is_on_disk(variable) else [part.strip() for part in variable.split(",")]


def require_distinct(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            advice = "give each a name of its own, as in --model NAME=REFERENCE"
            raise SetupError(f"{count} models are called {name}; {advice}")


def _parse(text: str) -> Named:
    match = None if _is_on_disk(text) else _NAMED.fullmatch(text)
    named = Named(*match.groups()) if match else Named("", text)
    if not named.reference:
        raise SetupError(f"--model {shorten(text)!r} names no file, folder or repository")
    if len(named.name) > MAX_MODEL_NAME:
        raise SetupError(f"a model's name has a limit of {MAX_MODEL_NAME} characters")
    if named.name == NO_ENCODER:
        raise SetupError(f"a model cannot be called {NO_ENCODER!r}, which asks for no encoder")
    return named


def _is_on_disk(reference: str) -> bool:
    """A path such as `runs/lr=0.1` is no name, with or without a format after it."""
    return any(os.access(path, os.F_OK) for path in (reference, reference.rpartition(":")[0]))
