import asyncio

import pytest
from agents import (
    Agent,
    ModelSettings,
    Runner,
    WebSearchTool,
    function_tool,
    set_default_openai_api,
    set_tracing_disabled,
)
from agents.exceptions import ModelBehaviorError, ModelRefusalError
from pydantic import BaseModel

set_tracing_disabled(True)


class Place(BaseModel):
    city: str


@function_tool
def weather(city: str) -> str:
    cities.append(city)
    return "Rain"


async def streamed(agent, said):
    result = Runner.run_streamed(agent, said)
    async for _ in result.stream_events():
        pass
    return result


async def check(hosted, failure):
    for run in (Runner.run, streamed):
        assert (await run(Agent("Plain"), "?")).final_output == "Hello."
        assert (await run(Agent("Typed", output_type=Place), "?")).final_output.city == "Oslo"
        agent = Agent("Forecaster", instructions="Be brief.", tools=[weather, *hosted])
        first = await run(agent, "?")
        second = await run(agent, [*first.to_input_list(), {"role": "user", "content": "?"}])
        assert first.final_output == second.final_output == "It rains."
        refusing = agent.clone(model_settings=ModelSettings(extra_body={"checks": "false"}))
        with pytest.raises(failure):  # And the tool must not run.
            await run(refusing, "?")


for api, hosted, failure in (
    ("responses", [WebSearchTool()], ModelBehaviorError),
    ("chat_completions", [], ModelRefusalError),
):
    cities = []
    set_default_openai_api(api)
    asyncio.run(check(hosted, failure))
    assert cities == ["Oslo"] * 4, cities
