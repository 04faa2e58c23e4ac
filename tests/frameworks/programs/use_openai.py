import openai
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from pydantic import BaseModel


class Place(BaseModel):
    city: str


client, oslo = openai.OpenAI(), Place(city="Oslo")
tools = [openai.pydantic_function_tool(Place, name="weather")]

chat, asked = (
    client.chat.completions,
    {"model": "any", "messages": [{"role": "user", "content": "?"}]},
)
reply = chat.create(**asked, tools=tools)
ChatCompletion.model_validate(reply.to_dict(), strict=True)
assert chat.parse(**asked, response_format=Place).choices[0].message.parsed == oslo
with chat.stream(**asked, tools=tools) as stream:
    message = stream.get_final_completion().choices[0].message
(call,) = message.tool_calls
assert call.function.parsed_arguments == oslo
asked["messages"] += [message, {"role": "tool", "tool_call_id": call.id, "content": "Rain"}]
assert chat.create(**asked, tools=tools).choices[0].message.content == "It rains."

responses, asked = client.responses, {"model": "any", "input": [{"role": "user", "content": "?"}]}
assert responses.parse(**asked, text_format=Place).output_parsed == oslo
with responses.stream(**asked, tools=tools) as stream:
    (call,) = stream.get_final_response().output
assert call.parsed_arguments == oslo
asked["input"] += [
    call,
    {"type": "function_call_output", "call_id": call.call_id, "output": "Rain"},
]
reply = responses.parse(**asked, tools=tools)
assert reply.output_text == "It rains."
Response.model_validate(responses.create(**asked).to_dict(), strict=True)
