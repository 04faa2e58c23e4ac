"""What a chat template gets besides the messages: the date, and the caller's own arguments."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import date
from typing import Any

from shortlist.errors import InvalidRequest, shorten
from shortlist.prompt.escaping import Escaper
from shortlist.prompt.format import Switch
from shortlist.prompt.jinja import ChatTemplate

Variables = Mapping[str, object]

FIELD = "chat.template_arguments"
_UNDATED = date(2026, 1, 1)
"""For a prompt that must replay and cannot be given a date, as a raw prompt's judges cannot."""
_TAKEN = {
    **dict.fromkeys(("messages", "add_generation_prompt"), "comes from the chat's messages"),
    "tools": "comes from the request's `tools`",
    "strftime_now": "comes from the chat's `date`",
    **dict.fromkeys(("bos_token", "eos_token", "raise_exception"), "is set by the server"),
}
_MOST_WARNINGS = 8
_PROSE = re.compile(r"\S\s+\S")
_TRACER = "(~{}~)"


def date_variables(text: str) -> dict[str, object]:
    """The two ways in which templates ask for the date. `text` is YYYY-MM-DD, or empty."""
    day = date.fromisoformat(text) if text else _UNDATED
    return {"strftime_now": day.strftime, "date_string": day.strftime("%d %b %Y")}


class Arguments:
    """A request's `template_arguments`, for one template. Raises InvalidRequest.

    An answer would be wrong if data such as `documents` were lost, so that is refused. A switch
    that the template lacks only gets a warning.
    """

    def __init__(self, text: str, template: ChatTemplate, switch: Switch, escaper: Escaper) -> None:
        given: dict[str, Any] = json.loads(text or "{}")
        for name, value in given.items():
            if reason := _TAKEN.get(name) or _why_not_switchable(name, switch):
                raise InvalidRequest(FIELD, f"cannot set `{name}`, which {reason}")
            if name not in template.reads and value and value is not True:
                raise InvalidRequest(FIELD, f"has {_unread(name)}")
        unread = [name for name in given if name not in template.reads]
        self.warnings = [f"template_arguments has {_unread(n)}" for n in unread[:_MOST_WARNINGS]]
        self._given = {name: given[name] for name in given.keys() - unread}
        self.variables = {name: escaper.marked_data(each) for name, each in self._given.items()}

    def require_shown(self, render: Callable[[Variables], str]) -> None:
        """Refuses an argument of which no sentence reaches the prompt, as under a wrong key."""
        if not (names := sorted(name for name in self._given if any(_prose(self._given[name])))):
            return
        traced = {name: _traced(self.variables[name], _TRACER.format(name)) for name in names}
        text = render(traced)
        if lost := [name for name in names if _TRACER.format(name) not in text]:
            problem = f"has `{lost[0]}`, but the model's chat template shows none of its text"
            raise InvalidRequest(FIELD, f"{problem}; check which keys the template reads")


def _why_not_switchable(name: str, switch: Switch) -> str | None:
    """The caller may choose a level of effort, but only `reasoning` turns it on or off."""
    if name in switch.variables and not (switch.is_on and isinstance(switch.variables[name], str)):
        return "comes from the request's `reasoning`"
    return None


def _unread(name: str) -> str:
    return f"{shorten(name, 40)!r}, which the model's chat template does not read"


def _prose(value: object) -> Iterator[bool]:
    """For each string in JSON, whether it has several words, and so is no keyword."""
    if isinstance(value, str):
        yield bool(_PROSE.search(value))
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _prose(part)


def _traced(value: object, tracer: str) -> object:
    match value:
        case str() if _PROSE.search(value):
            return value + tracer
        case list():
            return [_traced(each, tracer) for each in value]
        case dict():
            return {key: _traced(each, tracer) for key, each in value.items()}
    return value
