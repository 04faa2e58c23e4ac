import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel


class Place(BaseModel):
    city: str


@tool
def weather(city: str) -> str:
    """Gives the forecast."""
    return "Rain"


for model in (ChatOpenAI(model="any"), ChatOpenAI(model="any", use_responses_api=True)):
    assert model.with_structured_output(Place).invoke("?") == Place(city="Oslo")
    bound = model.bind_tools([weather])
    first, *rest = bound.stream("?")
    for message in (bound.invoke("?"), sum(rest, first)):
        (call,) = message.tool_calls
        assert (call["name"], call["args"]) == ("weather", {"city": "Oslo"})
        assert bound.invoke([HumanMessage("?"), message, weather.invoke(call)]).text == "It rains."
    with pytest.raises(ContextOverflowError):
        model.invoke("a" * 9000)
