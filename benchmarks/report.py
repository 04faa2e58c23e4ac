"""Prints results as Markdown, and draws them."""

import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from harness.servers import ROOT


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def print_machine() -> None:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text() if listing.exists() else "")
    print(f"{named[1] if named else platform.machine()}, {psutil.cpu_count()} cores", flush=True)


@contextmanager
def figure(name: str) -> Iterator[Any]:
    """Gives axes, and saves their picture in docs/."""
    from matplotlib.figure import Figure

    drawing = Figure(figsize=(4.2, 3.2), layout="constrained")
    yield (axes := drawing.subplots())
    axes.grid(alpha=0.3)
    drawing.savefig(ROOT / "docs" / f"{name}.png", dpi=90)
