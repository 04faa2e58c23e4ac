"""Questions in English as SQL, chosen by running the queries as examples/ask_database.py does."""

import copy
import json
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from benchmarks.datasets import data_path, geography_questions
from benchmarks.measures import Responses, Tallies, against, served
from benchmarks.pools import Item, Tally, pools
from benchmarks.report import print_table
from examples.ask_database import ANY_QUERY, SAMPLING, Database, Row
from shortlist_client import Client, NoValidCandidate, Rejected
from shortlist_client._plan import Plan
from shortlist_client.v1 import shortlist_pb2 as pb

_QUESTIONS, _TIMED_CALLS = 100, 9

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


def sql(client: Client) -> None:
    """The prompt, the sampling, the scorer and the grammar were chosen on the "dev" questions."""
    database = Database(data_path("geoquery/geography.sqlite"))
    questions = _answerable(database, "train")
    grammar = {"gbnf": _grammar(database.columns), "max_tokens": ANY_QUERY["max_tokens"]}
    constraints = {"Any SELECT": ANY_QUERY, "The tables' grammar": grammar}
    columns: dict[str, dict[str, Tallies]] = {}
    costs = []
    for name, constraint in constraints.items():
        items = [
            Item(database.messages(text), constraint, partial(_tally, database, rows))
            for text, rows in questions
        ]
        tested, timed = items[:_QUESTIONS], items[_QUESTIONS:][:_TIMED_CALLS]
        responses = pools(client, tested, **SAMPLING)
        columns[name] = {
            "Greedy": served(tested, pools(client, tested, temperature=0)),
            **dict(_replayed(database, tested, responses)),
        }
        texts = [each.text for r in responses for each in r.candidates if each.valid]
        running = sum(_rows(database, text) is not None for text in texts)
        costs.append(
            [
                name,
                f"{running} of {len(tested) * SAMPLING['n']}",
                _seconds(client, timed, temperature=0),
                _seconds(client, timed, scorer=database.score, key=database.key, **SAMPLING),
            ]
        )
    free, held = columns.values()
    print_table(
        ("Chosen by", *columns),
        ([way, *(against(own[way], free["Greedy"]) for own in (free, held))] for way in free),
    )
    print_table(
        ("Added", "To", "Right"),
        [
            ["`key`", "A scorer", against(free["Scorer and key"], free["Scorer"])],
            ["`key`", "A scorer and the grammar", against(held["Scorer and key"], held["Scorer"])],
            ["The grammar", "Both", against(held["Scorer and key"], free["Scorer and key"])],
        ],
    )
    print_table(("Constraint", "Queries that run", "Greedy, s", "Scorer and key, s"), costs)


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


def _seconds(client: Client, items: Sequence[Item], **options: Any) -> str:
    """The median for one caller, with the tables in the cache and the question not."""
    times = []
    for seed, item in enumerate(items):
        client.generate([*item.messages[:-1], {"role": "user", "content": "?"}], max_tokens=1)
        started = time.perf_counter()
        with suppress(NoValidCandidate):
            client.generate(item.messages, seed=seed, **item.options, **options)
        times.append(time.perf_counter() - started)
    return f"{statistics.median(times):.1f}"
