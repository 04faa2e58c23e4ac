import asyncio
from contextlib import suppress

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.exceptions import ContentFilterError


class Place(BaseModel):
    city: str


def weather(city: str) -> str:
    cities.append(city)
    return "Rain"


async def check(model):
    assert (await Agent(model, output_type=Place).run("?")).output == Place(city="Oslo")
    assert (await Agent(model, output_type=NativeOutput(Place)).run("?")).output.city == "Oslo"
    agent = Agent(model, tools=[weather], instructions="Be brief.")
    first = await agent.run("?")
    async with agent.run_stream("?", message_history=first.all_messages()) as stream:
        assert first.output == await stream.get_output() == "It rains."
    refusing = {"model_settings": {"extra_body": {"checks": "false"}}}
    with pytest.raises(ContentFilterError, match="`false` is false"):
        await agent.run("?", **refusing)
    with suppress(ContentFilterError):  # Or it asks again. Either way, the tool must not run.
        async with agent.run_stream("?", **refusing) as stream:
            await stream.get_output()


for model in ("openai:any", "openai-chat:any"):
    cities = []
    asyncio.run(check(model))
    assert cities == ["Oslo", "Oslo"], cities
