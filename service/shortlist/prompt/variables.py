"""What a chat template gets besides the messages: the date, and the caller's own arguments."""

import json
import re
from collections.abc import Callable, Mapping
from datetime import date
from typing import Any

from shortlist.errors import InvalidRequest, TemplateFailed, shorten
from shortlist.prompt.escaping import Escaper
from shortlist.prompt.format import Switch
from shortlist.prompt.jinja import ChatTemplate
from shortlist.request import ARGUMENTS_FIELD

Variables = Mapping[str, object]

_TAKEN = {
    **dict.fromkeys(("messages", "add_generation_prompt"), "comes from the chat's messages"),
    "tools": "comes from the request's `tools`",
    **dict.fromkeys(("strftime_now", "date_string"), "comes from the chat's `date`"),
    **dict.fromkeys(("bos_token", "eos_token", "raise_exception"), "is set by the server"),
}
_MOST_WARNINGS = 8
_PROSE = re.compile(r"\S\s|[^\x00-\x7f]")
"""Tells words for the model from a keyword or an id. Some scripts have no spaces."""
_TRACER = re.compile(r"\(~(\d{1,9})~\)")


def date_variables(text: str) -> dict[str, object]:
    """The two ways in which templates ask for the date. `text` is YYYY-MM-DD, or empty for none.

    A raw prompt cannot give a date and must still replay, so its judges get a blank in that place.
    """
    spelled = date.fromisoformat(text).strftime if text else lambda _: ""
    return {"strftime_now": spelled, "date_string": spelled("%d %b %Y")}


class Arguments:
    """A request's `template_arguments`, for one template. Raises InvalidRequest.

    An answer would be wrong if data such as `documents` were lost, so that is refused. A switch
    that the template lacks only gets a warning.
    """

    def __init__(self, text: str, template: ChatTemplate, switch: Switch, escaper: Escaper) -> None:
        given: dict[str, Any] = json.loads(text or "{}")
        taken = _TAKEN | {template.tools_variable: _TAKEN["tools"]}
        for name, value in given.items():
            if reason := taken.get(name) or _why_not_switchable(name, switch):
                raise InvalidRequest(ARGUMENTS_FIELD, f"cannot set `{name}`, which {reason}")
            if name not in template.reads and value and value is not True:
                others = sorted(template.reads - taken.keys() - switch.variables.keys())
                hint = f"it reads {shorten(', '.join(others), 200) or 'no arguments'}"
                raise InvalidRequest(ARGUMENTS_FIELD, f"has {_unread(name)}; {hint}")
        self._unread = [name for name in given if name not in template.reads]
        self._given = {name: value for name, value in given.items() if name in template.reads}
        self._escaper = escaper
        self.variables = {name: escaper.marked_data(each) for name, each in self._given.items()}

    def review(self, render: Callable[[Variables], str]) -> list[str]:
        """Refuses text that would not reach the model, as under a wrong key. Returns warnings."""
        warnings = [f"template_arguments has {_unread(name)}" for name in self._unread]
        tracer = _Tracer(self._escaper)
        traced = {name: tracer.argument(name, value) for name, value in self._given.items()}
        try:
            shown = set(map(int, _TRACER.findall(render(traced)))) if traced else set()
        except TemplateFailed as error:
            render({})  # If this fails too, the arguments are not the cause.
            raise InvalidRequest(ARGUMENTS_FIELD, error.problem) from None
        for place, numbers in tracer.parts.items():
            longest = max(numbers, key=lambda number: len(tracer.texts[number]))
            if shown.isdisjoint(numbers):
                problem = f"has `{place}`, but the model's chat template shows none of its text"
                raise InvalidRequest(
                    ARGUMENTS_FIELD, f"{problem}; check which keys the template reads"
                )
            if longest not in shown:
                warnings.append(f"the chat template leaves out the longest text of `{place}`")
        return warnings[:_MOST_WARNINGS]


class _Tracer:
    """Ends each of the caller's texts with its number, to see which of them a template shows."""

    def __init__(self, escaper: Escaper) -> None:
        self.texts: list[str] = []
        self.parts: dict[str, range] = {}
        """The numbers of the texts in each argument, or item of a list, that has any prose."""
        self._escaper = escaper

    def argument(self, name: str, value: object) -> object:
        if isinstance(value, list):
            return [self._part(f"{name}[{place}]", each) for place, each in enumerate(value)]
        return self._part(name, value)

    def _part(self, place: str, value: object) -> object:
        first, traced = len(self.texts), self._traced(value)
        if any(map(_PROSE.search, self.texts[first:])):
            self.parts[place] = range(first, len(self.texts))
        return traced

    def _traced(self, value: object) -> object:
        mark = self._escaper.marked_data
        match value:
            case str() if (marked := mark(value)) != value:  # The template's own words stay.
                self.texts.append(value)
                return f"{marked}(~{len(self.texts) - 1}~)"
            case list():
                return [*map(self._traced, value)]
            case dict():
                return {mark(key): self._traced(each) for key, each in value.items()}
        return value


def _why_not_switchable(name: str, switch: Switch) -> str | None:
    """The caller may choose a level of effort, but only `reasoning` turns it on or off."""
    if name in switch.variables and not (switch.is_on and isinstance(switch.variables[name], str)):
        return "comes from the request's `reasoning`"
    return None


def _unread(name: str) -> str:
    return f"{shorten(name, 40)!r}, which the model's chat template does not read"
