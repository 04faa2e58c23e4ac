"""Turns a validated request into the engine's terms, or says why it cannot fit."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from shortlist.bounds import require_at_most
from shortlist.constraints.constraint import Constraint
from shortlist.constraints.kinds import Choices, Tools
from shortlist.engine.healing import Healing
from shortlist.engine.task import (
    AnswerFormat,
    Given,
    Prompt,
    Sample,
    ScoreOptions,
    ScoreTexts,
    Task,
    candidate_seeds,
)
from shortlist.engine.text import Stops
from shortlist.errors import ContextExceeded, InvalidRequest
from shortlist.limits import DEFAULT_MAX_TOKENS, MAX_LISTED_TOKENS
from shortlist.prompt.examples import with_examples
from shortlist.prompt.renderer import ChatRenderer, with_instructions
from shortlist.request import Request
from shortlist.runtime.prompts import Prompts, blaming
from shortlist.scoring.methods import Source, method_row
from shortlist.types.request import Examples, Sampling

_LITERALS, _LITERAL_CHARACTERS = 32, 32  # As much of them as guessing has any use for.
_ENDS_ANY_RUN = ". ."


@dataclass(frozen=True)
class RenderedTask(Task):
    prompt_text: str = ""
    max_tokens: int = 0


class TaskBuilder:
    def __init__(self, renderer: ChatRenderer, context_tokens: int) -> None:
        self._prompts = Prompts(renderer, context_tokens)
        self._vocabulary = renderer.vocabulary
        self._context = context_tokens

    def build(
        self, request: Request, description: str = "", examples: Examples = ()
    ) -> tuple[RenderedTask, int]:
        """Also gives how many of the examples went in. The nearest of them is the last.

        What is there only by default gives way, if it would cost the answer room: the description
        first, since examples do its work.
        """
        task, shown = self._fitted(request, description, examples)
        return self._with_texts(task, request) if request.texts else task, shown

    def _fitted(
        self, request: Request, description: str, examples: Examples
    ) -> tuple[RenderedTask, int]:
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
            raise type(error)(error.field, problem) from None

    def _roomy(self, request: Request, description: str, examples: Examples) -> RenderedTask | None:
        """The task, if its answer has all the room that it may want."""
        with suppress(InvalidRequest):
            task = self._build(self._with(request, description, examples))
            if task.max_tokens >= (request.max_tokens or _enough(request)):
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
            messages = with_instructions(messages, description)
        return replace(request, prompt=messages)

    def _build(self, request: Request) -> RenderedTask:
        prompt = self._prompts.of(request)
        room = self._context - prompt.length
        if thinking := prompt.thinking:
            self._require_fit(
                "reasoning.max_tokens", thinking.max_tokens, room - thinking.extra - 1
            )
            room -= thinking.extra + (0 if thinking.is_counted else thinking.max_tokens)
        if request.max_tokens:
            self._require_fit("max_tokens", request.max_tokens, room)
        seeds: tuple[int, ...] = ()
        options = []
        if request.origin is Source.ENUMERATED:
            assert isinstance(request.constraint, Choices)
            options = self._options(request.constraint, prompt.healing)
        elif request.origin is Source.SAMPLED:
            seed = secrets.randbits(32) if request.seed is None else request.seed
            seeds = candidate_seeds(seed, request.n)
        max_tokens = request.max_tokens or min(request.usual_max_tokens, room)
        answers = len(seeds) * max_tokens * (request.max_tokens != 0) + sum(map(len, options))
        _require_few_listed(request, answers + prompt.length * request.echo)
        stop = [*request.stop, *prompt.stop] if seeds else request.stop
        format = AnswerFormat(
            end_marker=prompt.end_marker,
            spelled_out=prompt.spelled_out,
            open_endings=request.constraint.open_endings if request.constraint else b"",
            literals=self._literals(request.constraint) if request.constraint else [],
            stop=Stops.of(stop, self._vocabulary.controls),
        )
        answer = (
            ScoreOptions(options, max_tokens, format) if options else Sample(max_tokens, format)
        )
        return RenderedTask(
            prompt=Prompt(prompt.tokens, prompt.healing, prompt.prefixes),
            phases=[thinking, answer] if thinking else [answer],
            max_length=self._context,
            prompt_text=prompt.text,
            max_tokens=max_tokens,
            rule=method_row(request.selection).rule(request.selection)(request.selection),
            seeds=seeds,
            sampling=request.sampling or Sampling(),
            top_logprobs=request.top_logprobs,
        )

    def _options(self, choices: Choices, healing: Healing | None) -> list[list[int]]:
        vocabulary, field = self._vocabulary, f"{choices.field}.options"
        with blaming(field):
            vocabulary.screen(_ENDS_ANY_RUN.join(choices.options))  # Their costs add up.
            return [self._spell(option, healing) for option in choices.options]

    def _with_texts(self, task: RenderedTask, request: Request) -> RenderedTask:
        """None is ever cut short. One that is as long as a cut one only counts as that."""
        with blaming("texts"):
            self._vocabulary.screen(_ENDS_ANY_RUN.join(request.texts))
        with blaming("stop"):
            stops = {stop: self._spell_stop(stop) for stop in request.stop}
        room, texts = self._context - task.prompt.length, []
        for place, text in enumerate(request.texts):
            with blaming(field := f"texts[{place}]"):
                tokens = self._spell(text, task.prompt.healing)
            own = _own_length(tokens, task.prompt.healing)
            if own > room:
                limit = f"the context of {self._context} has room for {room} after the prompt"
                raise InvalidRequest(field, f"has at least {own} tokens; {limit}")
            is_cut = own == task.max_tokens or own >= (request.max_tokens or room)
            endings = [*self._vocabulary.end_tokens, *_stop_tokens(text, stops)]
            texts.append(Given(tokens, () if is_cut else endings))
        lengths = [_own_length(tokens, task.prompt.healing) + bool(ends) for tokens, ends in texts]
        _require_few_listed(request, sum(lengths))
        return replace(task, phases=[*task.phases[:-1], ScoreTexts(texts, task.format)])

    def _spell(self, text: str, healing: Healing | None) -> list[int]:
        """A text that is far longer than the context is cut short: its end is never reached."""
        start = text[: self._vocabulary.overflow(text, self._context)]
        return (healing or self._vocabulary).spell(start)

    def _spell_stop(self, stop: str) -> list[int]:
        control = self._vocabulary.controls.get(stop)
        return self._vocabulary.spell(stop) if control is None else [control]

    def _literals(self, constraint: Constraint) -> list[list[int]]:
        texts = constraint.literals[:_LITERALS]
        with blaming(constraint.field):
            return [self._vocabulary.spell(text[:_LITERAL_CHARACTERS]) for text in texts]

    def _require_fit(self, field: str, wanted: int, room: int) -> None:
        if wanted > room:
            problem = f"is {wanted}, but the context of {self._context} has room for {max(room, 0)}"
            raise ContextExceeded(field, problem)


def _enough(request: Request) -> int:
    return min(request.usual_max_tokens, DEFAULT_MAX_TOKENS)


def _own_length(tokens: Sequence[int], healing: Healing | None) -> int:
    """A text's tokens, less the prompt's last if that leads them."""
    return len(tokens) - bool(healing and tokens[0] == healing.token)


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
    if request.describe or isinstance(request.constraint, Tools):
        return [description]
    return [description, ""] if request.constraint.is_described else [""]
