"""What a key may return in Python, and keys and scorers that are coroutines."""

import asyncio
import contextvars
import math
import sqlite3
import sys
import threading
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import BaseModel, RootModel, field_validator

import shortlist
from shortlist_client import AsyncClient, CallError, NoValidCandidate, Rejected
from tests.support.scripted import saying
from tests.support.tools import run

Colour = Enum("Colour", "RED BLUE")


@dataclass(eq=False)
class Box:
    content: object
    label: str = field(default="", compare=False)


@dataclass
class Pair:
    left: object
    right: object = None


@dataclass
class Caseless:
    text: str

    def __eq__(self, other):
        return self.text.lower() == other.text.lower()


class Loose(BaseModel, extra="allow"):
    items: object = ()


class Frame:
    """Like a data frame, it has no truth value for `==`."""

    def __init__(self, *cells):
        self.cells = np.array(cells)

    def __eq__(self, other):
        return self.cells == other.cells

    def equals(self, other):
        return np.array_equal(self.cells, other.cells)


def rows(query):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute(query).fetchall()


KEYS = {
    "rows": [[(1, "a"), (2, "b")], [(1.0, "a"), (2, "b")], [(2, "b"), (1, "a")], [("1", "a")]],
    "sqlite": [rows("SELECT 1 AS a"), rows("SELECT 2 - 1"), rows("SELECT 2 AS a"), []],
    "dict": [{"a": [1], "b": 2}, {"b": 2, "a": [1]}, {"a": [1]}, {("a", (1,)), ("b", 2)}],
    "counter": [Counter("aab"), Counter("aba"), Counter("abb")],
    "set": [{1, 9}, frozenset({9, 1}), {1}, [1, 9]],
    "values": [{"a": 1}.values(), {"b": 1}.values(), {"a": 2}.values()],
    "none": [None, None, "None", 0, (), ""],
    "nan": [[float("nan")], [float("nan")], [math.inf], [None]],
    "bytes": [b"a", bytearray(b"a"), "a", [97]],
    "scalars": [(Decimal(1), date(2031, 1, 5)), (1, date(2031, 1, 5)), (1, date(2031, 1, 6))],
    "singletons": [(Colour.RED, int), (Colour.RED, int), (Colour.BLUE, int), (Colour.RED, str)],
    "dataclass": [Box([1], "a"), Box([1], "b"), Box([2]), Pair([1]), {"content": [1]}],
    "nested": [Pair(np.ones(2), Box(1)), Pair(np.ones(2), Box(1)), Pair(np.ones(2), Box(2))],
    "own equality": [Caseless("a"), Caseless("A"), Caseless("b"), SimpleNamespace(text="a")],
    "pydantic": [Loose(), Loose(items=()), Loose(items=[1]), Loose(more=1)],
    "root model": [RootModel(Box(1)), RootModel(Box(1)), RootModel(Box(2))],
    "numpy": [np.arange(2000), np.arange(2000.0), np.r_[:999, 0, 1000:2000], np.bool_(True)],
    "frame": [Frame(1, 2), Frame(1, 2), Frame(1, 3)],
}
"""The first two of each list are equal, and each of the others differs from all."""


@pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
def test_keys_are_compared_by_value(scripted, keys):
    texts = [str(place) for place in range(len(keys))]
    response = scripted.client.rank("Go", texts, key=lambda text: keys[int(text)]).response
    votes = [round(each.scores.score * len(keys)) for each in response.candidates]
    assert votes == [2, 2, *[1] * (len(keys) - 2)]


def test_a_key_counts_as_it_was_when_it_was_returned(scripted):
    reused = []

    def key(text):
        reused[:] = text
        return reused

    assert scripted.client.rank("Go", ["a", "b"], key=key).agreement == 0.5


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (iter, TypeError, "compares by value, not str_"),
        (lambda text: [object()], TypeError, "compares by value, not object"),
        (lambda text: next(iter(())), StopIteration, "^$"),
        ("text", CallError, "key: must be a function, not str"),
    ],
)
def test_a_key_that_fails_says_how(scripted, key, error, message):
    with pytest.raises(error, match=message):
        scripted.client.rank("Go", ["a"], key=key)


def test_a_reason_may_be_any_text_or_an_exception(scripted):
    def key(text):
        raise Rejected({"a": "\udc80", "b": sqlite3.Error("no such table")}[text])

    with pytest.raises(NoValidCandidate) as caught:
        scripted.client.rank("Go", ["a", "b"], key=key)
    assert caught.value.reasons == [r"\udc80", "no such table"]


class Number(BaseModel):
    value: int

    @field_validator("value")
    @classmethod
    def is_small(cls, value):
        if value == 8:
            raise Rejected("it is eight")
        assert value != 9
        return value


def test_the_key_gets_only_what_the_validators_accept(scripted):
    said, seen = {f'{{"value": {value}}}': value for value in (8, 9, 4, 3, 1)}, []
    scripted.model.script = saying(said)

    def parity(number):
        seen.append(number.value)
        return number.value % 2

    answer = scripted.client.rank("Go", [*said], schema=Number, key=parity)
    assert (answer.value, answer.agreement, seen) == (Number(value=3), 2 / 3, [4, 3, 1])
    assert answer.response.candidates[0].invalid_reason == "it is eight"


class Database:
    """Its coroutines fail if they overlap, and note the loop and the thread that run them."""

    def __init__(self):
        self.places, self._is_busy = set(), False

    async def key(self, text):
        assert not self._is_busy
        self._is_busy = True
        self.places.add((asyncio.get_running_loop(), threading.current_thread()))
        await asyncio.sleep(0.001)
        self._is_busy = False
        if text == "q":
            raise Rejected("it is a q")
        return text.lower()

    async def scorer(self, text):
        return len(await self.key(text))

    def options(self):
        pool = {"n": 32, "seed": 1, "temperature": 1, "distinct": True, "fill": True, "top": 3}
        return pool | {"regex": "[a-zA-Z]+", "key": self.key, "scorer": self.scorer}

    def check(self, answer):
        """Returns the only loop and thread that it has seen."""
        assert sorted(each.text.lower() for each in answer.top) == ["a", "b", "cc"]
        assert answer.text == "cc"
        assert "it is a q" in [each.invalid_reason for each in answer.response.candidates]
        (place,) = self.places
        return place


@pytest.fixture
def database(scripted):
    scripted.model.script = saying({"q": 4, "a": 3, "A": 3, "b": 2, "cc": 2})
    return Database()


def test_the_blocking_client_runs_coroutines_in_one_loop_of_its_own(scripted, database):
    loop, thread = database.check(scripted.client.generate("Go", **database.options()))
    assert loop.is_closed() and thread is threading.current_thread()


def test_the_blocking_client_runs_them_where_a_loop_is_running_too(scripted, database):
    tenant = contextvars.ContextVar("tenant")

    async def crash(text):
        raise LookupError(tenant.get())

    async def notebook():
        tenant.set("ann")
        with pytest.raises(LookupError, match=r"^ann$"):
            scripted.client.rank("Go", ["a"], key=crash)
        return scripted.client.stream("Go", **database.options()).answer()

    loop, thread = database.check(asyncio.run(notebook()))
    assert loop.is_closed() and not thread.is_alive()


def test_the_asyncio_client_awaits_them_in_the_callers_loop(scripted, database):
    async def calls():
        async with AsyncClient(scripted.addresses["grpc"]) as client:
            answer = await client.generate("Go", **database.options())
            assert (await client.stream("Go", **database.options()).answer()).seed == answer.seed
            assert (await client.rank("Go", ["b", "a", "A"], key=database.key)).agreement == 2 / 3
        assert database.check(answer)[0] is asyncio.get_running_loop()

    asyncio.run(calls())


def test_a_local_model_takes_a_key(tiny_model):
    def key(text):
        if text == "q":
            raise shortlist.Rejected("it is a q")
        return text.lower()

    with shortlist.local(tiny_model, threads=1) as client:
        answer = client.rank("Go", ["q", "b", "a", "A"], key=key)
    assert (answer.text.lower(), answer.agreement) == ("a", 2 / 3)


def test_the_servers_package_loads_the_client_only_for_rejected():
    program = "import sys, shortlist; print('grpc' in sys.modules, hasattr(shortlist, 'Client'))"
    assert run(sys.executable, "-c", program).stdout == "False False\n"
    assert shortlist.Rejected is Rejected
