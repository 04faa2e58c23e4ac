"""OpenAI's client, holding each reply and event to the SDK's own types."""

import json

import openai
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from harness.servers import fetch

_TYPES = {
    ("chat/completions", False): TypeAdapter(ChatCompletion),
    ("chat/completions", True): TypeAdapter(ChatCompletionChunk),
    ("completions", False): TypeAdapter(Completion),
    ("responses", False): TypeAdapter(Response),
    ("responses", True): TypeAdapter(ResponseStreamEvent),
}


def connect(address):
    return openai.OpenAI(base_url=f"http://{address}/v1", api_key="unused", max_retries=0)


def strictly(address, route, **body):
    """The reply, or with `stream` the list of its events."""
    text = fetch(f"http://{address}/v1/{route}", {"seed": 1, "temperature": 1} | body)
    adapter = _TYPES[route, body.get("stream", False)]
    if not body.get("stream"):
        return adapter.validate_json(text, strict=True)
    frames = [dict(line.split(": ", 1) for line in f.split("\n")) for f in text.split("\n\n")[:-1]]
    events = [frame for frame in frames if frame["data"] != "[DONE]"]
    assert all(frame.get("event") == json.loads(frame["data"]).get("type") for frame in events)
    return [adapter.validate_json(frame["data"], strict=True) for frame in events]
