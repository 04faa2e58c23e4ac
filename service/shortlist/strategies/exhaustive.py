"""Classifying without sampling: every option of a list of choices is scored as a candidate.

If the caller has left the wording to us, `classify.py` does the scoring. Otherwise each option is
scored as it is written, with an end token, after the caller's prompt and any reasoning.
"""

from dataclasses import replace
from functools import partial

from shortlist.constraints.kinds import Choices
from shortlist.engine.task import Given, Prompt, ScoreOptions
from shortlist.engine.text import Stops
from shortlist.errors import InvalidRequest
from shortlist.prompt.fitting import PromptFitter, blaming
from shortlist.request import Request
from shortlist.runtime.context import CallContext
from shortlist.scoring.select import Selector, method_of
from shortlist.strategies.classify import classify, worded
from shortlist.strategies.contest import run_contest
from shortlist.types.response import Result


def applies(request: Request) -> bool:
    return method_of(request).needs_every_option


async def run(request: Request, call: CallContext) -> Result:
    selector = Selector(request)
    choices = request.constraint
    assert isinstance(choices, Choices)  # The selector has refused any other constraint.
    require_no_sampling(request)
    if asked := await worded(request, call.model):
        return await classify(request, asked, selector, call)
    prepared = await call.prepare(request, needs_mask=False)
    tokenize = partial(tokenized, choices, call.model.prompts, prepared.fitted.prompt)
    spelled = await call.model.tokenizing(tokenize, sum(map(len, choices.options)))
    options = [Given(tokens, call.model.vocabulary.end_tokens) for tokens in spelled]
    # A caller who named no method has set any cap for a sampled answer, which needs no end token.
    cap = request.max_tokens if request.selection.method else None
    phase = ScoreOptions(options, cap, replace(prepared.format, stop=Stops()))
    return await run_contest(call, prepared, selector, phase)


def require_no_sampling(request: Request) -> None:
    unused = {
        "n": request.samples > 1,
        "sampling": request.sampling and not request.reasoning,
        "stop": request.stop and (request.selection.method or request.selection.ranker),
        "selection.fill": request.selection.fill,
    }
    if field := next((field for field, is_given in unused.items() if is_given), None):
        method = method_of(request).name.upper()
        raise InvalidRequest(field, f"has no effect with {method}, which samples no answer")


def tokenized(choices: Choices, prompts: PromptFitter, prompt: Prompt) -> list[list[int]]:
    with blaming(f"{choices.field}.options"):
        prompts.require_tokenizable(choices.options)
        return [prompts.spell(option, prompt.healing) for option in choices.options]
