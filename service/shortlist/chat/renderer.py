"""Turns a raw prompt or a conversation into tokens."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property
from itertools import count

from jinja2 import Template, TemplateError

from shortlist.chat.jinja import compile_template
from shortlist.chat.thinking import thinking_style
from shortlist.errors import InvalidRequest
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.request import Message


class ChatRenderer:
    def __init__(
        self,
        vocabulary: Vocabulary,
        template: str | None,
        template_tokens: Mapping[str, str],
        today: date,
    ) -> None:
        self.vocabulary = vocabulary
        self.thinking = thinking_style(template or "")
        self._source = template
        self._globals = {**template_tokens, "strftime_now": today.strftime}
        spellings = sorted(vocabulary.controls, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, spellings)) or '(?!)'})")

    def tokens(self, prompt: str | Sequence[Message], *, reasoning: bool) -> list[int]:
        if isinstance(prompt, str):
            text = self._open_thinking(prompt) if reasoning else prompt
            tokens = self.vocabulary.tokenize(text, parse_control=True)
        else:
            tokens = self._chat_tokens(prompt, reasoning)
        bos = self.vocabulary.bos
        return tokens if bos is None or tokens[:1] == [bos] else [bos, *tokens]

    def _chat_tokens(self, messages: Sequence[Message], reasoning: bool) -> list[int]:
        if not any(self._control.search(message.content) for message in messages):
            return self.vocabulary.tokenize(self._render(messages, reasoning), parse_control=True)
        # A mark inside each control token that the content spells hides it from the split below.
        used = set().union(self._source or "", *(message.content for message in messages))
        mark = next(chr(code) for code in count(0xE000) if chr(code) not in used)
        start_of_control = re.compile(f"(?={self._control.pattern}).", re.DOTALL)
        marked = [
            Message(message.role, start_of_control.sub(rf"\g<0>{mark}", message.content))
            for message in messages
        ]
        tokens = []
        for place, part in enumerate(self._control.split(self._render(marked, reasoning))):
            if place % 2:
                tokens.append(self.vocabulary.controls[part])
            else:
                tokens += self.vocabulary.tokenize(part.replace(mark, ""))
        return tokens

    def _render(self, messages: Sequence[Message], reasoning: bool) -> str:
        try:
            text = self._template.render(
                messages=[{"role": m.role, "content": m.content} for m in messages],
                add_generation_prompt=True,
                enable_thinking=reasoning,
            )
        except (TemplateError, ArithmeticError, LookupError, TypeError, RecursionError) as error:
            raise InvalidRequest("chat", f"the model's chat template failed: {error}") from error
        if reasoning:
            return self._open_thinking(text)
        return text + self.thinking.closer + self.thinking.gap if self._is_open(text) else text

    def _is_open(self, text: str) -> bool:
        tag = self.thinking.opener.strip()
        return bool(tag) and text.rstrip().endswith(tag)

    def _open_thinking(self, text: str) -> str:
        return text if self._is_open(text) else text + self.thinking.opener

    @cached_property
    def _template(self) -> Template:
        if self._source is None:
            raise InvalidRequest("chat", "this model has no chat template; send a raw prompt")
        return compile_template(self._source, self._globals)
