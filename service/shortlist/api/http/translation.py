"""A body's meaning in our flat options, and the way back to the caller's own names.

The pipeline names a faulty field by its path in the proto, which an HTTP caller never sent.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from shortlist.api.http.fields import Body, Ignored
from shortlist.errors import InvalidRequest

Prompt = str | list[int] | list[Body]
"""Raw text, token ids, or messages."""

_KINDS = ("schema", "regex", "choices", "lark", "gbnf", "kbnf", "template", "tools")
_FLAT_NAMES = {
    **dict.fromkeys(("text", "prompt_ids"), "prompt"),
    **dict.fromkeys(("chat", "chat.messages"), "messages"),
    **dict.fromkeys(("constraint.json_schema", "constraint.tools.answer_schema"), "schema"),
    **dict.fromkeys(("constraint.choices.options", "constraint.choices.descriptions"), "choices"),
    "chat.continue_final_message": "continue_final_message",
    "constraint.tools.tools": "tools",
    "constraint.template.format": "template",
    "constraint.template.slots": "slots",
    "reasoning.max_tokens": "reasoning",
}
"""Any other field's flat name is its path, less the group that it is in."""
_GROUP = re.compile(r"^(sampling|selection|constraint)\.")


@dataclass
class Translation:
    ignored: Ignored
    prompts: list[Prompt] = field(default_factory=list)
    options: Body = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    """For a flat option, or a path into one: the field that it came from."""
    namespaces: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For a tool that came in a namespace: that namespace, and its name there."""
    counts_reasoning: bool = False
    """Whether `max_tokens` is for the reasoning and the answer together."""
    reasons_by_effort: bool = False
    """Whether the budget of reasoning is our own figure, which may shrink to fit."""
    echo: bool = False
    repeated: Body | None = None
    """What the reply repeats of the request. Such a reply always has one answer."""

    def give(self, option: str, value: object, field: str) -> None:
        """Sets one of our options from a field that means the same."""
        if value is None:
            return
        if option in self.options and self.options[option] != value:
            raise InvalidRequest(field, f"differs from `{self.names[option]}`; give one of them")
        for other in _KINDS if option in _KINDS else ():
            if other in self.options and other != option and {other, option} != {"schema", "tools"}:
                problem = f"cannot go with `{self.names[other]}`: an answer has one format"
                raise InvalidRequest(field, problem)
        self.options[option] = value
        self.names.setdefault(option, field)

    def drop(self, *options: str) -> None:
        for option in options:
            self.options.pop(option, None)


@contextmanager
def in_callers_names(names: Mapping[str, str]) -> Iterator[None]:
    """Renames the field of a refusal from the pipeline or from the client's `build_request`."""
    try:
        yield
    except InvalidRequest as error:
        flat = _GROUP.sub("", _renamed(error.field, _FLAT_NAMES))
        raise type(error)(_renamed(flat, names), error.problem) from None


def _renamed(path: str, names: Mapping[str, str]) -> str:
    """Replaces the longest start of the path that has another name."""
    ends = [step.start() for step in re.finditer(r"[.\[]|\Z", path)]
    return next((names[path[:end]] + path[end:] for end in ends[::-1] if path[:end] in names), path)
