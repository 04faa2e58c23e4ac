"""The Rank call: the caller's own texts are scored, checked and ranked as if they were sampled."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from shortlist.constraints.tools.constraint import calls_in, require_name
from shortlist.engine.task import Given, ScoreOptions, ScoreTexts
from shortlist.engine.text import Stops
from shortlist.errors import InvalidRequest, shorten
from shortlist.prompt.fitting import blaming
from shortlist.request import Request
from shortlist.runtime.context import CallContext
from shortlist.runtime.model import Prepared, ServedModel
from shortlist.scoring.select import Selector
from shortlist.strategies.contest import run_contest
from shortlist.types.response import Result
from shortlist.types.tools import CallSyntax


def applies(request: Request) -> bool:
    return bool(request.texts)


async def run(request: Request, call: CallContext) -> Result:
    if field := request.selection.early_stop:
        raise InvalidRequest(field, "cannot go with Rank, which scores every text")
    if request.selection.method == "exhaustive":
        raise InvalidRequest("selection.method", "EXHAUSTIVE scores the choices, and not texts")
    selector = Selector(request)
    # A ranker that was fitted on options has to see the texts scored as options are.
    as_options = selector.method.needs_every_option
    prepared = await call.prepare(request, needs_mask=not as_options)
    tokenize = partial(_tokenized, prepared, call.model)
    texts = await call.model.tokenizing(tokenize, sum(map(len, request.texts)))
    format = replace(prepared.format, stop=Stops.of(request.stop, call.model.vocabulary.controls))
    if as_options:
        ended = [Given(text.tokens, call.model.vocabulary.end_tokens) for text in texts]
        options = ScoreOptions(ended, request.max_tokens, format)
        return await run_contest(call, prepared, selector, options)
    return await run_contest(call, prepared, selector, ScoreTexts(texts, format))


def _tokenized(prepared: Prepared, model: ServedModel) -> list[Given]:
    """A text is never truncated. One of `max_tokens` or more is scored without an end token."""
    request, vocabulary = prepared.request, model.vocabulary
    fitted = prepared.fitted
    # The engine shortens any reasoning to fit the longest text, though never to nothing.
    healing, room = fitted.prompt.healing, fitted.room - bool(fitted.think)
    with blaming("texts"):
        model.prompts.require_tokenizable(request.texts)
    with blaming("stop"):
        controls, spell = vocabulary.controls, vocabulary.spell
        stops = {s: [controls[s]] if s in controls else spell(s) for s in request.stop}
    texts = []
    for place, text in enumerate(request.texts):
        with blaming(field := f"texts[{place}]"):
            tokens = _spell(field, text, prepared, model)
        length = len(tokens) - bool(healing and tokens[0] == healing.token)
        if length > room:
            limit = f"the context of {model.context_tokens} has room for {room} after the prompt"
            raise InvalidRequest(field, f"has at least {length} tokens; {limit}")
        is_cut = length >= min(request.max_tokens or room, room)
        endings = () if is_cut else [*vocabulary.end_tokens, *_stop_tokens(text, stops)]
        texts.append(Given(tokens, endings))
    return texts


def _spell(field: str, text: str, prepared: Prepared, model: ServedModel) -> list[int]:
    """With tools, a text that is JSON calls is first rewritten in the model's own notation."""
    healing = prepared.fitted.prompt.healing
    if prepared.tools is None:
        return model.prompts.spell(text, healing)
    controls = {name.decode(): token for token, name in prepared.format.spelled_out.items()}
    notation, prose = _in_notation(field, text, prepared.tools.format.syntax, controls)
    names = "|".join(map(re.escape, sorted(controls, key=len, reverse=True)))
    parts = re.split(f"({names})", notation) if controls else [notation]
    parts[-1] += prose
    tokens = model.prompts.spell(parts[0], healing)
    for control, after in zip(parts[1::2], parts[2::2], strict=True):
        tokens += [controls[control], *model.prompts.spell(after, None)]
    return tokens


def _in_notation(
    field: str, text: str, syntax: CallSyntax, controls: Mapping[str, int]
) -> tuple[str, str]:
    """Returns the part that may have control tokens, and the plain text that follows it."""
    calls = []
    for name, arguments in calls_in(text):
        require_name(field, name)
        if not isinstance(arguments, dict):
            raise InvalidRequest(field, f"calls {name} with arguments that are not a JSON object")
        written = json.dumps(arguments, ensure_ascii=False)
        try:
            written.encode()
        except UnicodeEncodeError:
            raise InvalidRequest(field, "has a lone surrogate, which is not Unicode text") from None
        if control := next((control for control in controls if control in written), None):
            raise InvalidRequest(field, f"holds {shorten(control)!r}, which no argument can")
        calls.append((name, arguments))
    return (syntax.written(calls), "") if calls else (syntax.text_lead, text)


def _stop_tokens(text: str, stops: Mapping[str, Sequence[int]]) -> Iterator[int]:
    """The tokens that are a whole stop string, and would end an answer right after this text."""
    for stop, tokens in stops.items():
        if len(tokens) == 1 and not any(0 <= (text + stop).find(s) < len(text) for s in stops):
            yield tokens[0]
