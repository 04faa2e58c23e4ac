"""Runs `shortlist batch` on files in one folder."""

import csv
import json
import subprocess
import sys

from tests.support.tools import ENVIRONMENT, shortlist, shortlist_process


class Files:
    def __init__(self, folder, address):
        self.folder, self.output, self.address = folder, folder / "out.jsonl", address
        self.format = ("--regex", "[ab]{9}")

    def arguments(self, name, *more):
        options = (*self.format, "--seed", "1", "--server", self.address)
        return [
            "batch",
            name if name == "-" else self.folder / name,
            "-o",
            self.output,
            *options,
            *more,
        ]

    def run(self, name, text, *more, status=0, encoding="utf-8"):
        if name == "-":
            return shortlist_process(*self.arguments(name, *more), status=status, input=text)
        (self.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return shortlist(*self.arguments(name, *more), status=status)

    def start(self, name, *more, **options):
        arguments = map(str, [sys.executable, "-m", "shortlist", *self.arguments(name, *more)])
        return subprocess.Popen([*arguments], env=ENVIRONMENT, **options)

    def records(self):
        return [json.loads(line) for line in self.output.read_text().splitlines()]

    def rows(self, **dialect):
        with self.output.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file, strict=True, **dialect))


def numbered(count):
    return "".join(json.dumps({"id": n, "prompt": "Go", "seed": n}) + "\n" for n in range(count))
