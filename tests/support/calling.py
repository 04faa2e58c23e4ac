"""Tools, and what a scripted model says to call them."""

from shortlist.types.tools import PLAIN_SYNTAX


def function(name, /, description="", required=(), **properties):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": description, "parameters": parameters}


WEATHER = function(
    "weather", "Gives the forecast.", ["city"], city={"type": "string"}, days={"type": "integer"}
)
CLOCK = {"name": "clock"}
TOOLS = [WEATHER, CLOCK]
OSLO, ROME, NOW = ("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"}), ("clock", {})


def written(*calls):
    return PLAIN_SYNTAX.written(calls)


def values(*calls):
    return [{"name": name, "arguments": arguments} for name, arguments in calls]
