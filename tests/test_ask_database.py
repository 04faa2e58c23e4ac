"""The SQL example, on a real database and a scripted model."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest

from examples import ask_database
from examples.ask_database import Database
from shortlist_client import Rejected
from tests.support.scripted import saying
from tests.support.tools import run

MANY = ", ".join(["boats"] * 30)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "my boats? 100%.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.executescript('''
            CREATE TABLE boats (id INTEGER PRIMARY KEY AUTOINCREMENT, name, length);
            INSERT INTO boats (name, length) VALUES ('Ada', 7), ('Bess', 12), ('Cleo', 9);
            CREATE TABLE "order" ("the ""note""", photo);
            INSERT INTO "order" VALUES ('a' || char(10) || 'b', zeroblob(500000));
        ''')
    return path


def ask(scripted, path, queries, status=0):
    scripted.model.script = saying(queries)
    server = scripted.addresses["grpc"]
    return run(
        sys.executable, ask_database.__file__, path, "Who?", "--server", server, status=status
    )


def test_queries_with_the_same_rows_outvote_likelier_ones(scripted, path):
    queries = {
        "SELECT name FROM ships": 3,
        "SELECT name FROM boats WHERE length > 99": 3,
        "SELECT * FROM boats": 3,
        "SELECT 'Ada'": 2.5,
        **{f"SELECT name FROM boats WHERE length > {length}": 2 for length in (9, 10, 11)},
    }
    found = json.loads(ask(scripted, path, queries).stdout)
    assert found["rows"] == [["Bess"]] and found["query"] in queries and 0 < found["agreement"] < 1


def test_if_no_query_runs_it_says_why(scripted, path):
    done = ask(scripted, path, {"SELECT name FROM ships": 1}, status=1)
    assert "no such table: ships (x16)" in done.stderr and not done.stdout


@pytest.mark.parametrize("content, cause", [(None, "unable to open"), ("a,b\n" * 99, "not a data")])
def test_a_file_that_is_no_database_is_named_and_left_alone(scripted, tmp_path, content, cause):
    path = tmp_path / "boats.db"
    if content:
        path.write_text(content)
    done = ask(scripted, path, {"SELECT 1": 1}, status=1)
    assert str(path) in done.stderr and cause in done.stderr
    assert (path.read_text() if path.exists() else None) == content


@pytest.mark.parametrize(
    "query, reason",
    [
        ("DELETE FROM boats", "not authorized"),
        ("CREATE TEMP TABLE more (a)", "not authorized"),
        ("ATTACH 'other.sqlite' AS other", "not authorized"),
        ("VACUUM INTO 'copy.sqlite'", "authoriz"),
        ("SELECT 1; DELETE FROM boats", "one statement"),
        (f"SELECT COUNT(*) FROM {MANY}", "ran for over"),
        (f"SELECT 1 FROM {MANY}", "over 1000 rows"),
        ("SELECT zeroblob(999999999)", "too big"),
    ],
)
def test_a_query_may_only_read_and_within_limits(path, monkeypatch, query, reason):
    monkeypatch.chdir(path.parent)
    before, database = path.read_bytes(), Database(path)
    with pytest.raises(Rejected, match=reason):
        database.rows(query)
    assert database.rows("SELECT COUNT(*) FROM boats") == [(3,)]
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


def test_the_model_sees_each_table_with_a_few_short_rows(path):
    [system, _] = Database(path).messages("Who?")
    boats, order = system["content"].split("\n\n")[1:]
    assert boats.splitlines()[:2] == ["CREATE TABLE boats (id, name, length);", "-- (1, 'Ada', 7)"]
    heading, row = order.splitlines()
    assert '("the ""note""", photo)' in heading and len(row) < 100
