"""Tools, calls to them, and the notations in which models write those."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

CALL_ID = "\0"
"""Marks the place in a notation where the model writes its own id for a call, which we ignore."""
CALL_ID_PATTERN = "[A-Za-z0-9]{1,9}"
NAME_CHARACTERS = r"\w.:/-"

NAME_KEY = 'name": "'
"""What stands between the opening quote of a call's first key and the tool's name, in JSON."""

_TAG = re.compile(r"<[^<>\s]+>|\[[A-Z_]+\]")
_ARGUMENTS_KEY = re.compile(r'", "(\w+": )')


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: str = ""


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class ToolCallDelta:
    index: int
    id: str = ""
    name: str = ""
    arguments: str = ""


@dataclass(frozen=True)
class Tags:
    """Arguments that are not one JSON object. Each is: before_key, key, left, value, right."""

    before_key: str
    separator: str
    around_json: tuple[str, str]
    around_string: tuple[str, str] | None = None
    """The left and right of a string, if the notation writes strings raw, with no escapes."""


@dataclass(frozen=True)
class CallSyntax:
    """Calls are laid out as: opening, name, middle, arguments, between, name, and so on, closing.

    Special tokens appear in these strings by their names.
    """

    opening: str
    middle: str
    between: str | None
    """None if a turn holds only one call."""
    closing: str
    tags: Tags | None = None
    text_lead: str = ""
    """What starts a plain answer in place of the opening. With no tools, it ends the prompt."""
    trigger: str = ""
    """The start of the opening's first tag, if that much already commits the model to a call."""
    other_marker: str = ""
    """Another spelling of the marker, which some models of the family write instead."""
    is_name_first: bool = False
    """Forbids a call in JSON to give its arguments before its name."""

    @property
    def marker(self) -> str:
        """The start of the opening, which no text may hold if calls can follow one."""
        opening = self.opening.lstrip().partition(CALL_ID)[0]
        return self.trigger or (tag[0] if (tag := _TAG.match(opening)) else opening)

    @property
    def markers(self) -> list[str]:
        return [self.marker, *filter(None, [self.other_marker])]

    @property
    def arguments_key(self) -> str:
        """What may take the place of NAME_KEY, if a call is JSON whose keys come in either order.

        The arguments follow it, and then `, "`, NAME_KEY, the name and a quote.
        """
        found = _ARGUMENTS_KEY.fullmatch(self.middle)
        is_json = self.opening.endswith('{"' + NAME_KEY) and not self.tags
        return found[1] if found and is_json and not self.is_name_first else ""

    def in_each_order(self, lead: str) -> list[str]:
        """The text that leads up to a name, and then any variant that leads up to the arguments."""
        key = self.arguments_key
        return [lead, lead.removesuffix(NAME_KEY) + key] if key else [lead]

    @property
    def may_follow_text(self) -> bool:
        return not self.text_lead and (self.marker[0] == "<" or bool(_TAG.match(self.marker)))

    @property
    def sample(self) -> str:
        """A text that uses every part of the notation."""
        calls = self.written([("f", {"string": "", "other": 0})] * 2)
        return self.text_lead + self.other_marker + calls

    def written(self, calls: Sequence[tuple[str, dict[str, Any]]]) -> str:
        """Writes calls, each given as a name and its arguments, in this notation."""
        each = (name + self.middle + self._arguments(arguments) for name, arguments in calls)
        between = self.closing + self.opening if self.between is None else self.between
        return (self.opening + between.join(each) + self.closing).replace(CALL_ID, "0")

    def _arguments(self, arguments: dict[str, Any]) -> str:
        if (tags := self.tags) is None:
            return json.dumps(arguments, ensure_ascii=False)

        def value(item: object) -> str:
            if isinstance(item, str) and tags.around_string:
                return item.join(tags.around_string)
            return json.dumps(item, ensure_ascii=False).join(tags.around_json)

        return tags.separator.join(tags.before_key + k + value(v) for k, v in arguments.items())


PLAIN_SYNTAX = CallSyntax(
    '<tool_call>[{"name": "',
    '", "arguments": ',
    '}, {"name": "',
    "}]</tool_call>",
    trigger="<tool_",
)
"""The notation for models that lack one. Its trigger stops them making up a <tool_response>."""


@dataclass(frozen=True)
class ToolFormat:
    """What a model's chat template does for tools. We do the rest ourselves, in plain words."""

    syntax: CallSyntax = PLAIN_SYNTAX
    lists_tools: bool = False
    renders_calls: bool = False
    renders_results: bool = False


def atoms(text: str) -> list[str]:
    """Splits a text into tags and single characters."""
    return re.findall(f"{_TAG.pattern}|.", text, re.DOTALL)
