"""POST /v1/responses."""

import json
import re

import openai
import pytest
from pydantic import BaseModel

from tests.support.calling import NOW, OSLO, TOOLS, written
from tests.support.scripted import END, logits_for, saying, scripted_server
from tests.support.strict import connect

FUNCTIONS = [{"type": "function", **tool} for tool in TOOLS]
CALLING = f"One moment. {written(OSLO, NOW)}"


class Word(BaseModel):
    word: str


def thinking_then(text):
    def script(so_far):
        if closed := re.fullmatch(rb"x.*?:\n+(.*)", so_far, re.DOTALL):
            return saying({text: 1})(closed[1])
        return logits_for({END if so_far else "x": 1})

    return script


def without_ids(items):
    return [item.model_dump(exclude={"id"}) for item in items]


@pytest.mark.parametrize(
    ("script", "body", "types", "status"),
    [
        (saying({"Hi é": 1}), {"top_logprobs": 2}, ["message"], "completed"),
        (saying({"": 1}), {}, ["message"], "completed"),
        (saying({"Hi there": 1}), {"max_output_tokens": 2}, ["message"], "incomplete"),
        (
            saying({"a": 1, "b": 3}),
            {"best_of": 8, "checks": "text == 'a'"},
            ["message"],
            "completed",
        ),
        (
            saying({written(NOW): 1}),
            {"tools": FUNCTIONS, "tool_choice": "clock"},
            ["function_call"],
            "completed",
        ),
        *(
            (
                thinking_then(CALLING),
                {"tools": FUNCTIONS, "reasoning": {"effort": "low", "summary": summary}, "n": n},
                ["reasoning", "message", "function_call", "function_call"],
                "completed",
            )
            for summary, n in ((None, 1), ("auto", 1), (None, 2))
        ),
    ],
)
def test_the_events_add_up_to_the_response(post, script, body, types, status):
    whole, events = post("responses", script, **body), post("responses", stream=True, **body)
    assert ([item.type for item in whole.output], whole.status) == (types, status)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type) == ("response.created", f"response.{status}")
    final = events[-1].response
    assert without_ids(final.output) == without_ids(whole.output)
    assert final.usage.output_tokens == whole.usage.output_tokens > 0
    for place, item in enumerate(final.output):
        added, *own, done = (e for e in events if getattr(e, "output_index", None) == place)
        assert (added.type, added.item.id, done.item) == (
            "response.output_item.added",
            item.id,
            item,
        )
        text = (
            item.arguments
            if item.type == "function_call"
            else (item.content or item.summary)[0].text
        )
        assert "".join(getattr(event, "delta", "") for event in own) == text
        assert {event.item_id for event in own} == {item.id}


def test_the_sdk_parses_it_streamed_and_not(scripted, api):
    scripted.model.script = saying({'{"word": "a"}': 1, "No": 9})
    asked = {"model": "any", "input": "Go", "text_format": Word}
    with api.responses.stream(**asked) as stream:
        assert stream.get_final_response().output_parsed == Word(word="a")
    assert api.responses.parse(**asked).output_parsed == Word(word="a")


@pytest.mark.parametrize(
    ("body", "reason"),
    [({"checks": "false"}, "content_filter"), ({"max_output_tokens": 60}, "max_output_tokens")],
)
def test_an_invalid_answer_is_only_a_refusal(post, body, reason):
    whole = post("responses", saying({CALLING: 1}), tools=FUNCTIONS, **body)
    assert (whole.status, whole.incomplete_details.reason) == ("incomplete", reason)
    ((refusal,),) = (item.content for item in whole.output)
    assert refusal.refusal == whole.shortlist["answer"]["invalid_reason"] != ""
    events = post("responses", tools=FUNCTIONS, stream=True, **body)
    done = [event.item for event in events if event.type == "response.output_item.done"]
    final = events[-1].response
    assert without_ids(done) == without_ids(final.output[-1:]) == without_ids(whole.output)
    assert final.output_text == "" and {item.status for item in final.output} == {"incomplete"}
    with pytest.raises(json.JSONDecodeError):
        json.loads(final.output[1].arguments)


@pytest.mark.parametrize("best_of", [1, 2])
@pytest.mark.parametrize("reasoning", [False, True])
@pytest.mark.parametrize(
    ("said", "body"),
    [
        ("Hello", {}),
        ('{"word": "a"}', {"text": {"format": {"type": "json_object"}}}),
        (CALLING, {"tools": FUNCTIONS}),
        (written(NOW), {"tools": FUNCTIONS}),
    ],
)
def test_the_events_of_an_invalid_answer_agree_with_its_output(
    post, said, body, reasoning, best_of
):
    script = thinking_then(said) if reasoning else saying({said: 1})
    options = {"checks": "false", "reasoning": reasoning, "best_of": best_of}
    *events, last = post("responses", script, stream=True, **body, **options)
    output = last.response.output
    added = [event for event in events if event.type == "response.output_item.added"]
    assert [(e.output_index, e.item.id) for e in added] == [*enumerate(item.id for item in output)]
    for event in (event for event in events if hasattr(event, "item_id")):
        assert output[event.output_index].id == event.item_id
    assert last.response.output_text == "" and output[-1].content[0].type == "refusal"


@pytest.mark.parametrize("said", ["Hello", CALLING])
def test_the_sdk_follows_a_stream_that_ends_invalid(scripted, api, said):
    scripted.model.script = saying({said: 1})
    body = {"tools": FUNCTIONS, "checks": "false"}
    with api.responses.stream(model="any", input="Go", extra_body=body) as stream:
        *events, last = stream
    (done,) = (event for event in events if event.type == "response.refusal.done")
    assert last.response.output[done.output_index].content[0].refusal == done.refusal


def test_its_output_and_the_results_go_back_as_the_same_conversation_as_in_chat(post):
    first = post("responses", thinking_then(CALLING), tools=FUNCTIONS, reasoning=True)
    calls = first.output[2:]
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "Go"}]},
        *(item.model_dump(exclude_none=True) for item in first.output),
        *({"type": "function_call_output", "call_id": c.call_id, "output": "Wet"} for c in calls),
    ]
    listed = [
        {"id": c.call_id, "function": {"name": c.name, "arguments": c.arguments}} for c in calls
    ]
    messages = [
        *({"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go"}),
        {"role": "assistant", "content": "One moment.", "tool_calls": listed},
        *({"role": "tool", "tool_call_id": call.call_id, "content": "Wet"} for call in calls),
    ]
    script = saying({written(NOW): 1})
    second = post("responses", script, input=items, instructions="Be brief.", tools=FUNCTIONS)
    chat = post("chat/completions", messages=messages, tools=FUNCTIONS)
    assert (
        second.output[0].call_id == chat.choices[0].message.tool_calls[0].id
    )  # The prompt's hash.


@pytest.mark.parametrize(
    ("param", "body", "cause"),
    [
        ("previous_response_id", {"previous_response_id": "resp_1"}, "stored state"),
        ("conversation", {"conversation": "conv_1"}, "stored state"),
        ("background", {"background": True}, "stored state"),
        ("prompt", {"prompt": {"id": "pmpt_1"}}, "stored state"),
        ("input[0]", {"input": [{"type": "item_reference", "id": "msg_1"}]}, "`store` is false"),
        ("input[0].type", {"input": [{"type": "compaction"}]}, "compaction"),
        (
            "input[0].content",
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "text",
        ),
        (
            "tool_choice",
            {"tools": [{"type": "web_search"}], "tool_choice": "required"},
            "only functions",
        ),
        ("text.format", {"text": {"format": {"type": "grammar"}}}, "json_schema"),
        ("input", {"input": 1}, "an array"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(api, param, body, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as refusal:
        api.responses.create(model="any", input="Go", extra_body=body)
    assert refusal.value.param == param


def test_nothing_can_be_retrieved(api):
    with pytest.raises(openai.NotFoundError, match="stored state"):
        api.responses.retrieve("resp_1")


def test_a_stream_that_fails_ends_in_an_error_that_the_sdk_raises():
    with scripted_server() as scripted, connect(scripted.addresses["http"]) as api:
        scripted.model.hold()
        stream = api.responses.create(model="any", input="Go", stream=True)
        scripted.model.script = lambda text: 1 / 0
        scripted.model.release()
        with pytest.raises(openai.APIError) as failure:
            list(stream)
    assert failure.value.type == "server_error"
