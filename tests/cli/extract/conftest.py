import csv
import json
import re
from pathlib import Path

import openpyxl
import pytest

from tests.support.reading import QUOTE, holding, listing, names_in, reading
from tests.support.scripted import scripted_server
from tests.support.tools import shortlist
from tests.support.trips import ASKING

PERSON = holding(name=QUOTE, role={"enum": ["guest", "host"]})
PARTY = holding(title={"type": ["string", "null"]}, people=listing(PERSON))


def party_in(piece):
    """The title stands between stars. The answer to a piece with "garbled" is too long."""
    title = "x" * 300 if "garbled" in piece else next(iter(re.findall(r"\*(.+)\*", piece)), None)
    return {"title": title, "people": [{"name": name, "role": "guest"} for name in names_in(piece)]}


class Extract:
    """Runs `shortlist extract` in the test's folder."""

    def __init__(self, scripted):
        self.scripted, self.schema, self.answer_for = scripted, PARTY, party_in
        self.pieces = []
        """What the model read in the last run."""

    def write(self, files):
        for name, data in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())

    def prepared(self, *arguments):
        """Gives the model its script, and returns the whole command."""

        def answer_for(piece):
            self.pieces += [piece] if piece != "Trial" else []
            return self.answer_for(piece)

        self.pieces, self.scripted.model.script = [], reading(answer_for)
        options = ("--schema", json.dumps(self.schema), "--no-describe", "--max-tokens", "140")
        server = ("--server", self.scripted.addresses["grpc"])
        return ["extract", *options, "-n", "1", "--seed", "1", *server, *map(str, arguments)]

    def __call__(self, *arguments, status=0):
        return shortlist(*self.prepared(*arguments), status=status)

    def printed(self, *arguments, status=0):
        return [json.loads(line) for line in self(*arguments, status=status).stdout.splitlines()]

    def rows(self, name):
        """As another program would read them."""
        if name.endswith(".xlsx"):
            names, *rows = openpyxl.load_workbook(name).active.values
            return [dict(zip(names, row, strict=True)) for row in rows]
        with Path(name).open(encoding="utf-8-sig", newline="") as file:
            if name.endswith(".jsonl"):
                return list(map(json.loads, file))
            return list(csv.DictReader(file, delimiter="\t" if ".tsv" in name else ","))

    def names(self, output):
        """Each file with each name that was found in it, or with its error's code."""
        if not output.endswith(".jsonl"):
            rows = (row for row in self.rows(output) if row["name"] or row["error"])
            return [(row["file"], row["name"] or row["error"].partition(":")[0]) for row in rows]
        return [
            (record["file"], name)
            for record in self.rows(output)
            for name in (
                [person["name"] for person in record["value"]["people"]]
                if "value" in record
                else [record["error"]["code"]]
            )
        ]


@pytest.fixture(scope="session")
def reader():
    with scripted_server(template=ASKING) as scripted:
        scripted.model.max_batch_tokens = 256
        yield scripted


@pytest.fixture
def extract(reader, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Extract(reader)
