import csv
import json
from dataclasses import dataclass
from pathlib import Path

import openpyxl
import pytest

from tests.support.batches import Files
from tests.support.tools import shortlist


@pytest.fixture
def files(scripted, tmp_path):
    return Files(tmp_path, scripted.addresses["grpc"])


@dataclass
class Done:
    stdout: str
    stderr: str
    output: Path

    @property
    def rows(self):
        """As another program would read them."""
        if self.output.suffix == ".xlsx":
            names, *rows = openpyxl.load_workbook(self.output).active.values
            cells = (["" if cell is None else str(cell) for cell in row] for row in rows)
            return [dict(zip(names, row, strict=True)) for row in cells]
        with self.output.open(encoding="utf-8-sig", newline="") as file:
            is_csv = self.output.suffix == ".csv"
            return list(csv.DictReader(file, strict=True) if is_csv else map(json.loads, file))


class Command:
    """Runs `shortlist` against one server, in the test's folder."""

    def __init__(self, address):
        self.address = address

    def __call__(self, *arguments, status=0):
        server = ("--server", self.address) if self.address else ()
        return shortlist(*arguments, *server, status=status)

    def batch(self, text, *flags, name="in.jsonl", output="out.jsonl", status=0):
        """With no `text`, the input is there already."""
        if text is not None:
            Path(name).write_bytes(text.encode())
        done = self("batch", name, "-o", output, *flags, status=status)
        return Done(done.stdout, done.stderr, Path(output))


@pytest.fixture
def command(scripted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(scripted.addresses["grpc"])
