"""The requests of one call, which sends more than one if the caller's code rejects too much.

The server cannot know what a validator, a scorer or a key will reject, so the client makes the cut
at `top`. Usually it asks for the whole ranking. Under `fill` and `prune`, `top` also decides how
much is sampled, so there it asks again, with the same seed and twice the `top`, until enough are
left. If a lone greedy answer is rejected, or all of a reader's are, the client asks for samples.
"""

import copy
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from shortlist_client._answer import Answer, answer_of
from shortlist_client._errors import refuse, warn_of_cut, warn_of_ranker
from shortlist_client._options import Prompt
from shortlist_client._ranking import Ranking, valid_in_order
from shortlist_client._request import build_request
from shortlist_client._steps import Steps, run_async, run_blocking
from shortlist_client._verdicts import Key, Scorer, Verdicts
from shortlist_client.v1 import shortlist_pb2 as pb

_Generate = Callable[[pb.GenerateRequest], pb.GenerateResponse | Awaitable[pb.GenerateResponse]]

_EVERY_PLACE = 2**31 - 1
"""As `top`, it makes the server score even the options whose probability is negligible."""
_FALLBACK_N, _FALLBACK_SEED = 4, 0
"""The samples that the server itself falls back on when a greedy answer is invalid."""


class Plan:
    """One call's request, and the steps from its response to an Answer."""

    def __init__(
        self, prompt: Prompt, scorer: Scorer | None = None, key: Key | None = None, **options: Any
    ) -> None:
        self.request = build_request(prompt, **options)
        constraint, selection = self.request.constraint, self.request.selection
        for name, function in (("scorer", scorer), ("key", key)):
            if function is not None and not callable(function):
                refuse(name, f"must be a function, not {type(function).__name__}")
            if function is not None and selection.prune:
                refuse(name, "cannot go with prune, which drops candidates that it might prefer")
        schema, tools = options.get("schema"), options.get("tools") or ()
        self._verdicts = Verdicts(constraint, schema, tools, scorer, key)
        self._stops_early = selection.fill or selection.prune
        self._top = selection.top or (1 if self._stops_early else None)
        self._ranking = Ranking(selection, self._top, self._verdicts)
        self._started = time.monotonic()
        if self._verdicts.may_reject and not self._stops_early:
            _ask_for_whole_ranking(self.request)

    def answer(
        self, response: pb.GenerateResponse, generate: _Generate | None = None
    ) -> Answer[Any]:
        """`generate` sends a further request, if too few answers are accepted. Rank has none."""
        settled = run_blocking(self._settle(response, generate))
        return checked_answer(settled, self.request, self._verdicts)

    async def awaited_answer(
        self, response: pb.GenerateResponse, generate: _Generate | None = None
    ) -> Answer[Any]:
        settled = await run_async(self._settle(response, generate))
        return checked_answer(settled, self.request, self._verdicts)

    def hide_own_top(self, response: pb.GenerateResponse) -> None:
        """Keeps a stream's result event from warning about a `top` that the caller never set."""
        if self.request.selection.top == _EVERY_PLACE:
            _drop_shortfall(response)

    def _settle(
        self, first: pb.GenerateResponse, generate: _Generate | None
    ) -> Steps[pb.GenerateResponse]:
        """Returns the response that the caller is to see, which may have no `best`."""
        kept = first
        further = yield from self._review(self.request, first)
        while further and generate:
            if further.HasField("time_budget") and further.time_budget <= 0:
                _mark_partial(kept)
                break
            response = yield partial(generate, further)
            further = yield from self._review(further, response)
            # The earlier response may have got further: it had more time, or another model gave it.
            has_fewer = len(response.ranking) < len(kept.ranking)
            if has_fewer and response.partial:
                _mark_partial(kept)
            elif not has_fewer or response.model == kept.model:
                kept = response
        if kept is not first and self._is_greedy(first) and not kept.ranking:
            kept.candidates.append(first.candidates[0])  # So that the error has its reason too.
            kept.candidates[-1].index = len(kept.candidates) - 1
        if self._verdicts.may_reject:
            self._note_shortfall(kept)
        return kept

    def _review(
        self, sent: pb.GenerateRequest, response: pb.GenerateResponse
    ) -> Steps[pb.GenerateRequest | None]:
        """Ranks the accepted answers. If they are too few, returns a request that may give more."""
        if not response.HasField("best"):
            return None
        offered = len(response.ranking)
        yield from self._verdicts.apply([response.best, *valid_in_order(response)])
        if not self._verdicts.may_reject:
            return None
        counted = self._ranking.apply(response)
        if not response.ranking and self._is_greedy(response) and not sent.HasField("seed"):
            sampling = self._repeated(sent, response)
            sampling.n, sampling.seed = _FALLBACK_N, _FALLBACK_SEED
            return sampling
        is_read_alone = response.candidates[0].from_reader and not response.HasField("seed")
        may_sample = sent.sample_below < 1 and not self._ranking.is_of_options(response)
        if not response.ranking and is_read_alone and may_sample:
            sampling = self._repeated(sent, response)
            sampling.sample_below = 1
            return sampling
        top, n = sent.selection.top or 1, len(response.candidates)
        has_more = self._stops_early and not response.partial and top <= offered < n
        if has_more and counted < (self._top or 1):
            wider = self._repeated(sent, response)
            wider.seed, wider.selection.top = response.seed, min(2 * top, n)
            return wider
        return None

    def _is_greedy(self, response: pb.GenerateResponse) -> bool:
        is_sampled_or_scored = response.HasField("seed") or self._ranking.is_of_options(response)
        is_lone = len(response.candidates) == 1 and not response.candidates[0].from_reader
        return is_lone and not is_sampled_or_scored

    def _repeated(
        self, sent: pb.GenerateRequest, response: pb.GenerateResponse
    ) -> pb.GenerateRequest:
        """A copy of the request, with the response's date and what is left of the time budget."""
        again = copy.deepcopy(sent)
        if response.date:
            again.chat.date = response.date
        if again.HasField("time_budget"):
            again.time_budget = self.request.time_budget - (time.monotonic() - self._started)
        return again

    def _note_shortfall(self, response: pb.GenerateResponse) -> None:
        """Replaces the server's warning, which is about the `top` that the server was sent."""
        _drop_shortfall(response)
        has_scorer, has_key = self._verdicts.has_scorer, self._verdicts.has_key
        if 0 < (ranked := len(response.ranking)) < min(self._top or 0, len(response.candidates)):
            step = "scoring" if has_scorer else "voting" if has_key else "validation"
            response.warnings.append(f"only {ranked} of the top {self._top} are left after {step}")


def checked_answer(
    response: pb.GenerateResponse, request: pb.GenerateRequest, verdicts: Verdicts
) -> Answer[Any]:
    """Gives the response's warnings, and raises NoValidCandidate if it has no `best`."""
    warn_of_ranker(response)
    if not response.HasField("best"):
        raise verdicts.error_for(response)
    warn_of_cut(response.best, request)
    return answer_of(response, request, lambda each: verdicts.of(each).value)


def _ask_for_whole_ranking(request: pb.GenerateRequest) -> None:
    selection = request.selection
    if selection.HasField("top") and selection.top < 1:
        return  # The server refuses it.
    if request.constraint.HasField("choices"):
        selection.top = _EVERY_PLACE
    elif selection.HasField("top"):
        selection.ClearField("top")


def _drop_shortfall(response: pb.GenerateResponse) -> None:
    response.warnings[:] = [text for text in response.warnings if " of the top " not in text]


def _mark_partial(response: pb.GenerateResponse) -> None:
    response.partial, response.replay = True, pb.REPLAY_BEST_EFFORT
