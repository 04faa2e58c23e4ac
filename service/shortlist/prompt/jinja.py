"""Jinja as chat templates expect it, in its sandbox."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NoReturn

from jinja2 import Environment, Template, TemplateError, TemplateSyntaxError, meta, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shortlist.errors import InvalidRequest, TemplateFailed

_Messages = Sequence[Mapping[str, Any]]
Layout = Callable[[_Messages, bool], str]
"""A function in place of a template. It lays out messages and, if asked, the start of a reply."""

_TRACER = re.compile(r"\(~\d+~\)")
_EVERY_ROLE = [{"role": role, "content": ""} for role in ("system", "user", "assistant", "user")]


class ChatTemplate:
    def __init__(self, source: str | Layout | None, given: Mapping[str, object]) -> None:
        """`given` has the variables that every chat starts with, such as `bos_token`."""
        self._layout = source if callable(source) else None
        self.source = source(_EVERY_ROLE, True) if callable(source) else source or ""
        """All the text that the template may write."""
        self._globals = {**given, "raise_exception": _refuse}

    @cached_property
    def reads(self) -> frozenset[str]:
        """The variables that the template takes from outside."""
        with suppress(TemplateError, RecursionError):
            if not self._layout:
                return frozenset(meta.find_undeclared_variables(_environment().parse(self.source)))
        return frozenset()

    @property
    def tools_variable(self) -> str:
        """SmolLM3's first template, which its GGUF files still have, reads only `xml_tools`."""
        return "xml_tools" if {"tools", "xml_tools"} & self.reads == {"xml_tools"} else "tools"

    def render(self, messages: _Messages, variables: Mapping[str, object]) -> str:
        """Raises InvalidRequest."""
        if self._layout:
            return self._layout(messages, bool(variables["add_generation_prompt"]))
        if not self.source:
            raise InvalidRequest("chat", "this model has no chat template; send a raw prompt")
        try:
            return self._compiled.render(variables, messages=messages)
        except Exception as error:  # A template is a program, and can fail as any does.
            cause = str(error).encode(errors="ignore").decode()  # It may quote a marked text.
            raise TemplateFailed("chat", f"the model's chat template failed: {cause}") from error

    def left_out(
        self, messages: _Messages, variables: Mapping[str, object], text: str = ""
    ) -> list[str]:
        """The role of each message whose text would not reach the model. Raises InvalidRequest.

        `text` is the rendered chat, if known. A template may trim or quote a message, so unless
        `text` has them all, the chat is rendered again with a tracer after each. Text beside a
        tool call does not count, since some families have no place for it.
        """
        tracers = {
            place: f"(~{place}~)"
            for place, message in enumerate(messages)
            if message["content"].strip() and not message.get("tool_calls")
        }
        if _has_in_order(text, (messages[place]["content"].strip() for place in tracers)):
            return []
        traced = [
            {**message, "content": message["content"] + tracers.get(place, "")}
            for place, message in enumerate(messages)
        ]
        found = set(_TRACER.findall(self.render(traced, variables)))
        return [messages[place]["role"] for place, each in tracers.items() if each not in found]

    @cached_property
    def _compiled(self) -> Template:
        return _environment().from_string(self.source, self._globals)


def source_problem(source: str) -> str | None:
    """Why a text cannot be a template, whatever the chat."""
    with suppress(ValueError, RecursionError):
        if isinstance(json.loads(source), dict | list | str):
            return "it is JSON, so save the Jinja inside it as a file of its own"
    try:
        _environment().from_string(source)
    except TemplateSyntaxError as error:
        return f"line {error.lineno}: {error.message}"
    return None


def _environment() -> Environment:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _Generation]
    )
    environment.filters["tojson"] = _to_json
    environment.filters["safe"] = str  # Jinja's own would escape what is joined to it, as HTML.
    return environment


class _Generation(Extension):
    """Some templates mark the assistant's turns for training with this tag. It adds no text."""

    tags = {"generation"}  # noqa: RUF012 - Jinja declares it so

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _has_in_order(text: str, parts: Iterable[str]) -> bool:
    end = 0
    for part in parts:
        if (start := text.find(part, end)) < 0:
            return False
        end = start + len(part)
    return True


def _to_json(value: object, **options: Any) -> str:
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
