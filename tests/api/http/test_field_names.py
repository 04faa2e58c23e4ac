"""An error names the field that the caller sent, and never one of the proto's."""

import json
import re
from urllib.error import HTTPError

import pytest

from harness.servers import fetch
from tests.support.scripted import saying

SCHEMA = {"type": "object"}
FUNCTION = {"name": "f", "description": "d", "parameters": SCHEMA}
USER = {"role": "user", "content": [{"type": "text", "text": "Go"}]}
CALL = {"name": "f", "arguments": "{}"}
BODIES = {
    "chat/completions": {
        "messages": [
            USER,
            {"role": "assistant", "tool_calls": [{"id": "1", "function": CALL}]},
            {"role": "tool", "tool_call_id": "1", "content": "a"},
        ],
        "tools": [{"type": "custom"}, {"type": "function", "function": FUNCTION}],
        "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
        **{"system": "s", "stop": ["", "z"], "max_completion_tokens": 1, "top_logprobs": 1},
        **{"n": 1, "best_of": 2, "repetition_penalty": 1, "mirostat": 2, "mirostat_tau": 1},
    },
    "completions": {
        **{"prompt": ["a", "b"], "n_predict": 1, "logprobs": 1, "echo": True, "n_cmpl": 1},
        **{"structured_outputs": {"choice": ["a"]}, "top_p": 1, "seed": 1, "checks": "true"},
    },
    "responses": {
        "input": [
            USER,
            {"type": "reasoning"},
            {"type": "function_call", "call_id": "1", **CALL},
            {"type": "function_call_output", "call_id": "1", "output": "a"},
        ],
        "tools": [{"type": "namespace", "name": "n", "tools": [FUNCTION]}],
        "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
        **{"instructions": "s", "max_output_tokens": 1, "n": 2, "reasoning": {"max_tokens": 1}},
    },
}
WRONG = (-7, 10**6, "( \ud800", "( x", [[]], {"type": 1})


def with_one_wrong(value):
    """Copies of the value, each with one part of it replaced."""
    yield from WRONG
    if isinstance(value, dict):
        for key, part in value.items():
            yield from (value | {key: wrong} for wrong in with_one_wrong(part))
    elif isinstance(value, list):
        for at, part in enumerate(value):
            yield from ([*value[:at], wrong, *value[at + 1 :]] for wrong in with_one_wrong(part))


def has_path(value, path):
    for key, place in re.findall(r"(\w+)|\[(\d+)\]", path):
        try:
            value = value[key or int(place)]
        except (LookupError, TypeError):
            return False
    return True


@pytest.mark.parametrize("route", BODIES)
def test_whatever_part_is_wrong_the_error_names_a_part_of_the_body(scripted, route):
    scripted.model.script = saying({"": 1})
    url, errors = f"http://{scripted.addresses['http']}/v1/{route}", []
    fetch(url, BODIES[route])
    for body in list(with_one_wrong(BODIES[route]))[len(WRONG) :]:
        try:
            fetch(url, body)
        except HTTPError as reply:
            with reply:
                error = json.load(reply)["error"]
            assert reply.code == 400, body
            errors.append((body, error["param"], error["message"]))
    assert len(errors) > 60
    for body, field, message in errors:
        is_absent = message.endswith("is missing") or "is ''" in message
        assert has_path(body, field.rpartition(".")[0] if is_absent else field), (message, body)
        assert message.startswith(f"{field}: ")


@pytest.mark.parametrize(
    ("route", "field", "body"),
    [
        ("chat/completions", "guided_grammar", {"guided_grammar": "start: missing"}),
        ("chat/completions", "guided_grammar", {"guided_grammar": "root ::= missing"}),
        ("chat/completions", "grammar", {"grammar": 'root ::= "a'}),
        ("chat/completions", "guided_regex", {"guided_regex": "("}),
        ("chat/completions", "guided_json", {"guided_json": {"type": "text"}}),
        ("chat/completions", "stop[1]", {"stop": ["", "z" * 999]}),
        ("chat/completions", "thinking_token_budget", {"thinking_token_budget": -2}),
        ("responses", "structured_outputs.grammar", {"structured_outputs": {"grammar": "a: ("}}),
        ("responses", "input", {"input": "a" * 5000}),
        ("responses", "max_output_tokens", {"max_output_tokens": 0}),
        ("completions", "prompt[1]", {"prompt": ["a", "a" * 5000], "max_tokens": 1}),
    ],
)
def test_a_fault_that_is_found_late_has_the_callers_name_too(refusal, route, field, body):
    assert refusal(route, **body)["param"] == field
