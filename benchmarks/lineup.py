"""The models that the quality benchmarks compare, by their short names."""

import argparse
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from harness.servers import (
    GRANITE,
    LARGE_MODEL,
    MODEL,
    SMALL_MODEL,
    SMOLLM3,
    Shortlist,
    model_flags,
)
from shortlist_client import Client, CutWarning

MODELS = {
    "135M": SMALL_MODEL,
    "360M": MODEL,
    "Granite": GRANITE,
    "1.7B": LARGE_MODEL,
    "SmolLM3": SMOLLM3,
}


def models_asked(description: str | None, default: Sequence[str] = (*MODELS,)) -> list[str]:
    """Reads `--models` from the command line."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=default)
    return list(parser.parse_args().models)


@contextmanager
def serving(name: str, *helpers: str) -> Iterator[tuple[Shortlist, Client]]:
    """An answer that was cut short is graded as it came out, so its warning is silenced."""
    with (
        warnings.catch_warnings(action="ignore", category=CutWarning),
        Shortlist(*model_flags([MODELS[name], *helpers]), "--http", "127.0.0.1:0") as server,
        server.client() as client,
    ):
        yield server, client
