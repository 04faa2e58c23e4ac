"""Jinja as chat templates expect it, in its sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shortlist.errors import InvalidRequest, TemplateFailed


class ChatTemplate:
    def __init__(self, source: str | None, tokens: Mapping[str, str], today: date) -> None:
        """`tokens` has the spellings that templates refer to, such as `bos_token`."""
        self.source = source or ""
        self._globals = {
            **tokens,
            "strftime_now": today.strftime,
            "date_string": today.strftime("%d %b %Y"),
            "raise_exception": _refuse,
        }

    def render(self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, object]) -> str:
        """Raises InvalidRequest."""
        if not self.source:
            raise InvalidRequest("chat", "this model has no chat template; send a raw prompt")
        try:
            return self._compiled.render(variables, messages=messages)
        except Exception as error:  # A template is a program, and can fail as any does.
            cause = str(error).encode(errors="ignore").decode()  # It may quote a marked text.
            raise TemplateFailed("chat", f"the model's chat template failed: {cause}") from error

    @cached_property
    def _compiled(self) -> Template:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=["jinja2.ext.loopcontrols", _Generation],
        )
        environment.filters["tojson"] = _to_json
        environment.filters["safe"] = str  # Jinja's own would escape what is joined to it, as HTML.
        return environment.from_string(self.source, self._globals)


class _Generation(Extension):
    """Some templates mark the assistant's turns for training with this tag. It adds no text."""

    tags = {"generation"}  # noqa: RUF012 - Jinja declares it so

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: object, **options: Any) -> str:
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
