"""Tools on the chat route."""

import json

import openai
import pytest
from pydantic import BaseModel

from tests.support.calling import NOW, OSLO, ROME, TOOLS, written
from tests.support.scripted import saying

CHAT = "chat/completions"
FUNCTIONS = [{"type": "function", "function": tool} for tool in TOOLS]
ASKED = {"model": "any", "messages": [{"role": "user", "content": "Go"}], "seed": 1}
ONLY_ROME = "output[0].arguments.city == 'Rome'"


class weather(BaseModel):
    city: str


def called(message):
    return [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or []]


def test_text_and_parallel_calls_stream_to_what_is_returned_whole(post, api):
    script = saying({f"One moment. {written(OSLO, NOW)}": 1})
    (choice,) = post(CHAT, script, tools=FUNCTIONS).choices
    assert (choice.message.content, choice.finish_reason) == ("One moment.", "tool_calls")
    assert called(choice.message) == [OSLO, NOW]
    chunks = post(CHAT, tools=FUNCTIONS, stream=True)
    assert sum(bool(chunk.choices[0].delta.tool_calls) for chunk in chunks) > len("Oslo")
    with api.chat.completions.stream(**ASKED, extra_body={"tools": FUNCTIONS}) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.content, called(message)) == ("One moment.", [OSLO, NOW])
    assert [call.id for call in message.tool_calls] == [c.id for c in choice.message.tool_calls]
    (single,) = post(CHAT, tools=FUNCTIONS, parallel_tool_calls=False).choices
    assert called(single.message) == [OSLO]


@pytest.mark.parametrize(
    ("choice", "calls"),
    [
        ("auto", []),
        ("none", []),
        ("required", [OSLO]),
        ({"type": "function", "function": {"name": "clock"}}, [NOW]),
        (
            {
                "type": "allowed_tools",
                "allowed_tools": {"mode": "required", "tools": FUNCTIONS[1:]},
            },
            [NOW],
        ),
    ],
)
def test_tool_choice(post, choice, calls):
    script = saying({"Hm.": 9, written(OSLO): 3, written(NOW): 1})
    message = (
        post(CHAT, script, tools=FUNCTIONS, tool_choice=choice, temperature=0).choices[0].message
    )
    assert (called(message), message.content) == (calls, None if calls else "Hm.")


def test_a_parsed_message_goes_back_with_its_result(scripted, api):
    scripted.model.script = saying({written(OSLO): 1})
    tools = [openai.pydantic_function_tool(weather)]
    first = api.chat.completions.parse(**ASKED, tools=tools)
    (call,) = first.choices[0].message.tool_calls
    assert call.function.parsed_arguments == weather(city="Oslo")
    result = {"role": "tool", "tool_call_id": call.id, "content": [{"type": "text", "text": "Wet"}]}
    messages = [*ASKED["messages"], first.choices[0].message, result]
    second = api.chat.completions.parse(**ASKED | {"messages": messages}, tools=tools)
    added = f"{written(OSLO)}<tool_response>\nWet\n</tool_response>"
    assert second.usage.prompt_tokens - first.usage.prompt_tokens == len(added)


def test_an_invalid_call_is_never_whole(post):
    body = {"tools": FUNCTIONS, "checks": ONLY_ROME}
    (choice,) = post(CHAT, saying({written(OSLO, NOW): 1}), **body).choices
    assert (choice.message.tool_calls, choice.message.content) == (None, None)
    assert choice.finish_reason == "content_filter" and ONLY_ROME in choice.message.refusal
    assert choice.shortlist["text"] == written(OSLO, NOW)
    deltas = [chunk.choices[0].delta for chunk in post(CHAT, **body, stream=True)]
    parts = [call.function.arguments for delta in deltas for call in delta.tool_calls or []]
    assert "".join(parts) == '{"city": "Oslo"' and deltas[-1].refusal == choice.message.refusal


@pytest.mark.parametrize("pool", [{"n": 8}, {"best_of": 8}])
def test_an_invalid_call_does_not_spoil_a_valid_one_in_a_stream(scripted, api, pool):
    scripted.model.script = saying({written(OSLO): 3, written(ROME): 1})
    body = {"tools": [openai.pydantic_function_tool(weather)], "temperature": 1}
    with api.chat.completions.stream(
        **ASKED, **body, extra_body={"checks": ONLY_ROME, **pool}
    ) as s:
        choices = s.get_final_completion().choices
    outcomes = {
        (c.finish_reason, *(args["city"] for _, args in called(c.message))) for c in choices
    }
    assert outcomes == {("tool_calls", "Rome"), *[("invalid",)] * ("n" in pool)}
