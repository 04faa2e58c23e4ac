"""Small inputs that hang, abort or segfault a library. The server and other callers live on."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.misbehaving import SLOW_MASK
from shortlist.limits import DRAW_SECONDS
from shortlist.sandbox import processes
from shortlist.sandbox.masks import StepResult
from shortlist_client import CallError, Delta
from tests.support.scripted import endless, saying

CHAIN = {f"d{n}": {"items": {"$ref": f"#/$defs/d{n + 1}"}} for n in range(2000)} | {"d2000": {}}
HOSTILE = [
    {"kbnf": "start ::= #'a{1000000}';"},
    {"template": "{a}", "slots": {"a": {"regex": "((a{1000}){1000}){1000}"}}},
    {"kbnf": "start ::= #'((a{1000}){1000}){1000}';"},
    {"kbnf": "start ::= #'[ab]*a[ab]{30}' | '(' start ')';"},
    {"kbnf": "start ::= " + "(" * 20_000 + "'a'" + ")" * 20_000 + ";"},
    {"kbnf": "start ::= 'a'" + "?" * 200_000 + ";"},
    {"schema": {"$ref": "#/$defs/d0", "$defs": CHAIN}},
    {"schema": {"$ref": "#"}},
    {"lark": "start: r0\n" + "".join(f'r{n}: "a" r{n + 1}\n' for n in range(3000)) + 'r3000: "a"'},
    {"gbnf": 'root ::= "a"' + "+" * 50_000},
    {"regex": "(" * 50_000 + ")" * 50_000},
]


@pytest.mark.slow
def test_each_is_refused_while_another_caller_keeps_streaming(scripted):
    def refusal(options):
        with pytest.raises(CallError) as caught:
            scripted.client.check_constraint(**options)
        return caught.value

    with ThreadPoolExecutor(2) as pool:
        refusals, streams = [pool.submit(refusal, options) for options in HOSTILE], 0
        while not all(future.done() for future in refusals):
            stream = scripted.stream(endless, regex="[ab]{200}")
            assert "".join(e.text for e in stream if isinstance(e, Delta)) == stream.answer().text
            streams += 1
    assert streams > 1
    for options, future in zip(HOSTILE, refusals, strict=True):
        assert future.result().field.startswith("constraint."), str(options)[:60]


def test_a_pattern_cannot_backtrack_for_ever(scripted):
    script = saying({f'"{"a" * 60}"': 1})
    response = scripted.ask(script, schema={"type": "string", "pattern": r"^(a|a)*\1(?=b)"})
    assert not response.candidates[0].valid


def test_a_reference_to_a_url_or_a_file_is_refused_and_nothing_is_read(scripted, tmp_path):
    (file := tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"
        for target in (url, file.as_uri(), str(file)):
            for schema in ({"$ref": target}, {"not": {"$ref": target}}):
                with pytest.raises(CallError, match="json_schema"):
                    scripted.client.check_constraint(schema=schema)
        scripted.client.check_constraint(schema={"$schema": url, "$id": url})
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


FLOOD = {"const": "x" * 60_000}
FORKED_FLOOD = {
    "type": "array",
    "prefixItems": [{"enum": list("abcdefghijklmnopqrstuvwxyz")}, FLOOD],
}
FORKED_FLOOD["minItems"] = 2
HUGE_CONSTANTS = {"items": {"const": "x" * 10_000}, "minItems": 10**9}


def test_text_that_is_forced_without_end_after_a_choice_ends_its_candidates(scripted):
    response = scripted.ask(endless, n=64, temperature=100, max_tokens=20, schema=FORKED_FLOOD)
    assert "without end" in "".join(c.invalid_reason for c in response.candidates)
    assert not response.ranking


def test_the_branches_of_one_draw_share_a_limit(scripted, monkeypatch):
    receive = processes._reply

    def as_if_slow(*arguments):
        match reply := receive(*arguments):
            case (StepResult() as result, _, size):
                return result, DRAW_SECONDS / 10, size
        return reply

    monkeypatch.setattr(processes, "_reply", as_if_slow)
    letters = {"temperature": 100, "regex": "[a-z]{20}"}
    assert scripted.ask(endless, n=4, **letters).best.valid
    with pytest.raises(CallError, match=f"limit of {DRAW_SECONDS:g} s a token"):
        scripted.ask(endless, n=64, **letters)


@pytest.mark.parametrize(
    "format",
    [
        SLOW_MASK,
        {"gbnf": 'root ::= [a-z] x\nx ::= "c" x'},
        {"schema": {"type": "array", "prefixItems": [{"type": "boolean"}]} | HUGE_CONSTANTS},
    ],
    ids=["minutes", "forced without end", "gigabytes"],
)
def test_a_mask_that_runs_away_after_the_first_is_stopped(scripted, format):
    scripted.client.check_constraint(**format)
    with pytest.raises(CallError, match="finding the tokens that it allows") as refusal:
        scripted.ask(endless, timeout=20, **format)
    assert refusal.value.field.startswith("constraint.")
    assert scripted.ask(endless, regex="a").best.valid
