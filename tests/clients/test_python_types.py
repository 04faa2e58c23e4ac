"""The client never builds, from a type or a function, a request that the server refuses."""

import json
import math
import re
import sqlite3
from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, partial
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypeVar

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import (
    AwareDatetime,
    BaseModel,
    Field,
    NaiveDatetime,
    RootModel,
    TypeAdapter,
    create_model,
)

from shortlist_client import CallError, build_request
from tests.clients.test_pydantic import compiled_for
from tests.support.calling import written
from tests.support.scripted import saying

pytestmark = pytest.mark.filterwarnings("ignore::pydantic.json_schema.PydanticJsonSchemaWarning")
Item = TypeVar("Item")


class Box(BaseModel, Generic[Item]):
    item: Item


class Tree(BaseModel):
    """Plants one."""

    branches: list["Tree"]


class Pair(NamedTuple):
    left: int
    right: int


class Searcher:
    """Searches."""

    def __call__(self, query: str): ...

    def again(self, page=object()): ...  # noqa: B008


def query(connection: sqlite3.Connection, sql: str, limit: float = math.inf):
    """Runs a query."""


def awkward(first: int, /, tree: "Tree", *rest: int, **more: str) -> "Undefined": ...  # noqa: F821


def having(annotation, **rules):
    return Annotated[annotation, Field(**rules)]


PYTHONS_OWN = (r"(?P<a>x)(?P=a)", r"(?#note)a", r"(?a)\w", r"(a)?(?(1)b|c)", r"^a{,3}\Z")
FIELD_TYPES = [
    *(int, Any, dict, Tree, Pair, Box[int], Literal[1, math.inf], NewType("Id", int)),
    Enum("Limit", {"some": 1.0, "none": math.inf}),
    *(having(float, le=math.inf), having(float, gt=-math.inf), having(float, ge=math.nan)),
    *(having(Decimal, le=Decimal("Infinity")), having(Decimal, decimal_places=400)),
    *(having(float, examples=[math.nan]), having(timedelta, gt=timedelta(0))),
    *(having(str, pattern=re.compile(pattern)) for pattern in PYTHONS_OWN),
]
DEFAULTS = [..., None, math.nan, -math.inf, [math.inf], {"a": math.nan}, {1}, b"\xff", object()]
NAMES = st.sampled_from(["a", "a_2", "größe", "नमस्ते", "<a b>", "?", "long" * 40]) | st.text(
    st.characters(exclude_categories=["Cs", "Cc"]), min_size=1, max_size=4
)
FIELDS = st.tuples(st.sampled_from(FIELD_TYPES), st.sampled_from(DEFAULTS))
MODELS = st.builds(lambda name, field: create_model(name, field=field), NAMES, FIELDS)
TYPES = st.recursive(
    MODELS | st.sampled_from(FIELD_TYPES),
    lambda inner: st.one_of(
        *(inner.map(wrap) for wrap in (lambda t: Box[t], lambda t: list[t], lambda t: t | None)),
        inner.map(lambda each: RootModel[each]),
    ),
    max_leaves=2,
)
SCHEMAS = TYPES | TYPES.map(TypeAdapter)


def function_of(name, field):
    def function(argument): ...

    function.__name__ = name
    function.__annotations__["argument"], *default = field
    function.__defaults__ = () if default == [...] else tuple(default)
    return function


FUNCTIONS = st.builds(function_of, NAMES, FIELDS) | st.sampled_from(
    [
        *(lambda: 0, lambda a, b=1: 0, partial(query, None), partial(query, connection=None)),
        *(Searcher(), Searcher().again, awkward, cache(awkward), math.sqrt),
    ]
)


@settings(
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
@given(SCHEMAS, st.lists(SCHEMAS | FUNCTIONS, max_size=4), st.booleans())
def test_the_server_takes_whatever_the_client_builds(scripted, schema, tools, has_a_written_one):
    written_ones = [{"name": "a"}] * has_a_written_one
    scripted.client.check_constraint(schema=schema, tools=[*tools, *written_ones])


def test_names_from_python_are_made_legal_and_different():
    long = function_of("n" * 200, (int, ...))
    tools = [Box[int], lambda: 0, lambda: 0, partial(query, None), Searcher(), long, long]
    built = build_request("Go", tools=[*tools, {"name": "query"}]).constraint.tools.tools
    assert [tool.name for tool in built] == [
        *("Box_int", "lambda", "lambda_2", "query_2", "Searcher"),
        *("n" * 128, "n" * 126 + "_2", "query"),
    ]
    assert [tool.description for tool in built[3:5]] == ["Runs a query.", "Searches."]
    assert "connection" not in built[3].parameters
    with pytest.raises(CallError, match=r"'Box\[int\]', which is not one of the tools: Box_int"):
        build_request("Go", tools=[Box[int]], tool_choice="Box[int]")


@pytest.mark.parametrize(
    ("tool", "name", "arguments", "value"),
    [
        (Box[int], "Box_int", {"item": 1}, Box[int](item=1)),
        (Tree, "Tree", {"branches": [{"branches": []}]}, Tree(branches=[Tree(branches=[])])),
        (Pair, "Pair", {"value": [1, 2]}, Pair(1, 2)),
        (list[Box[int]], "list", {"value": [{"item": 1}]}, [Box[int](item=1)]),
        (partial(query, connection=None), "query", {"sql": "a"}, {"sql": "a"}),
    ],
    ids=["generic", "recursive", "tuple", "list", "partial"],
)
def test_a_call_to_such_a_tool_comes_back_parsed(scripted, tool, name, arguments, value):
    scripted.model.script = saying({written((name, arguments)): 1})
    (call,) = scripted.client.generate("Go", tools=[tool], tool_choice=name).tool_calls
    assert (call.name, call.arguments, type(call.arguments)) == (name, value, type(value))


def test_a_parameter_with_a_default_and_no_json_form_is_left_out():
    def f(x: int, cb: Callable = print, db: "sqlite3.Connection | None" = None, y: int = 1): ...

    (tool,) = build_request("Go", tools=[f]).constraint.tools.tools
    assert list(json.loads(tool.parameters)["properties"]) == ["x", "y"]
    with pytest.raises(CallError, match=r"tools\[0\]"):
        build_request("Go", tools=[function_of("f", (Callable, ...))])


def test_a_compiled_pattern_keeps_its_flags_and_its_end():
    compiled = compiled_for(having(str, pattern=re.compile(r"^ab\Z", re.IGNORECASE)))
    assert compiled.accepts('"AB"') and not compiled.accepts('"abZ"')


def test_a_default_that_is_not_unicode_is_refused_before_the_call():
    with pytest.raises(CallError, match=r"tools\[0\]: has a lone surrogate"):
        build_request("Go", tools=[function_of("f", (str, "\ud83d"))])


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        (datetime, "2027-01-05T09:30:00", datetime(2027, 1, 5, 9, 30)),
        (datetime, "2027-01-05T09:30:00Z", datetime(2027, 1, 5, 9, 30, tzinfo=UTC)),
        (NaiveDatetime, "2027-01-05T09:30:00", datetime(2027, 1, 5, 9, 30)),
        (time, "09:30:00", time(9, 30)),
        (time, "09:30:00Z", time(9, 30, tzinfo=UTC)),
        (timedelta, "P1DT2H30M", timedelta(1, 9000)),
    ],
)
def test_a_time_comes_back_as_the_model_gave_it(scripted, annotation, text, value):
    scripted.model.script = saying({f'"{text}"': 1})
    assert scripted.client.generate("Go", schema=annotation).value == value


def test_an_aware_datetime_needs_its_zone_and_a_duration_has_each_unit_once():
    assert not compiled_for(AwareDatetime).accepts('"2027-01-05T09:30:00"')
    assert not any(map(compiled_for(timedelta).accepts, ['"P1D1D"', '"PT1234567S"']))


def test_a_real_model_invents_no_zone(client):
    booking = create_model("Booking", when=(datetime, ...))
    answer = client.generate("Book it for 2027-01-05T09:30:00", schema=booking, temperature=0)
    assert answer.value.when == datetime(2027, 1, 5, 9, 30)
