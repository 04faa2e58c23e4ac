"""Turns a validated request into the engine's terms, or says why it cannot fit."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from shortlist.bounds import require_at_most
from shortlist.chat.examples import with_examples
from shortlist.chat.renderer import ChatRenderer
from shortlist.constraints.constraint import Constraint
from shortlist.constraints.kinds import Choices
from shortlist.engine.seeds import candidate_seeds
from shortlist.engine.task import Given, Task, Thinking
from shortlist.errors import InvalidRequest
from shortlist.limits import DEFAULT_MAX_TOKENS, MAX_LISTED_TOKENS
from shortlist.model.vocabulary import RefusedText
from shortlist.pipeline.request import Request
from shortlist.selection.methods import Source, method_row
from shortlist.types.request import Examples, Sampling

_LITERALS, _LITERAL_CHARACTERS = 32, 32  # As much of them as guessing has any use for.
_ENDS_ANY_RUN = ". ."


class TaskBuilder:
    def __init__(self, renderer: ChatRenderer, context_tokens: int) -> None:
        self._renderer = renderer
        self._vocabulary = vocabulary = renderer.vocabulary
        self._context = context_tokens
        self._longest_token = max(map(len, [*vocabulary.pieces, *vocabulary.controls]))

    def build(
        self, request: Request, description: str = "", examples: Examples = ()
    ) -> tuple[Task, int]:
        """Also gives how many of the examples went in. The nearest of them is the last.

        What is there only by default gives way, if it would cost the answer room: the description
        first, since examples do its work.
        """
        task, shown = self._fitted(request, description, examples)
        return self._with_texts(task, request) if request.texts else task, shown

    def _fitted(self, request: Request, description: str, examples: Examples) -> tuple[Task, int]:
        descriptions = _descriptions(request, description)
        if task := self._roomy(request, descriptions[0], examples):
            return task, len(examples)
        if request.shots is None:
            examples = self._those_that_fit(request, descriptions[-1], examples)
        if len(descriptions) > 1 and (task := self._roomy(request, description, examples)):
            return task, len(examples)
        try:
            return self._build(self._with(request, descriptions[-1], examples)), len(examples)
        except InvalidRequest as error:
            self._build(request)  # It may fail without them too.
            added = ["the description"] * bool(descriptions[-1]) + ["the examples"] * bool(examples)
            problem = f"with {' and '.join(added)}, {error.problem}"
            raise InvalidRequest(error.field, problem) from None

    def _roomy(self, request: Request, description: str, examples: Examples) -> Task | None:
        """The task, if its answer has all the room that it may want."""
        with suppress(InvalidRequest):
            task = self._build(self._with(request, description, examples))
            if task.max_tokens == (request.max_tokens or DEFAULT_MAX_TOKENS):
                return task
        return None

    def _those_that_fit(self, request: Request, description: str, examples: Examples) -> Examples:
        kept: Examples = ()
        for example in reversed(examples):
            if self._roomy(request, description, (example, *kept)):
                kept = (example, *kept)
        return kept

    def _with(self, request: Request, description: str, examples: Examples) -> Request:
        if isinstance(messages := request.prompt, str):
            return request
        messages = with_examples(messages, examples)
        if description:
            messages = self._renderer.with_instructions(messages, description)
        return replace(request, prompt=messages)

    def _build(self, request: Request) -> Task:
        text, prompt = self._prompt(request)
        room = self._context - len(prompt)
        thinking = self._thinking(request.reasoning.max_tokens) if request.reasoning else None
        if thinking:
            self._require_fit(
                "reasoning.max_tokens", thinking.max_tokens, room - thinking.extra - 1
            )
            room -= thinking.cells
        if request.max_tokens:
            self._require_fit("max_tokens", request.max_tokens, room)
        seeds: tuple[int, ...] = ()
        options = []
        if request.origin is Source.ENUMERATED:
            assert isinstance(request.constraint, Choices)
            options = self._options(request.constraint)
        elif request.origin is Source.SAMPLED:
            seed = secrets.randbits(32) if request.seed is None else request.seed
            seeds = candidate_seeds(seed, request.n)
        max_tokens = request.max_tokens or min(DEFAULT_MAX_TOKENS, room)
        _require_few_listed(request, len(seeds) * max_tokens + sum(map(len, options)))
        return Task(
            prompt=prompt,
            prompt_text=text,
            max_tokens=max_tokens,
            rule=method_row(request.selection).rule(request.selection)(request.selection),
            seeds=seeds,
            options=options,
            sampling=request.sampling or Sampling(),
            may_chop=bool(request.constraint and request.constraint.may_chop),
            literals=self._literals(request.constraint) if request.constraint else [],
            stop=request.stop,
            thinking=thinking,
            top_logprobs=request.top_logprobs,
        )

    def _prompt(self, request: Request) -> tuple[str, list[int]]:
        prompt = request.prompt
        field = "text" if isinstance(prompt, str) else "chat"
        size = len(prompt) if isinstance(prompt, str) else sum(len(m.content) for m in prompt)
        limit = f"the context holds {self._context}, answer included"
        if (fewest := size // self._longest_token) >= self._context:  # Spares the tokenizer.
            raise InvalidRequest(field, f"has at least {fewest} tokens; {limit}")
        reasoning = request.reasoning is not None
        text = self._renderer.text(prompt, reasoning=reasoning)
        with _blaming(field):
            if end := self._vocabulary.overflow(text, self._context):
                problem = f"has over {self._context} tokens in its first {end} characters"
                raise InvalidRequest(field, f"{problem}; {limit}")
            tokens = self._renderer.tokens(prompt, reasoning=reasoning, text=text)
        if not 0 < len(tokens) < self._context:
            raise InvalidRequest(field, f"has {len(tokens)} tokens; {limit}")
        return text, tokens

    def _options(self, choices: Choices) -> list[list[int]]:
        vocabulary, field = self._vocabulary, f"{choices.field}.options"
        with _blaming(field):
            vocabulary.screen(_ENDS_ANY_RUN.join(choices.options))  # Their costs add up.
            return list(map(self._spell, choices.options))

    def _with_texts(self, task: Task, request: Request) -> Task:
        """None is ever cut short. One that is as long as a cut one only counts as that."""
        with _blaming("texts"):
            self._vocabulary.screen(_ENDS_ANY_RUN.join(request.texts))
        with _blaming("stop"):
            stops = {stop: self._vocabulary.spell(stop) for stop in request.stop}
        room, texts = self._context - len(task.prompt), []
        for place, text in enumerate(request.texts):
            with _blaming(field := f"texts[{place}]"):
                tokens = self._spell(text)
            if len(tokens) > room:
                limit = f"the context of {self._context} has room for {room} after the prompt"
                raise InvalidRequest(field, f"has at least {len(tokens)} tokens; {limit}")
            is_cut = len(tokens) == task.max_tokens or len(tokens) >= (request.max_tokens or room)
            endings = [*self._vocabulary.end_tokens, *_stop_tokens(text, stops)]
            texts.append(Given(tokens, () if is_cut else endings))
        lengths = [len(text.tokens) + bool(text.endings) for text in texts]
        _require_few_listed(request, sum(lengths))
        return replace(task, texts=texts, max_tokens=max(lengths))

    def _spell(self, text: str) -> list[int]:
        """A text that is far longer than the context is cut short: its end is never reached."""
        return self._vocabulary.spell(text[: self._vocabulary.overflow(text, self._context)])

    def _literals(self, constraint: Constraint) -> list[list[int]]:
        texts = constraint.literals[:_LITERALS]
        with _blaming(constraint.field):
            return [self._vocabulary.spell(text[:_LITERAL_CHARACTERS]) for text in texts]

    def _thinking(self, max_tokens: int) -> Thinking:
        style, vocabulary = self._renderer.thinking, self._vocabulary
        control = vocabulary.controls.get(style.closer)
        closer = vocabulary.spell(style.closer) if control is None else [control]
        return Thinking(max_tokens, style.closer, closer, vocabulary.spell(style.gap))

    def _require_fit(self, field: str, wanted: int, room: int) -> None:
        if wanted > room:
            problem = f"is {wanted}, but the context of {self._context} has room for {max(room, 0)}"
            raise InvalidRequest(field, problem)


def _stop_tokens(text: str, stops: Mapping[str, Sequence[int]]) -> Iterator[int]:
    """Those that are a whole stop string, and would end an answer just after this text."""
    for stop, tokens in stops.items():
        if len(tokens) == 1 and not any(0 <= (text + stop).find(s) < len(text) for s in stops):
            yield tokens[0]


def _require_few_listed(request: Request, tokens: int) -> None:
    unit = "tokens to list, with n and max_tokens"
    require_at_most("top_logprobs", tokens * request.top_logprobs, MAX_LISTED_TOKENS, unit)


def _descriptions(request: Request, description: str) -> list[str]:
    """What will do, best first."""
    if request.constraint is None or isinstance(request.prompt, str) or request.describe is False:
        return [""]
    if request.describe:
        return [description]
    return [description, ""] if request.constraint.is_described else [""]


@contextmanager
def _blaming(field: str) -> Iterator[None]:
    try:
        yield
    except RefusedText as error:
        raise InvalidRequest(field, str(error)) from None
