"""Turns a raw prompt or a conversation into tokens."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from functools import cached_property

from jinja2 import Template, TemplateError

from shortlist.chat.jinja import compile_template
from shortlist.chat.thinking import thinking_style
from shortlist.errors import InvalidRequest
from shortlist.model.spellings import Spellings
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.request import Message

_MARK = "\ud800"  # Half of a surrogate pair, which no request can hold.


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
        self._controls = Spellings(vocabulary.controls)

    def text(self, prompt: str | Sequence[Message], *, reasoning: bool) -> str:
        if isinstance(prompt, str):
            return self._open_thinking(prompt) if reasoning else prompt
        return self._render(prompt, reasoning)

    def tokens(
        self, prompt: str | Sequence[Message], *, reasoning: bool, text: str | None = None
    ) -> list[int]:
        """Pass the prompt's `text` if it is at hand. Raises RefusedText."""
        if isinstance(prompt, str) or not any(map(self._spells_a_control, prompt)):
            text = self.text(prompt, reasoning=reasoning) if text is None else text
            tokens = self.vocabulary.tokenize(text, parse_control=True)
        else:
            tokens = self._tokens_with_plain_content(prompt, reasoning)
        bos = self.vocabulary.bos
        return tokens if bos is None or tokens[:1] == [bos] else [bos, *tokens]

    def with_instructions(self, messages: Sequence[Message], text: str) -> tuple[Message, ...]:
        """They end the system turn, so the prefix cache keeps them. Without one, they lead."""
        first, *rest = messages
        if first.role == "system":
            return (Message("system", f"{first.content}\n\n{text}".lstrip("\n")), *rest)
        if self._has_a_system_turn:
            return (Message("system", text), *messages)
        return (Message(first.role, f"{text}\n\n{first.content}"), *rest)

    @cached_property
    def _has_a_system_turn(self) -> bool:
        """Some templates refuse one, and some drop it."""
        with suppress(InvalidRequest):
            return _MARK in self._render([Message("system", _MARK), Message("user", "?")], False)
        return False

    def _spells_a_control(self, message: Message) -> bool:
        return any(self._controls.matches(message.content))

    def _tokens_with_plain_content(self, messages: Sequence[Message], reasoning: bool) -> list[int]:
        marked = [Message(message.role, self._marked(message.content)) for message in messages]
        tokens = []
        for plain, control in self._controls.split(self._render(marked, reasoning)):
            tokens += self.vocabulary.tokenize(plain.replace(_MARK, ""))
            if control:
                tokens.append(self.vocabulary.controls[control])
        return tokens

    def _marked(self, text: str) -> str:
        """A mark inside each control token that it spells hides that from a split."""
        cuts = [match.start() + 1 for match in self._controls.matches(text, overlapping=True)]
        return _MARK.join([text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)])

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
