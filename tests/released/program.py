"""A user's program, written against the released Python client. It prints what it learned."""

import asyncio
import json
import sys

from pydantic import BaseModel, Field

import shortlist_client
from shortlist_client import AsyncClient, CallError, Client, Delta, NoValidCandidate, build_request


class Order(BaseModel, extra="forbid"):
    item: str = Field(json_schema_extra={"x-verbatim": True})
    count: int = Field(ge=1, le=99)


ORDER = "Send me 3 blue mugs, please."
CALLS = [
    {"raw": True, "n": 2, "stop": ".", "top_k": 40, "top_p": 0.9, "min_p": 0.01},
    {"system": "Be brief.", "mirostat": {"tau": 4}, "repeat_penalty": 1.1, "reasoning": 3},
    {"n": 3, "presence_penalty": 1, "frequency_penalty": 1, "method": "consensus"},
    {"n": 3, "method": "self_certainty", "token_logprobs": True, "top_logprobs": 2},
    {"n": 3, "method": "target_surprise", "target_surprise": 2, "temperature": 1.2},
    {"n": 3, "method": "expression", "expression": "size(text)", "checks": "text != source"},
    {"n": 8, "regex": "[a-z]{1,6}", "prune": True, "top": 2, "distinct": True},
    {"choices": ["mugs", "cups"], "method": "exhaustive"},
    {"lark": 'start: "a" | "b"'},
    {"gbnf": 'root ::= "a" | "b"'},
    {"kbnf": "start ::= 'a' | 'b';"},
    {
        "template": "{what}!",
        "slots": {"what": "verbatim"},
        "source": "mugs",
        "n": 3,
        "method": "vote",
        "answer_path": "what",
    },
]


def blocking(client):
    answers = [client.generate(ORDER, seed=1, max_tokens=8, **call) for call in CALLS]
    yield "answers", [(a.text, a.seed, list(a.response.ranking)) for a in answers]
    order = client.generate(ORDER, schema=Order, n=4, seed=1, timeout=120, prefix="orders")
    assert isinstance(order.value, Order) and order.value.item in ORDER
    assert client.generate(build_request(ORDER, schema=Order, seed=order.seed)).text == order.text
    assert order.response.usage.completion_tokens >= order.response.usage.evaluated_tokens > 0
    yield "order", (order.text, order.confidence)
    with client.stream([{"role": "user", "content": ORDER}], seed=1, max_tokens=8) as stream:
        streamed = "".join(event.text for event in stream if isinstance(event, Delta))
        assert streamed == stream.answer().text
    yield "streamed", streamed
    yield "afterwards", list(client.check_constraint(schema={"uniqueItems": True}))
    info = client.server_info()
    yield "limits", (info.limits.max_n, info.defaults.temperature, sorted(info.defaults.methods))
    try:
        client.generate(ORDER, top_p=2)
    except CallError as error:
        yield "refusal", (error.code.name, error.field, error.message)
    try:
        client.generate(ORDER, regex="a", checks="false")
    except NoValidCandidate as error:
        yield "reasons", error.reasons


async def awaited(address):
    async with AsyncClient(address) as client:
        answer = await client.generate(ORDER, seed=1, max_tokens=8)
        async with client.stream(ORDER, seed=1, max_tokens=8) as stream:
            return [answer.text, "".join([e.text async for e in stream if isinstance(e, Delta)])]


with Client(sys.argv[1], retries=0) as client:
    learned = dict(blocking(client)) | {"awaited": asyncio.run(awaited(sys.argv[1]))}
print(json.dumps({"client": shortlist_client.__file__, "learned": learned}))
