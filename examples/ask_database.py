"""Answers a question about a SQLite database, by running 16 queries and taking a vote."""

import argparse
import json
import sqlite3
import sys
import time
from pathlib import Path
from typing import Any

from shortlist_client import Client, Rejected, ShortlistError

TASK = "Answer the question with one SQLite query over these tables. Write only the query."
ANY_QUERY: dict[str, Any] = {"regex": "SELECT [^;]+;?", "max_tokens": 120}
SAMPLING: dict[str, Any] = {"n": 16, "temperature": 1.2, "top_p": 1}
MAX_SECONDS, MAX_ROWS, MAX_VALUE_BYTES = 1, 1000, 100_000
READING = sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION

Row = tuple[object, ...]


class Database:
    """A model writes the queries, so they may only read, and their time and size are limited."""

    def __init__(self, path: Path) -> None:
        self._connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
        self.columns: dict[str, list[str]] = {}
        for table, column in self._connection.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
            " WHERE t.type = 'table' AND t.name NOT GLOB 'sqlite_*'"
        ):
            self.columns.setdefault(table, []).append(column)
        self._instructions = "\n\n".join([TASK, *map(self._describe, self.columns)])
        self._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        self._connection.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY
        )

    def messages(self, question: str) -> list[dict[str, str]]:
        return [
            {"role": "system", "content": self._instructions},
            {"role": "user", "content": question},
        ]

    def rows(self, query: str) -> list[Row]:
        deadline = time.monotonic() + MAX_SECONDS
        self._connection.set_progress_handler(lambda: time.monotonic() > deadline, 100)
        try:
            rows = self._connection.execute(query).fetchmany(MAX_ROWS + 1)
        except sqlite3.Error as error:
            is_late = time.monotonic() > deadline
            raise Rejected(f"it ran for over {MAX_SECONDS} s" if is_late else str(error)) from error
        if len(rows) > MAX_ROWS:
            raise Rejected(f"it gives over {MAX_ROWS} rows")
        return rows

    def score(self, query: str) -> float:
        """A query that finds nothing is usually wrong, and most questions ask for one column."""
        rows = self.rows(query)
        if all(value is None for row in rows for value in row):
            return 0
        return 2 if len(rows[0]) == 1 else 1

    def key(self, query: str) -> set[Row]:
        """Queries vote together if they give the same rows, in any order."""
        return set(self.rows(query))

    def _describe(self, table: str) -> str:
        """Sample rows show how values are spelled. Without them, most queries find nothing."""
        columns = ", ".join(map(as_shown, self.columns[table]))
        lines = [f"CREATE TABLE {as_shown(table)} ({columns});"]
        for row in self._connection.execute(f"SELECT * FROM {quoted(table)} LIMIT 3"):
            lines.append(f"-- ({', '.join(repr(value)[:60] for value in row)})")
        return "\n".join(lines)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def as_shown(name: str) -> str:
    """A model copies quotes, and SQLite takes a misspelled name in quotes for a string."""
    return name if name.isidentifier() else quoted(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", type=Path)
    parser.add_argument("question")
    parser.add_argument("--server", default="127.0.0.1:50051")
    arguments = parser.parse_args()
    try:
        database = Database(arguments.database)
        with Client(arguments.server) as client:
            answer = client.generate(
                database.messages(arguments.question),
                scorer=database.score,
                key=database.key,
                seed=0,
                **ANY_QUERY,
                **SAMPLING,
            )
        rows = database.rows(answer.text)
    except (sqlite3.Error, ShortlistError, Rejected) as error:
        sys.exit(f"{arguments.database}: {str(error)!r}")
    found = {"query": answer.text, "agreement": answer.agreement, "rows": rows}
    print(json.dumps(found, default=repr))


if __name__ == "__main__":
    main()
