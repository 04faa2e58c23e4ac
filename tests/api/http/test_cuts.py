"""Every route says when an answer was cut or changed, whole or streamed."""

import json

import pytest

from harness.servers import fetch
from tests.support.scripted import MARK, endless, saying

ROUTES = {
    "chat/completions": {"messages": [{"role": "user", "content": "Go"}]},
    "completions": {"prompt": f"Go{MARK}"},
    "responses": {"input": "Go"},
}


def thinking_on(text):
    return saying({"": 1})(b"") if b"Answer:" in text else endless(text)


CUTS = {
    "max_tokens": (endless, {"max_tokens": 3}, ("finish_reason", "FINISH_REASON_LENGTH")),
    "constraint": (
        saying({'"Our Favorite"': 1}),
        {"schema": {"type": "string", "maxLength": 11}},
        ("forced_end", True),
    ),
    "reasoning": (thinking_on, {"reasoning": 3}, ("reasoning_cut", True)),
}


@pytest.fixture(params=[*ROUTES])
def route(request):
    return request.param


@pytest.fixture(params=[{}, {"stream": True}, {"stream": True, "best_of": 2}], ids=json.dumps)
def ending(request, scripted, route):
    """The reply or its last event, and what that says of the answer."""

    def ending(script, **body):
        scripted.model.script = script
        body = ROUTES[route] | {"seed": 1} | request.param | body
        text = fetch(f"http://{scripted.addresses['http']}/v1/{route}", body)
        lines = (line.removeprefix("data: ") for line in reversed(text.splitlines()))
        last = json.loads(next(line for line in lines if line.startswith("{")))
        if route == "responses":
            last = last.get("response", last)
            return last, last["shortlist"]["answer"]
        return last, last["choices"][0]["shortlist"]

    return ending


@pytest.mark.parametrize("cause", CUTS)
def test_a_cut_winner_is_marked_and_the_reply_warns(ending, cause):
    script, body, (mark, value) = CUTS[cause]
    reply, answer = ending(script, **body)
    (warning,) = reply["shortlist"]["warnings"]
    assert cause in warning and answer["warnings"] == [warning]
    assert answer["valid"] and answer[mark] == value


def test_a_whole_answer_has_no_mark(ending):
    reply, answer = ending(saying({'"Soups"': 1}), **CUTS["constraint"][1])
    assert not (answer["forced_end"] or answer["reasoning_cut"] or reply["shortlist"]["warnings"])


def test_a_number_that_a_bound_chopped_is_no_success(ending, route):
    reply, answer = ending(saying({"120": 1}), schema={"type": "integer", "maximum": 20})
    assert not answer["valid"] and "20" in answer["invalid_reason"].replace("120", "")
    if route == "responses":
        assert reply["status"] == "incomplete"
        assert reply["output"][-1]["content"][0]["refusal"] == answer["invalid_reason"]
    else:
        assert reply["choices"][0]["finish_reason"] == "content_filter"


def test_a_response_also_marks_the_message_that_was_cut(post):
    reply = post("responses", CUTS["constraint"][0], **CUTS["constraint"][1])
    assert (reply.status, reply.output[0].status) == ("completed", "incomplete")


def test_a_choice_that_is_not_the_best_has_its_own_warning(post):
    script = saying({'"Our Favorite"': 1, '"Soups"': 1})
    reply = post("chat/completions", script, n=8, **CUTS["constraint"][1])
    marked = {(c.message.content, len(c.shortlist["warnings"])) for c in reply.choices}
    assert marked == {('"Soups"', 0), ('"Our Favorit"', 1)} and not reply.shortlist["warnings"]
