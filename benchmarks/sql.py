"""Questions in English as SQL, chosen by running the queries as examples/ask_database.py does."""

import copy
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.datasets import data_path, geography_questions
from benchmarks.lineup import serving
from benchmarks.measures import Responses, Tallies, against, served
from benchmarks.pools import Item, Tally, pools
from benchmarks.report import print_machine, print_table
from examples.ask_database import ANY_QUERY, SAMPLING, Database, Row
from shortlist_client import NoValidCandidate, Rejected
from shortlist_client._plan import Plan
from shortlist_client.v1 import shortlist_pb2 as pb

_QUESTIONS = 100

_QUERIES_OF_A_TABLE = """
T-query ::= "SELECT " "DISTINCT "? T-value (", " T-value)* gap "FROM " TABLE T-clauses
T-clauses ::= (gap "WHERE " T-tests)? T-group? T-order? (gap "LIMIT " number)?
T-group ::= gap "GROUP BY " T-column (gap "HAVING " T-tests)?
T-order ::= gap "ORDER BY " T-value (" ASC" | " DESC")?
T-tests ::= T-test (gap ("AND " | "OR ") T-test)*
T-test ::= T-value (comparison (string | number | nested) | " NOT"? " IN " nested)
T-value ::= T-column | "COUNT(*)" | aggregate "(" "DISTINCT "? T-column ")"
T-column ::= COLUMNS
"""
_SHARED_RULES = r"""
root ::= query ";"?
nested ::= "(" query ")"
aggregate ::= "COUNT" | "MAX" | "MIN" | "SUM" | "AVG"
comparison ::= " " ("=" | "!=" | "<" | ">" | "<=" | ">=" | "LIKE") " "
string ::= "'" [^'\n]* "'"
number ::= [0-9]+
gap ::= [ \n]
"""


def geography() -> Database:
    return Database(data_path("geoquery/geography.sqlite"))


def items_by_constraint(database: Database) -> dict[str, list[Item]]:
    """The prompt, the sampling, the scorer and the grammar were chosen on the "dev" questions."""
    questions = _answerable(database, "train")[:_QUESTIONS]
    grammar = {"gbnf": _grammar(database.columns), "max_tokens": ANY_QUERY["max_tokens"]}
    return {
        name: [
            Item(database.messages(text), constraint, partial(_tally, database, rows))
            for text, rows in questions
        ]
        for name, constraint in {"Any `SELECT`": ANY_QUERY, "The tables' grammar": grammar}.items()
    }


def _answerable(database: Database, split: str) -> list[tuple[str, set[Row]]]:
    """The questions whose own SQL gives rows, with those rows."""
    found = ((text, _rows(database, query)) for text, query in geography_questions(split))
    return [(text, rows) for text, rows in found if rows]


def _grammar(columns: Mapping[str, Sequence[str]]) -> str:
    """Each SELECT reads one table, and names only its columns. It may nest others, but not join."""
    rules = [_SHARED_RULES, "query ::= " + " | ".join(f"t{n}-query" for n in range(len(columns)))]
    for place, (table, names) in enumerate(columns.items()):
        own = _QUERIES_OF_A_TABLE.replace("T-", f"t{place}-").replace("TABLE", json.dumps(table))
        rules.append(own.replace("COLUMNS", " | ".join(map(json.dumps, names))))
    return "\n".join(rules)


def _replayed(
    database: Database, items: Sequence[Item], responses: Responses
) -> Iterator[tuple[str, Tallies]]:
    ways: dict[str, dict[str, Callable[[str], Any]]] = {
        "Vote on the text": {},
        "Key": {"key": database.key},
        "Scorer": {"scorer": database.score},
        "Scorer and key": {"scorer": database.score, "key": database.key},
    }
    pairs = list(zip(items, responses, strict=True))
    for name, functions in ways.items():
        yield name, np.array([item.tally(_chosen(item, r, functions)) for item, r in pairs])
    yield "Oracle", np.array([max(item.tally(c.text) for c in r.candidates) for item, r in pairs])


def _chosen(item: Item, response: pb.GenerateResponse, functions: dict[str, Any]) -> str | None:
    """What the client makes of a kept response."""
    plan = Plan(item.messages, **functions, **item.options, **SAMPLING)
    try:
        return plan.answer(copy.deepcopy(response)).text
    except NoValidCandidate:
        return None


def _rows(database: Database, query: str) -> set[Row] | None:
    try:
        return database.key(query)
    except Rejected:
        return None


def _tally(database: Database, wanted: set[Row], query: str | None) -> Tally:
    return int(query is not None and _rows(database, query) == wanted), 1, 1


def main() -> None:
    print_machine()
    database, columns = geography(), {}
    with serving("SmolLM3") as (_, client):
        for name, items in items_by_constraint(database).items():
            columns[name] = {
                "Greedy": served(items, pools(client, items, temperature=0)),
                **dict(_replayed(database, items, pools(client, items, **SAMPLING))),
            }
    free, held = columns.values()
    print_table(
        ("% right, chosen by", *columns),
        ([way, *(against(own[way], free["Greedy"]) for own in (free, held))] for way in free),
    )


if __name__ == "__main__":
    main()
