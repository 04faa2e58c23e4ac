"""Refuses a conversation that does not hold together."""

from collections.abc import Sequence

from shortlist.constraints.kinds.tools import require_name
from shortlist.errors import InvalidRequest, shorten
from shortlist.types.request import Message

_ROLES = ("system", "user", "assistant", "tool")


def check_messages(messages: Sequence[Message]) -> None:
    called: set[str] = set()
    for place, message in enumerate(messages):
        field = f"chat.messages[{place}]"
        if message.role not in _ROLES:
            problem = f"is {shorten(message.role)!r}; it must be one of {', '.join(_ROLES)}"
            raise InvalidRequest(f"{field}.role", problem)
        for name, role in (("tool_calls", "assistant"), ("tool_call_id", "tool")):
            if getattr(message, name) and message.role != role:
                problem = f"is only for the role {role}, and this is the {message.role}'s message"
                raise InvalidRequest(f"{field}.{name}", problem)
        if message.role == "tool" and message.tool_call_id not in called:
            problem = f"is {shorten(message.tool_call_id)!r}; it must be the id of an earlier call"
            raise InvalidRequest(f"{field}.tool_call_id", problem)
        for number, call in enumerate(message.tool_calls):
            require_name(f"{field}.tool_calls[{number}].name", call.name)
            called |= {call.id} - {""}
    if not any(message.content or message.tool_calls for message in messages):
        raise InvalidRequest("chat.messages", "is empty")
