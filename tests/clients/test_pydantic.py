"""What we call valid, Pydantic accepts."""

import json
import random
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, TypeAdapter, ValidationError, create_model, field_validator
from typing_extensions import TypedDict

from shortlist.constraints.kinds import JsonSchema
from shortlist_client import CallError, NoValidCandidate, build_request
from tests.support.matching import Compiled
from tests.support.scripted import saying

ID = "123e4567-e89b-42d3-a456-426614174000"
NOW = datetime.now(UTC)
AROUND_NOW = tuple(str(date.today() + timedelta(days)) for days in (-1, 0, 1))
Size = IntEnum("Size", "S M")


class Order(BaseModel):
    item: str = Field(json_schema_extra={"x-verbatim": True})
    count: int = Field(ge=1, le=99)


@dataclass
class Point:
    x: int


class Pair(NamedTuple):
    left: bool
    right: float


class Row(TypedDict):
    n: int


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel, json_schema_mode_override="serialization"):
    kind: Literal["dog"] = "dog"
    price: Decimal


def named(*names, example):
    return [(getattr(pydantic, name), example) for name in names]


def bounded(annotation, example, **bounds):
    return Annotated[annotation, Field(**bounds)], example


EXAMPLES = [
    *[(int, -7), (float, 1.5e-7), (str, "é\n"), (bool, True), (bytes, "ab"), (None, None)],
    *[(Decimal, "1060.00"), (Decimal, 2.5), (Fraction, "-1/3"), (complex, "1+2.5j")],
    bounded(Decimal, 999.99, max_digits=5, decimal_places=2, gt=0),
    bounded(Decimal, "-12.34", max_digits=4),
    bounded(Decimal, "0.25", max_digits=2, decimal_places=2),
    bounded(int, 12, gt=0, multiple_of=4),
    bounded(float, 0.25, gt=0, lt=1),
    *[(date, "2024-02-29"), (time, "23:59:59Z"), (timedelta, "P1DT2H30M")],
    (datetime, "2024-02-29T10:00:00.5+05:30"),
    bounded(date, "2020-01-02", gt=date(2020, 1, 1), le=date(2031, 10, 9)),
    *named("AwareDatetime", "PastDatetime", example="2001-01-01T00:00:00Z"),
    *named("NaiveDatetime", example="2000-02-29T10:30:00"),
    *named("FutureDatetime", example="2999-01-01T00:00:00Z"),
    *[(pydantic.PastDate, "1999-12-31"), (pydantic.FutureDate, "2999-01-01")],
    *[(getattr(pydantic, f"UUID{n}"), ID.replace("-4", f"-{n}", 1)) for n in (1, 3, 4, 5, 6, 7, 8)],
    (UUID, ID),
    *named("AnyUrl", "AnyHttpUrl", "HttpUrl", example="https://a-b.example.org:8443/x?q=%20#top"),
    *[(pydantic.AnyUrl, "mailto:a@example.org"), (pydantic.FileUrl, "file:///tmp/a.txt")],
    *[(pydantic.FtpUrl, "ftp://192.0.2.1/a"), (pydantic.WebsocketUrl, "wss://[::1]/feed")],
    (pydantic.PostgresDsn, "postgresql+asyncpg://me:secret@a:5432,b/db"),
    *[(pydantic.RedisDsn, "redis://localhost/0"), (pydantic.MongoDsn, "mongodb://a,b/db")],
    *[(pydantic.AmqpDsn, "amqp://a"), (pydantic.KafkaDsn, "kafka://a:9092")],
    *[(pydantic.EmailStr, "a.b+c@example.org"), (pydantic.NameEmail, "Ana Ruiz <a@example.org>")],
    *[(IPv4Address, "192.0.2.1"), (IPv6Address, "2001:db8::1"), (pydantic.IPvAnyAddress, "::")],
    *[(IPv4Interface, "192.0.2.1/24"), (IPv6Interface, "::1/64")],
    (pydantic.IPvAnyInterface, "192.0.2.1/8"),
    *[(pydantic.ByteSize, "1.5 GiB"), (pydantic.SecretStr, "s"), (Path, "/a b")],
    *[(pydantic.Base64Bytes, "aGk="), (pydantic.Base64UrlBytes, "-_8=")],
    *[(pydantic.StrictInt, 1), (pydantic.StrictFloat, 1.5), (pydantic.FiniteFloat, 1e100)],
    (pydantic.constr(strip_whitespace=True, min_length=2), "a b"),
    *[(Size, 2), (Enum("Colour", {"R": "red"}), "red"), (Literal["a", 1, None], 1)],
    *[(Point, {"x": 1}), (Pair, [True, 1.0]), (Row, {"n": 1}), (tuple[int, ...], [1, 2])],
    *[(set[int], [2, 1]), (frozenset[str], ["a"]), (deque[bool], [True])],
    *[(dict[int, str], {"-12": "a"}), (dict[pydantic.PositiveInt, bool], {"3": True})],
    *[(dict[float, int], {"1.5": 1}), (dict[bool, int], {"true": 1}), (dict[Size, int], {"2": 1})],
    *[(dict[UUID, int], {ID: 1}), (dict[date, int], {"2024-02-29": 1})],
    *[(dict[Literal["a", "b"], int], {"b": 1}), (dict[Decimal, int], {"1.50": 1})],
    (dict[pydantic.constr(pattern="^a"), int], {"ab": 1}),
    bounded(Cat | Dog, {"kind": "cat"}, discriminator="kind"),
    bounded(datetime, "2020-01-01T23:00:00-05:00", ge=datetime(2020, 1, 2, tzinfo=UTC)),
    (dict[pydantic.conint(ge=1, le=5), int], {"5": 1}),
    *[(pydantic.EmailStr, "Bob@Example.COM"), (pydantic.HttpUrl, "HTTPS://r3---my_host.example/")],
    *[(pydantic.AnyUrl, "s3://1_bucket/k"), (pydantic.AnyUrl, "sqlite:///a.db")],
    (pydantic.RedisDsn, "redis://:secret@db_1:6379/0"),
    *[(Counter[int], {"1": 2}), (OrderedDict[int, int], {"1": 2})],
]


def compiled_for(annotation):
    return Compiled(JsonSchema(build_request("", schema=annotation).constraint.json_schema))


def is_about_the_hour(error):
    """Within a day of now, only the client can judge whether a moment is past."""
    is_about_now = error["type"] in ("datetime_past", "datetime_future")
    return is_about_now and error["input"].startswith(AROUND_NOW)


def require_acceptance(annotation, compiled, seeds):
    """Returns how many of the texts that the mask wrote were valid."""
    valid = list(filter(compiled.is_valid, (compiled.write(random.Random(s)) for s in seeds)))
    for text in valid:
        try:
            TypeAdapter(annotation).validate_json(text)
        except ValidationError as error:
            assert any(map(is_about_the_hour, error.errors())), error
    return len(valid)


@pytest.mark.parametrize(("annotation", "example"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_each_type_allows_a_usual_value_and_nothing_that_pydantic_rejects(annotation, example):
    wrapped = create_model("Wrapped", value=(annotation, ...))
    compiled = compiled_for(wrapped)
    assert compiled.accepts(json.dumps({"value": example}, ensure_ascii=False))
    assert require_acceptance(wrapped, compiled, range(12)) > 5


def model_of(annotations):
    fields = {f"f{n}": (each, ... if n % 2 else None) for n, each in enumerate(annotations)}
    return create_model("Generated", **fields)


ANNOTATIONS = st.recursive(
    st.sampled_from([annotation for annotation, _ in EXAMPLES if annotation]),
    lambda inner: st.one_of(
        inner.map(lambda each: list[each]),
        inner.map(lambda each: each | None),
        inner.map(lambda each: dict[int, each]),
        st.tuples(inner, inner).map(lambda pair: tuple[pair]),
        st.tuples(inner, inner).map(lambda pair: pair[0] | pair[1]),
        st.lists(inner, min_size=1, max_size=3).map(model_of),
    ),
    max_leaves=4,
)


@settings(max_examples=80, suppress_health_check=[HealthCheck.too_slow])
@given(st.lists(ANNOTATIONS, min_size=1, max_size=3).map(model_of))
def test_for_any_model_what_is_called_valid_is_accepted(model):
    assert require_acceptance(model, compiled_for(model), range(4))


@pytest.mark.parametrize(
    ("annotation", "bad", "good"),
    [
        (IPv4Network, "172.17.0.0/12", "172.16.0.0/12"),
        (ZoneInfo, "Europe/Atlantis", "UTC"),
        (pydantic.Base64Str, "/w==", "aGk="),
        (pydantic.Json[list[int]], "[1", "[1]"),
        (pydantic.DirectoryPath, "/no/such/folder", "/"),
        (pydantic.PastDatetime, (NOW + timedelta(hours=6)).isoformat(), NOW.isoformat()),
    ],
    ids=["network", "zone", "base64", "json", "folder", "hour"],
)
def test_what_no_schema_can_say_the_client_judges(scripted, annotation, bad, good):
    scripted.model.script = saying({json.dumps(bad): 3, json.dumps(good): 1})
    response = scripted.client.generate("Go", schema=annotation, n=16, seed=1).response
    assert {json.loads(c.text): c.valid for c in response.candidates} == {bad: False, good: True}


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (list[Order], '[{"item": "mugs", "count": 3}]', [Order(item="mugs", count=3)]),
        (TypeAdapter(set[int]), "[1]", {1}),
        (Point | None, '{"x": 1}', Point(1)),
        (Annotated[Decimal, Field(gt=0)], "1.5", Decimal("1.5")),
        (bool, "true", True),
        (dict[str, Any], '{"a": []}', {"a": []}),
    ],
    ids=["list", "adapter", "union", "annotated", "bool", "dict"],
)
def test_schema_takes_whatever_a_type_adapter_does(scripted, schema, text, value):
    scripted.model.script = saying({text: 1})
    assert scripted.client.generate("mugs", schema=schema).value == value


@pytest.mark.parametrize("schema", [object(), type("Opaque", (), {})])
def test_what_it_does_not_take_is_refused(schema):
    with pytest.raises(CallError, match="neither JSON nor a type"):
        build_request("Go", schema=schema)


@pytest.mark.parametrize(
    ("annotation", "quoted"),
    [
        (pydantic.EmailStr, "ann@example.org"),
        (pydantic.HttpUrl, "https://example.org"),
        (date, "2031-01-05"),
    ],
    ids=["email", "url", "date"],
)
def test_a_verbatim_value_of_such_a_type_is_one_that_it_accepts(annotation, quoted):
    verbatim = Annotated[annotation, Field(json_schema_extra={"x-verbatim": True})]
    schema = JsonSchema(build_request("", schema=verbatim).constraint.json_schema)
    texts = Compiled(schema, "ann@example.org or https://example.org by 2031-01-05").everything()
    assert json.dumps(quoted) in texts and all(map(TypeAdapter(annotation).validate_json, texts))


def test_a_models_own_schema_is_still_used():
    class Fixed(BaseModel):
        @classmethod
        def model_json_schema(cls):
            return {"const": {}}

    assert build_request("Go", schema=Fixed).constraint.json_schema == '{"const": {}}'


class Even(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def require_even(cls, n):
        if n % 2:
            raise ValueError("it is odd")
        return n


@pytest.mark.parametrize("options", [{}, {"top": 1}])
def test_if_a_validator_rejects_the_winner_the_next_in_the_ranking_is_taken(scripted, options):
    scripted.model.script = saying({'{"n": 1}': 5, '{"n": 2}': 3, '{"n": 4}': 2})
    answer = scripted.client.generate("Go", schema=Even, n=24, seed=1, **options)
    response = answer.response
    assert answer.value == Even(n=2) and response.ranking[0] == response.best.index
    assert scripted.client.generate("Go", schema=Even, seed=answer.seed).text == answer.text
    reasons = {c.invalid_reason for c in response.candidates if not c.valid}
    assert reasons == {"Even rejects it at /n: Value error, it is odd"}


def test_if_it_rejects_all_the_error_is_both_ours_and_pydantics(scripted):
    scripted.model.script = saying({'{"n": 1}': 1})
    with pytest.raises(NoValidCandidate, match=r"it is odd \(x2\)") as caught:
        scripted.client.stream("Go", schema=Even, n=2).answer()
    assert isinstance(caught.value, ValidationError) and caught.value.errors()[0]["loc"] == ("n",)
    assert str(caught.value.errors()[0]["ctx"]["error"]) == "it is odd"


def test_the_readmes_model_gets_just_its_own_keys_from_a_real_model(client):
    answer = client.generate("Send me 3 blue mugs, please.", schema=Order, n=8, seed=1)
    assert all(json.loads(c.text).keys() == {"item", "count"} for c in answer.response.candidates)
