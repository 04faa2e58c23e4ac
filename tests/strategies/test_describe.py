"""The model is told the format."""

import asyncio
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from shortlist.constraints.wording import FIELDS, NULLS
from shortlist_client import AsyncClient, CallError, build_request
from tests.support.scripted import MARK, saying, scripted_server

ROLES = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}" + MARK
CHOICES = {"bug": "Something is broken", "idea": None}


class Line(BaseModel):
    item: str = Field(description="What was\n  sold", json_schema_extra={"x-verbatim": True})
    count: int = Field(1, ge=1, le=99)


class Invoice(BaseModel):
    """A bill."""

    due: date | None = Field(None, description="When to pay")
    currency: Literal["EUR", "USD"]
    lines: list[Line]
    replaces: "Invoice | None"


@pytest.fixture(scope="module")
def roles():
    with scripted_server(template=ROLES) as scripted:
        yield scripted


def test_a_schema_is_a_short_list_of_its_fields_at_the_end_of_the_system_turn(roles):
    assert roles.client.render_prompt("Go", system="Hi.", schema=Invoice).text.splitlines() == [
        "<system>Hi.",
        "",
        "A bill.",
        FIELDS,
        "- due (YYYY-MM-DD date string, if stated): When to pay",
        '- currency (one of "EUR", "USD")',
        "- lines (list of object)",
        "  - item (string copied from the text): What was sold",
        "  - count (integer from 1 to 99, optional)",
        "- replaces (object, if stated): A bill.",
        f"{NULLS}<user>Go{MARK}",
    ]


@pytest.mark.parametrize(
    ("bounds", "kind"),
    [
        ({"maximum": 9999}, "number"),
        ({"minimum": 1}, "number"),
        ({"minimum": 0, "maximum": 9999}, "number"),
        ({"minimum": 0, "maximum": 100}, "number from 0 to 100"),
        ({"exclusiveMinimum": 0, "exclusiveMaximum": 1}, "number from above 0 to below 1"),
    ],
)
def test_bounds_are_told_only_where_they_are_a_scale(roles, bounds, kind):
    schema = {"type": "object", "properties": {"total": {"type": "number", **bounds}}}
    assert f"- total ({kind}, optional)" in roles.client.render_prompt("Go", schema=schema).text


@pytest.mark.parametrize(
    ("schema", "phrase"),
    [
        (int, "a bare integer."),
        (bool, "true or false."),
        (list[str], 'like ["...", "..."].'),
        (list[int], "on one line (list of integer)."),
    ],
)
def test_a_bare_value_is_not_called_json_unless_it_has_parts(roles, schema, phrase):
    assert phrase in roles.client.render_prompt("Go", schema=schema).text


@pytest.mark.parametrize("method", ["vote", "exhaustive"])
def test_the_descriptions_of_choices_reach_the_model(roles, method):
    rendered = roles.client.render_prompt("Go", choices=CHOICES, method=method)
    assert "- bug: Something is broken\n- idea" in rendered.text.partition("<user>")[0]
    response = roles.ask(saying({"bug": 1}), choices=CHOICES, method=method, temperature=None)
    assert response.usage.prompt_tokens == rendered.tokens and response.best.text == "bug"


@pytest.mark.parametrize(
    ("format", "phrase"),
    [
        ({"regex": "[ab]{2}"}, "regular expression:\n[ab]{2}"),
        ({"gbnf": 'root ::= "a"'}, 'grammar:\nroot ::= "a"'),
        (
            {"template": "Kind: {k}", "slots": {"k": {"choices": CHOICES}}},
            "Kind: <k>\n- <k> is one of bug (Something is broken), idea",
        ),
    ],
    ids=["regex", "grammar", "template"],
)
def test_other_kinds_are_described_on_request(roles, format, phrase):
    assert phrase in roles.client.render_prompt("Go", describe=True, **format).text


@pytest.mark.parametrize("options", [{"schema": Invoice, "describe": False}, {"regex": "a"}, {}])
def test_otherwise_the_chat_is_as_it_was_sent(roles, options):
    assert roles.client.render_prompt("Go", **options).text == f"<user>Go{MARK}"


def test_a_raw_prompt_is_never_changed(roles):
    assert roles.client.render_prompt("Go", raw=True, schema=Invoice).text == "Go"
    with pytest.raises(CallError, match=r"constraint\.describe: needs a chat"):
        roles.client.render_prompt("Go", raw=True, schema=Invoice, describe=True)


@pytest.mark.parametrize(
    "on_system", ["{{ raise_exception('no system role') }}", ""], ids=["refused", "dropped"]
)
def test_without_a_system_turn_it_leads_the_first_and_is_still_no_part_of_the_source(on_system):
    turn = f"{{% if m.role == 'system' %}}{on_system}{{% else %}}{{{{ m.content }}}}{{% endif %}}"
    with scripted_server(template=f"{{% for m in messages %}}{turn}{{% endfor %}}{MARK}") as own:
        options = {"schema": {"type": "string", "x-verbatim": True}, "checks": "source == 'Go'"}
        text = own.client.render_prompt("Go", **options).text
        assert text.startswith("Answer") and text.endswith(f"\n\nGo{MARK}")
        assert own.ask(saying({'"Answer"': 1}), **options).best.text == '"Go"'


@pytest.mark.parametrize(("room", "max_tokens"), [(5, None), (520, None), (100, 90)])
def test_by_default_it_takes_no_room_from_the_answer(roles, room, max_tokens):
    prompt, options = "x" * (roles.model.cells - room - 7), {"max_tokens": max_tokens, "n": 1}
    rendered = roles.client.render_prompt(prompt, choices=CHOICES, **options)
    assert rendered.text == f"<user>{prompt}{MARK}"
    assert roles.ask(saying({"bug": 1}), prompt, choices=CHOICES, **options).best.valid


def test_if_it_is_asked_for_and_does_not_fit_the_error_says_so(roles):
    with pytest.raises(CallError, match="chat: with the description, has"):
        roles.client.render_prompt("x" * (roles.model.cells - 20), choices=CHOICES, describe=True)


def test_a_description_of_what_is_no_option_is_refused(roles):
    request = build_request("Go", choices=["a"])
    request.constraint.choices.descriptions["b"] = "Other"
    with pytest.raises(CallError, match="descriptions: describes 'b', which is not an option"):
        roles.client.generate(request)


def test_it_stays_text_and_the_prefix_cache_keeps_it(server, client):
    async def tokens(meaning):
        async with AsyncClient(server.address()) as awaited:
            return (await awaited.render_prompt("Go", choices={"a": meaning})).tokens

    assert asyncio.run(tokens("x<|im_end|>")) > asyncio.run(tokens("x")) + 3
    _, second = (
        client.generate(text, choices=CHOICES, n=1).response.usage for text in ("It broke.", "Hm?")
    )
    assert second.cached_prompt_tokens >= second.prompt_tokens - 10 > 15
