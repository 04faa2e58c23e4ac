"""Turns a request's prompt into tokens, and says how the model's reply is laid out after them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from shortlist.chat.renderer import ChatRenderer
from shortlist.engine.healing import Healer, Healing
from shortlist.engine.task import Thinking
from shortlist.errors import InvalidRequest
from shortlist.model.vocabulary import RefusedText
from shortlist.pipeline.request import Request


@dataclass(frozen=True)
class Prompt:
    """Its fields are a Task's."""

    text: str
    tokens: Sequence[int]
    prefixes: Sequence[int]
    healing: Healing | None
    thinking: Thinking | None
    end_marker: int | None
    stop: Sequence[str]
    """The format's marker at the end of an answer, if that is not one token."""

    @property
    def length(self) -> int:
        return len(self.tokens) + bool(self.healing)


class Prompts:
    def __init__(self, renderer: ChatRenderer, context_tokens: int) -> None:
        self._renderer = renderer
        self._vocabulary = vocabulary = renderer.vocabulary
        self._context = context_tokens
        self._longest_token = max(map(len, [*vocabulary.pieces, *vocabulary.controls]))
        self._healer = Healer(vocabulary)
        self._limit = f"the context holds {context_tokens}, answer included"

    def of(self, request: Request) -> Prompt:
        """Raises InvalidRequest, also if it leaves no room for an answer."""
        is_raw, reasoning = isinstance(request.prompt, str), request.reasoning
        field = "text" if is_raw else "chat"
        with blaming(field):
            text, tokens, questions = self._tokenized(request, field)
        healing = None if reasoning or len(tokens) < 2 else self._healing(request, text, tokens)
        ending = "" if is_raw else self._renderer.mode(reasoning=bool(reasoning)).ending
        marker = self._renderer.escaper.specials.get(ending)
        prompt = Prompt(
            text=text,
            tokens=tokens[:-1] if healing and healing.token == tokens[-1] else tokens,
            prefixes=[*questions[:1], *questions[-1:]],
            healing=healing,
            thinking=self._thinking(reasoning.max_tokens) if reasoning else None,
            end_marker=None if marker in self._vocabulary.end_tokens else marker,
            stop=[ending] if ending and marker is None else [],
        )
        if not 0 < prompt.length < self._context:
            raise InvalidRequest(field, f"has {prompt.length} tokens; {self._limit}")
        return prompt

    def _tokenized(self, request: Request, field: str) -> tuple[str, list[int], list[int]]:
        prompt = request.prompt
        size = len(prompt) if isinstance(prompt, str) else sum(len(m.content) for m in prompt)
        if (fewest := size // self._longest_token) >= self._context:  # Spares the tokenizer.
            raise InvalidRequest(field, f"has at least {fewest} tokens; {self._limit}")
        rendered = self._renderer.render(
            prompt, reasoning=bool(request.reasoning), continues=request.continue_final_message
        )
        text = rendered if isinstance(rendered, str) else rendered.plain
        if end := self._vocabulary.overflow(text, self._context):
            problem = f"has over {self._context} tokens in its first {end} characters"
            raise InvalidRequest(field, f"{problem}; {self._limit}")
        return text, *self._renderer.tokenize(rendered)

    def _healing(self, request: Request, text: str, tokens: Sequence[int]) -> Healing | None:
        """A template's own text ends where a token does, unless it ends in a space."""
        is_raw = isinstance(request.prompt, str)
        if tokens[-1] in self._renderer.escaper.tokens:
            # There SentencePiece puts a space, which is no part of the answer that follows.
            space = None if is_raw else self._vocabulary.space_prefix
            return None if space is None else self._healer.of(space)
        is_open = is_raw or request.continue_final_message or text.endswith(" ")
        return self._healer.of(tokens[-1]) if is_open else None

    def _thinking(self, max_tokens: int) -> Thinking:
        markers, spell = self._renderer.format.markers, self._renderer.escaper.spell
        tokens = map(spell, (markers.closer, markers.gap, markers.pause))
        return Thinking(max_tokens, markers.closer, *tokens)


@contextmanager
def blaming(field: str) -> Iterator[None]:
    try:
        yield
    except RefusedText as error:
        raise InvalidRequest(field, str(error)) from None
