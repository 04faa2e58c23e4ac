"""Builds the prompt of a request as tokens, and fits it into the context.

`max_tokens` and the reasoning budget are caps, so neither can make a request too large. Only a
prompt that leaves no room for any answer is refused.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.kinds import Choices, JsonSchema
from shortlist.constraints.tools.constraint import ToolCalls
from shortlist.constraints.tools.signature import parameters_of
from shortlist.engine.healing import Healer, Healing
from shortlist.engine.task import AnswerFormat, Prompt, Think
from shortlist.engine.text import Stops
from shortlist.errors import ContextExceeded, InvalidRequest
from shortlist.limits import USUAL_ANSWER_TOKENS
from shortlist.model.vocabulary import RefusedText
from shortlist.prompt.escaping import MarkedText
from shortlist.prompt.examples import with_examples
from shortlist.prompt.format import NO_CALL_MADE, PLAIN_MARKERS, WRAP_UP
from shortlist.prompt.renderer import ChatRenderer
from shortlist.prompt.turns import Turn, as_function
from shortlist.prompt.variables import Variables, date_variables
from shortlist.request import Examples, Request

_LITERALS, _LITERAL_CHARACTERS = 32, 32  # Drafting has no use for more of a constraint's text.
_ENDS_ANY_RUN = ". ."


@dataclass(frozen=True)
class FittedPrompt:
    text: str
    prompt: Prompt
    think: Think | None
    room: int
    """The tokens of the context that are left for the reasoning and the answer together."""
    examples: int = 0
    """How many examples it shows."""
    warnings: tuple[str, ...] = ()


class PromptFitter:
    """Any thread may use it. Its methods raise InvalidRequest."""

    def __init__(self, renderer: ChatRenderer, context_tokens: int) -> None:
        self.renderer = renderer
        self._vocabulary = vocabulary = renderer.vocabulary
        self._context = context_tokens
        self._longest_token = max(map(len, [*vocabulary.pieces, *vocabulary.controls]))
        self._healer = Healer(vocabulary)
        calls = renderer.tool_format.syntax.sample
        self._in_calls = {t: s.encode() for s, t in vocabulary.controls.items() if s in calls}
        opener, closer = map(vocabulary.byte_tokens.get, b"[]")
        self._brackets = None if opener is None or closer is None else (opener, closer)
        self._limit = (
            f"the context holds {context_tokens}, answer included. Start the server with a larger "
            "--context, or read a long document in pieces with Extract (`shortlist extract`)"
        )

    def fit(
        self, request: Request, tools: ToolCalls | None, description: str, examples: Examples
    ) -> FittedPrompt:
        """Adds the constraint's description and the examples, of which the nearest is last.

        Whichever of them the caller did not ask for is left out if the answer would lack room.
        The description goes first, because examples do its work.
        """
        variables, warnings = self._variables(request, tools)

        def build(description: str, examples: Examples) -> FittedPrompt:
            built = self._build(_with_examples(request, examples), tools, description, variables)
            prompt = built.prompt
            if request.is_piece:  # Pieces share all before the piece, or before their own examples.
                has_own = 0 < len(examples) < len(request.examples)
                shared = (min if has_own else max)(prompt.prefixes, default=0)
                prompt = replace(prompt, worth_keeping=shared)
            return replace(built, prompt=prompt, examples=len(examples), warnings=warnings)

        def if_roomy(description: str, examples: Examples) -> FittedPrompt | None:
            with suppress(InvalidRequest):
                return built if (built := build(description, examples)).room >= wanted else None
            return None

        preferred, required = _descriptions(request, description)
        wanted = sum(_caps(request))
        if fitted := if_roomy(preferred, examples):
            return fitted
        if wanted > build("", ()).room:  # Caps that can never be reached say nothing of the answer.
            wanted = sum(min(cap, USUAL_ANSWER_TOKENS) for cap in _caps(request))
            if fitted := if_roomy(preferred, examples):
                return fitted
        if request.shots is None:
            nearest_first, examples = reversed(examples), ()
            for example in nearest_first:
                if if_roomy(required, (example, *examples)):
                    examples = (example, *examples)
        if preferred != required and (fitted := if_roomy(preferred, examples)):
            return fitted
        try:
            return build(required, examples)
        except InvalidRequest as error:
            added = ["the description"] * bool(required) + ["the examples"] * bool(examples)
            problem = f"with {' and '.join(added)}, {error.problem}"
            raise type(error)(error.field, problem) from None

    def answer_format(self, request: Request, constraint: Constraint | None) -> AnswerFormat:
        """Says where an answer ends, and what the engine should know of its constraint."""
        vocabulary, ending = self._vocabulary, ""
        if not isinstance(request.prompt, str):
            ending = self.renderer.mode(reasoning=bool(request.reasoning)).ending
        marker = self.renderer.escaper.specials.get(ending)
        stops = [*request.stop, ending] if ending and marker is None else request.stop
        format = AnswerFormat(
            stop=Stops.of(stops, vocabulary.controls),
            end_marker=None if marker in vocabulary.end_tokens else marker,
            spelled_out=self._in_calls if request.tools else {},
        )
        if constraint is None:
            return format
        with blaming(constraint.field):
            texts = constraint.literals[:_LITERALS]
            literals = [vocabulary.spell(text[:_LITERAL_CHARACTERS]) for text in texts]
        if isinstance(constraint, JsonSchema) or (request.tools and request.tools.answer_schema):
            format = replace(format, empty_list=self._brackets)
        return replace(format, open_endings=constraint.open_endings, literals=literals)

    def require_tokenizable(self, answers: Sequence[str]) -> None:
        """Raises RefusedText if the answers together would be too costly to tokenize."""
        self._vocabulary.screen(_ENDS_ANY_RUN.join(answers))

    def spell(self, answer: str, healing: Healing | None) -> list[int]:
        """The tokens of an answer, which a healed prompt's last token joins. Raises RefusedText.

        Of an answer that is far longer than the context, only the start is tokenized.
        """
        start = answer[: self._vocabulary.overflow(answer, self._context)]
        return (healing or self._vocabulary).spell(start)

    def _variables(
        self, request: Request, tools: ToolCalls | None
    ) -> tuple[Variables, tuple[str, ...]]:
        """What a chat gives its template, and warnings about the parts that have no effect."""
        if isinstance(request.prompt, str):
            return {}, ()
        renderer, reasoning = self.renderer, bool(request.reasoning)
        arguments = renderer.arguments(request.template_arguments, reasoning=reasoning)
        dated = date_variables(request.date)
        warnings = [
            *arguments.review(
                lambda own: _plain(self._render(request, tools, "", {**dated, **own}))
            ),
            *renderer.idle_commands(request.prompt, reasoning=reasoning),
        ]
        if request.date and not renderer.states_date:
            warnings.append("the chat template never states the `date`; say it in a message")
        return dated | arguments.variables, tuple(warnings)

    def _render(
        self, request: Request, tools: ToolCalls | None, description: str, variables: Variables
    ) -> str | MarkedText:
        return self.renderer.render(
            request.prompt,
            reasoning=bool(request.reasoning),
            continues=request.continue_final_message,
            functions=_functions(request, tools) if tools else None,
            instructions=description,
            # After SmolLM2's default message, the meanings of choices are of no help to it.
            instructions_lead=isinstance(request.constraint, Choices),
            variables=variables,
        )

    def _build(
        self, request: Request, tools: ToolCalls | None, description: str, variables: Variables
    ) -> FittedPrompt:
        field = "text" if isinstance(request.prompt, str) else "chat"
        render = partial(self._render, request, tools, description, variables)
        with blaming(field):
            text, tokens, questions = self._tokenized(request, render, field)
        is_exact = request.reasoning or request.prompt_ids or len(tokens) < 2
        healing = None if is_exact else self._healing(request, tools, text, tokens)
        if healing and healing.token == tokens[-1]:
            tokens = tokens[:-1]
        prompt = Prompt(tokens, healing, prefixes=[*questions[:1], *questions[-1:]])
        think = self._think(request, tools)
        room = self._context - prompt.length - (think.extra if think else 0)
        if not prompt.length:
            raise InvalidRequest(field, "has 0 tokens")
        if room < 1 + bool(think):
            raise ContextExceeded(field, f"has {prompt.length} tokens; {self._limit}")
        if think:
            for_answer = min(_caps(request)[1], USUAL_ANSWER_TOKENS, room - room // 2)
            think = replace(think, max_tokens=min(think.max_tokens, room - for_answer))
        return FittedPrompt(text, prompt, think, room)

    def _tokenized(
        self, request: Request, render: Callable[[], str | MarkedText], field: str
    ) -> tuple[str, list[int], list[int]]:
        """The prompt's text and tokens, and where each message of the user starts."""
        if ids := request.prompt_ids:
            size = len(self._vocabulary.pieces)
            if unknown := [id for id in ids if not 0 <= id < size]:
                raise InvalidRequest(field, f"has the token {unknown[0]}; ids are 0 to {size - 1}")
            return "", list(ids), []
        fewest = request.characters // self._longest_token
        if fewest >= self._context:  # Spares the tokenizer.
            raise ContextExceeded(field, f"has at least {fewest} tokens; {self._limit}")
        text = _plain(rendered := render())
        if end := self._vocabulary.overflow(text, self._context):
            problem = f"has over {self._context} tokens in its first {end} characters"
            raise ContextExceeded(field, f"{problem}; {self._limit}")
        return text, *self.renderer.tokenize(rendered)

    def _healing(
        self, request: Request, tools: ToolCalls | None, text: str, tokens: Sequence[int]
    ) -> Healing | None:
        """A template's own text ends where a token does, unless it ends in a space."""
        is_raw, escaper = isinstance(request.prompt, str), self.renderer.escaper
        if tokens[-1] in escaper.tokens:
            # After a special token SentencePiece puts a space, which is no part of the answer.
            # But it puts none before the special token that opens a tool call.
            may_be_special = tools and tools.format.syntax.marker in escaper.specials
            space = None if is_raw or may_be_special else self._vocabulary.space_prefix
            return None if space is None else self._healer.of(space)
        is_open = is_raw or request.continue_final_message or text.endswith(" ")
        return self._healer.of(tokens[-1]) if is_open else None

    def _think(self, request: Request, tools: ToolCalls | None) -> Think | None:
        if request.reasoning is None:
            return None
        markers, spell = self.renderer.format.markers, self.renderer.escaper.spell
        gap = markers.gap.removesuffix(tools.format.syntax.text_lead if tools else "")
        closing = spell(markers.pause) + spell(markers.closer)
        think = Think(
            request.reasoning.max_tokens,
            markers.closer,
            spell(markers.closer),
            spell(gap),
            after_end=closing,
            after_cut=closing if markers is PLAIN_MARKERS else spell(WRAP_UP) + closing,
            is_counted=request.counts_reasoning,
        )
        if not (markers is PLAIN_MARKERS and tools and gap):
            return think
        # A model that was not trained to reason would call in its reasoning, and make up a result.
        exits = [spell(marker)[0] for marker in tools.format.syntax.markers]
        may_be_text = not (tools.offered.required or tools.offered.answer_schema)
        after_end = spell(NO_CALL_MADE) if may_be_text else closing
        return replace(think, after_end=after_end, exit_tokens=exits)


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Turns the tokenizer's refusal of a text into a refusal of the field that holds it."""
    try:
        yield
    except RefusedText as error:
        raise InvalidRequest(field, str(error)) from None


def _plain(text: str | MarkedText) -> str:
    return text if isinstance(text, str) else text.plain


def _caps(request: Request) -> tuple[int, int]:
    """The tokens that the reasoning and the answer may each want."""
    budget = request.reasoning.max_tokens if request.reasoning else 0
    if request.max_tokens and request.counts_reasoning:
        return budget, request.max_tokens - budget
    return budget, request.max_tokens or USUAL_ANSWER_TOKENS


def _descriptions(request: Request, description: str) -> tuple[str, str]:
    """The description to use if there is room, and the one to use if there is not."""
    if isinstance(request.prompt, str) or request.describe is False:
        return "", ""
    if request.describe or request.tools:
        return description, description
    return description if request.constraint and request.constraint.is_described else "", ""


def _with_examples(request: Request, examples: Examples) -> Request:
    if isinstance(request.prompt, str):
        return request
    return replace(request, prompt=with_examples(request.prompt, examples))


def _functions(request: Request, calls: ToolCalls) -> list[Turn]:
    """The tools for the chat template to list."""
    is_listed = calls.format.lists_tools and request.describe is not False
    tools = calls.offered.tools if is_listed else ()
    return [as_function(tool.name, tool.description, parameters_of(tool)) for tool in tools]
