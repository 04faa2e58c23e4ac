import litellm
import pytest
from pydantic import BaseModel


class Place(BaseModel):
    city: str


question = {"role": "user", "content": "?"}
function = {"name": "weather", "parameters": Place.model_json_schema()}
asked = {"model": "openai/any", "tools": [{"type": "function", "function": function}]}
whole = litellm.completion(**asked, messages=[question])
chunks = list(litellm.completion(**asked, messages=[question], stream=True))
for reply in (whole, litellm.stream_chunk_builder(chunks)):
    (call,) = (message := reply.choices[0].message).tool_calls
    assert Place.model_validate_json(call.function.arguments).city == "Oslo"
    result = {"role": "tool", "tool_call_id": call.id, "name": "weather", "content": "Rain"}
    reply = litellm.completion(**asked, messages=[question, message, result])
    assert reply.choices[0].message.content == "It rains."
reply = litellm.completion("openai/any", [question], response_format=Place)
assert Place.model_validate_json(reply.choices[0].message.content).city == "Oslo"
assert litellm.responses(model="openai/any", input="?").output_text == "Hello."
refused = litellm.completion("openai/any", [question], extra_body={"checks": "false"})
assert refused.choices[0].finish_reason == "content_filter"
with pytest.raises(litellm.ContextWindowExceededError):
    litellm.completion("openai/any", [{"role": "user", "content": "a" * 9000}])
