"""`eval` on labelled documents."""

import json

import pytest

from tests.support.reading import QUOTE, choosing, holding, listing, names_in
from tests.support.scripted import scripted_server
from tests.support.tools import shortlist
from tests.support.trips import ASKING

TEXT = "so Ann met Bob down by the old mill\n\nand then Ann went to see Cy at home"
EXPECTED = {"names": ["Ann", "Bob", "Ann", "Cy", "mill"]}


def hasty(piece):
    """The likeliest list stops after one name."""
    return [({"names": names_in(piece)[:1]}, 0.6), ({"names": names_in(piece)}, 0.4)]


@pytest.fixture(scope="module")
def address():
    with scripted_server(template=ASKING) as scripted:
        scripted.model.script = choosing(hasty)
        yield scripted.addresses["grpc"]


@pytest.fixture
def run(address, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.txt").write_text(TEXT)
    schema = ["--schema", json.dumps(holding(names=listing(QUOTE))), "--server", address]

    def run(line, labels=None, status=0):
        command, name, *options = line.split()
        if labels is not None:
            (tmp_path / name).write_text(labels if isinstance(labels, str) else json.dumps(labels))
        options += ["--piece-tokens", 40, *schema]
        return shortlist(command, name, *options, cwd=tmp_path, status=status)

    return run


def recalls(done):
    methods = json.loads(done.stdout)["methods"]
    return {name: each["overall"]["recall"]["value"] for name, each in methods.items()}


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("in/labels.jsonl", {"file": "a.txt", "expected": EXPECTED}),
        ("labels.jsonl", {"document": TEXT, "expected": EXPECTED}),
        ("in/labels.csv", "File,names\nin/a.txt,\"['Ann', 'Bob', 'Cy', 'mill']\"\n"),
    ],
)
def test_it_scores_the_merged_answer_beside_greedy_decoding(run, name, labels):
    assert recalls(run(f"eval {name} --json", labels)) == {"greedy": 0.25, "vote": 0.75}


def test_an_extractions_output_is_a_file_of_labels(run, tmp_path):
    (tmp_path / "in/empty.txt").touch()
    run("extract in -o found.jsonl --seed 1")
    done = run("eval found.jsonl --json")
    assert recalls(done)["vote"] == 1 and "left out line 2" in done.stderr


@pytest.mark.parametrize("name", ["found.csv", "found.xlsx"])
def test_an_extractions_spreadsheet_is_refused_as_labels(run, name):
    run(f"extract in -o {name} -n 1")
    assert "for labels, use its JSON Lines output" in run(f"eval {name}", status=1).stderr


@pytest.mark.parametrize(
    ("label", "problem"),
    [
        ({"file": "b.txt", "expected": EXPECTED}, "line 1 has no document: cannot read b.txt"),
        ({"file": "in/a.txt", "expected": {"names": ["Di"]}}, "line 1 breaks the format"),
        ({"prompt": TEXT, "file": "a", "expected": EXPECTED}, "--piece-tokens is for labels that"),
    ],
)
def test_a_bad_label_is_named(run, label, problem):
    assert problem in run("eval labels.jsonl", label, status=1).stderr
