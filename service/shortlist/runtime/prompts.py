"""Turns a request's prompt into tokens, and says how the model's reply is laid out after them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from shortlist.constraints.kinds import Tools
from shortlist.constraints.tools.signature import parameters_of
from shortlist.engine.healing import Healer, Healing
from shortlist.engine.task import Think
from shortlist.errors import ContextExceeded, InvalidRequest
from shortlist.model.vocabulary import RefusedText
from shortlist.prompt.renderer import ChatRenderer
from shortlist.prompt.turns import Turn, as_function
from shortlist.request import Request
from shortlist.types.tools import CallSyntax


@dataclass(frozen=True)
class Prompt:
    """Its fields are a Task's."""

    text: str
    tokens: Sequence[int]
    prefixes: Sequence[int]
    healing: Healing | None
    thinking: Think | None
    end_marker: int | None
    stop: Sequence[str]
    """The format's marker at the end of an answer, if that is not one token."""
    spelled_out: Mapping[int, bytes]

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
        calls = renderer.tool_format.syntax.sample
        self._in_calls = {t: s.encode() for s, t in vocabulary.controls.items() if s in calls}
        self._limit = f"the context holds {context_tokens}, answer included"

    def of(self, request: Request) -> Prompt:
        """Raises InvalidRequest, also if it leaves no room for an answer."""
        is_raw, reasoning = isinstance(request.prompt, str), request.reasoning
        field = "text" if is_raw else "chat"
        with blaming(field):
            text, tokens, questions = self._tokenized(request, field)
        is_exact = reasoning or request.prompt_ids or len(tokens) < 2
        healing = None if is_exact else self._healing(request, text, tokens)
        ending = "" if is_raw else self._renderer.mode(reasoning=bool(reasoning)).ending
        marker = self._renderer.escaper.specials.get(ending)
        prompt = Prompt(
            text=text,
            tokens=tokens[:-1] if healing and healing.token == tokens[-1] else tokens,
            prefixes=[*questions[:1], *questions[-1:]],
            healing=healing,
            thinking=self._thinking(request, reasoning.max_tokens) if reasoning else None,
            end_marker=None if marker in self._vocabulary.end_tokens else marker,
            stop=[ending] if ending and marker is None else [],
            spelled_out=self._in_calls if _syntax(request) else {},
        )
        if not 0 < prompt.length < self._context:
            refusal = ContextExceeded if prompt.length else InvalidRequest
            raise refusal(field, f"has {prompt.length} tokens; {self._limit}")
        return prompt

    def _tokenized(self, request: Request, field: str) -> tuple[str, list[int], list[int]]:
        if request.prompt_ids:
            return "", self._known(request.prompt_ids, field), []
        fewest = request.characters // self._longest_token
        if fewest >= self._context:  # Spares the tokenizer.
            raise ContextExceeded(field, f"has at least {fewest} tokens; {self._limit}")
        rendered = self._renderer.render(
            request.prompt,
            reasoning=bool(request.reasoning),
            continues=request.continue_final_message,
            functions=_functions(request),
        )
        text = rendered if isinstance(rendered, str) else rendered.plain
        if end := self._vocabulary.overflow(text, self._context):
            problem = f"has over {self._context} tokens in its first {end} characters"
            raise ContextExceeded(field, f"{problem}; {self._limit}")
        return text, *self._renderer.tokenize(rendered)

    def _known(self, ids: Sequence[int], field: str) -> list[int]:
        size = len(self._vocabulary.pieces)
        if unknown := [id for id in ids if not 0 <= id < size]:
            raise InvalidRequest(field, f"has the token {unknown[0]}; ids are 0 to {size - 1}")
        return list(ids)

    def _healing(self, request: Request, text: str, tokens: Sequence[int]) -> Healing | None:
        """A template's own text ends where a token does, unless it ends in a space."""
        is_raw = isinstance(request.prompt, str)
        if tokens[-1] in self._renderer.escaper.tokens:
            # There SentencePiece puts a space, which is no part of the answer that follows.
            # But it puts none before the special token that opens a call.
            syntax = _syntax(request)
            may_be_special = syntax and syntax.marker in self._renderer.escaper.specials
            space = None if is_raw or may_be_special else self._vocabulary.space_prefix
            return None if space is None else self._healer.of(space)
        is_open = is_raw or request.continue_final_message or text.endswith(" ")
        return self._healer.of(tokens[-1]) if is_open else None

    def _thinking(self, request: Request, max_tokens: int) -> Think:
        markers, spell = self._renderer.format.markers, self._renderer.escaper.spell
        gap = markers.gap.removesuffix(syntax.text_lead if (syntax := _syntax(request)) else "")
        closer, gap_tokens, pause = map(spell, (markers.closer, gap, markers.pause))
        is_counted = request.counts_reasoning
        return Think(max_tokens, markers.closer, closer, gap_tokens, pause, is_counted)


def _syntax(request: Request) -> CallSyntax | None:
    return request.constraint.format.syntax if isinstance(request.constraint, Tools) else None


def _functions(request: Request) -> list[Turn] | None:
    if not isinstance(request.constraint, Tools):
        return None
    is_listed = request.constraint.format.lists_tools and request.describe is not False
    tools = request.constraint.tools if is_listed else ()
    return [as_function(tool.name, tool.description, parameters_of(tool)) for tool in tools]


@contextmanager
def blaming(field: str) -> Iterator[None]:
    try:
        yield
    except RefusedText as error:
        raise InvalidRequest(field, str(error)) from None
