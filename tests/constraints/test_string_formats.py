"""Times, durations and the other values of `format`."""

import json
import random
import re
from contextlib import suppress
from datetime import datetime, time, timedelta
from ipaddress import IPv6Address
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from shortlist.constraints.kinds import JsonSchema
from shortlist.constraints.schema.formats import PATTERNS
from tests.support.matching import Compiled, dumps
from tests.support.scripted import saying

LOCAL = "2027-01-05T09:30:00"
DAY_AND_TIME, ZONE = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", r"(Z|[+-]\d\d:\d\d)"


def string(format, **keywords):
    return {"type": "string", "format": format, **keywords}


class Booking(BaseModel):
    starts_at: datetime
    ends_at: datetime | None
    reminders: list[time]
    length: timedelta


@pytest.mark.parametrize(
    ("schema", "given"),
    [
        (string("date-time", pattern=f"^{DAY_AND_TIME}{ZONE}?$"), LOCAL),
        (string("date-time", pattern=f"^{DAY_AND_TIME}{ZONE}?$"), f"{LOCAL}+02:00"),
        (string("date-time", pattern=f"{DAY_AND_TIME}Z?"), LOCAL),
        (string("date-time", allOf=[{"pattern": f"^{DAY_AND_TIME}$"}]), LOCAL),
        (string("date-time", pattern=r"^[\d-]{10} \d\d:\d\d$"), "2027-01-05 09:30"),
        (string("time", pattern=rf"^\d\d:\d\d:\d\d{ZONE}?$"), "09:30:00"),
        (string("time", pattern=r"^\d\d:\d\d$"), "09:30"),
        (string("duration", pattern=r"^PT(\d+H)?([\d.]+S)?$"), "PT1H30.5S"),
    ],
)
def test_a_pattern_that_spells_out_the_value_decides_how_it_is_written(scripted, schema, given):
    best = scripted.ask(saying({dumps(given): 1}), schema=schema).best
    assert best.valid and json.loads(best.text) == given


def test_the_day_and_the_time_must_still_be_real():
    compiled = Compiled(string("date-time", pattern=f"^{DAY_AND_TIME}{ZONE}?$"))
    for text in ("2027-02-29T09:30:00", "2027-01-05T24:30:00", f"{LOCAL}+24:00"):
        assert not compiled.is_valid(dumps(text))


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"pattern": "^(?:2027|2028)-"},
        {"pattern": f"{ZONE}$"},
        {"pattern": f"^{DAY_AND_TIME}{ZONE}?$", "allOf": [{"pattern": "Z$"}]},
    ],
    ids=str,
)
def test_otherwise_a_time_is_as_rfc_3339_has_it(keywords):
    field = string("date-time", title="When it starts", **keywords)
    compiled = Compiled({"properties": {"start": field}})
    assert compiled.accepts(dumps({"start": f"{LOCAL}Z"}))
    for text in (LOCAL, "2027-01-05T09:30Z", "2027-01-05 09:30:00Z"):
        assert not compiled.accepts(dumps({"start": text}))


def test_pydantics_own_schema_gives_times_as_they_were_given(scripted):
    given = {"starts_at": LOCAL, "ends_at": LOCAL, "reminders": ["09:00"], "length": "PT1H30S"}
    best = scripted.ask(saying({dumps(given): 1}), schema=Booking.model_json_schema()).best
    assert json.loads(best.text) == given
    assert Booking.model_validate_json(best.text).starts_at.tzinfo is None


def test_pydantic_reads_the_times_that_the_mask_writes_for_it():
    compiled = Compiled(Booking.model_json_schema())
    for text in (compiled.write(random.Random(seed)) for seed in range(60)):
        if compiled.is_valid(text):
            small = re.sub(r"(?<![\d.])(\d\d)\d+(?=[.\d]*[YMWDHS])", r"\1", text)
            assert Booking.model_validate_json(small)


FOR_PYDANTIC = Compiled(Booking.model_json_schema())


@given(st.datetimes(), st.times(), st.timedeltas())
def test_the_mask_writes_the_times_that_pydantic_does(moment, reminder, length):
    booking = Booking(starts_at=moment, ends_at=None, reminders=[reminder], length=length)
    assert FOR_PYDANTIC.accepts(dumps(booking.model_dump(mode="json")))


def test_a_schema_that_names_its_draft_is_not_pydantics():
    schema = Booking.model_json_schema() | {"$schema": "http://json-schema.org/draft-07/schema#"}
    value = {"starts_at": LOCAL, "ends_at": None, "reminders": [], "length": "P1D"}
    assert not Compiled(schema).accepts(dumps(value))


def test_the_model_is_told_the_format_by_its_usual_name():
    description = JsonSchema(dumps(Booking.model_json_schema())).outline().description
    assert "- starts_at (date-time string)" in description
    assert "- length (ISO 8601 duration string)" in description


IPV6 = Compiled(string("ipv6"))


@pytest.mark.parametrize("end", ["", "1", "10.2.3.4", "10.2.3"])
def test_an_ipv6_address_is_masked_exactly(end):
    for before, after in product(range(10), repeat=2):
        groups = ["aB"] * after + [end] * bool(end)
        shortened = f"{':'.join(['f'] * before)}::{':'.join(groups)}"
        for text in (shortened, ":".join(groups)):
            assert IPV6.accepts(dumps(text)) == is_ipv6(text), text


def is_ipv6(text):
    with suppress(ValueError):
        return bool(IPv6Address(text).exploded)
    return False


@pytest.mark.parametrize(
    ("format", "start", "end"),
    [
        ("date-time", f"{LOCAL}.", "Z"),
        ("iso-date-time", f"{LOCAL}.", ""),
        ("time", "09:30:00.", "Z"),
        ("iso-time", "09:30:00.", ""),
        ("duration", "P", "D"),
        ("duration", "P1DT2H", "M"),
        ("iso-duration", "PT", "S"),
        ("iso-duration", "PT1.", "S"),
        ("uri", "https://a.io:", ""),
        ("uri", "https://a.io/", ""),
        ("email", "a", "@b.io"),
        ("email", "a@b", ".io"),
        ("hostname", "a", ".io"),
        ("ipv6", "::", ""),
    ],
)
@pytest.mark.parametrize("beside", [{}, {"pattern": "^.+$"}], ids=["alone", "with a pattern"])
def test_every_run_of_digits_ends(format, start, end, beside):
    compiled = Compiled(string(format, **beside))
    assert compiled.accepts(dumps(f"{start}123{end}"))
    assert not compiled.can_write(dumps(f"{start}{'1' * 81}{end}"))


def test_a_duration_is_masked_exactly():
    compiled = Compiled(string("duration"))
    for good in ("P1Y2M3DT4H5M6S", "P2W", "PT90M", "P1M", "P3DT4H"):
        assert compiled.accepts(dumps(good))
    for bad in ("P", "PT", "P1DT", "P1Y3D", "PT1H6S", "P2W1D", "PT1.5S", "P1H"):
        assert not compiled.accepts(dumps(bad))


@pytest.mark.parametrize("format", PATTERNS)
def test_a_format_that_is_said_to_be_masked_writes_only_what_is_valid(format):
    compiled = Compiled(string(format))
    texts = [compiled.write(random.Random(seed)) for seed in range(10)]
    assert (any if compiled.mask.checked_afterwards else all)(map(compiled.is_valid, texts))


def test_a_real_model_keeps_a_time_as_it_was_given(client):
    class Visit(BaseModel):
        when: datetime

    for schema in (Visit, Visit.model_json_schema()):
        best = client.generate(f"Book it for {LOCAL}", schema=schema, temperature=0).response.best
        assert best.text == dumps({"when": LOCAL})
