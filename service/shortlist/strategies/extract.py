"""Extraction: cut a document into pieces, sample a pool for each, and merge what they found.

Each piece is an ordinary request with a seed of its own, so the answer does not depend on how many
pieces run at once.
"""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

from shortlist import limits
from shortlist.constraints.kinds import JsonSchema
from shortlist.constraints.schema.pieces import PiecePlan
from shortlist.engine.task import candidate_seeds
from shortlist.errors import ContextExceeded, InvalidRequest, as_refusal
from shortlist.prompt.cutting import CutText, cut
from shortlist.prompt.fitting import blaming
from shortlist.request import Message, Request, Sampling
from shortlist.runtime.context import CallContext
from shortlist.runtime.model import Prepared
from shortlist.sandbox.calls import PlanPieces
from shortlist.scoring.expression import Check
from shortlist.scoring.findings import AGAINST_IF_STOPPED, PieceVote
from shortlist.scoring.pool import Pool
from shortlist.scoring.repetition import DEGENERATE
from shortlist.scoring.scorer import ScoringContext
from shortlist.scoring.select import Selector
from shortlist.strategies import read as reading
from shortlist.strategies.best_of_n import sampling_phase
from shortlist.strategies.contest import Contest
from shortlist.strategies.escalate import is_doubtful, why_first_stands
from shortlist.strategies.merged_answer import MergedAnswer, ReadPiece, sets_of_checks
from shortlist.types.answer import Span
from shortlist.types.response import (
    Finish,
    Piece,
    Progress,
    Replay,
    Result,
    Timing,
    Usage,
)

_CANDIDATES_AT_ONCE, _MOST_PIECES_AT_ONCE = 64, 8
"""For a call that has the server to itself. Beside any other call, it reads one piece at a time."""
_USUAL_OVERLAP = 0.25
_USUAL_ANSWER_PER_PIECE_TOKEN, _SHORTEST_CAP = 2, 256
_REFUSED = {
    "source": "each piece is its own source",
    "continue_final_message": "each piece is the last message",
    **dict.fromkeys(("token_logprobs", "partials"), "the merged answer has no tokens"),
    **dict.fromkeys(("selection.prune", "selection.fill"), "the vote needs every candidate"),
    **dict.fromkeys(
        (f"selection.{name}" for name in ("top", "distinct", "max_similarity", "answer_path")),
        "there is one merged answer",
    ),
}


def applies(request: Request) -> bool:
    return request.document is not None


async def run(request: Request, call: CallContext) -> Result:
    if isinstance(chat := request.prompt, str):
        raise InvalidRequest("text", "cannot go with a document; give the instructions as a chat")
    if not isinstance(schema := request.constraint, JsonSchema):
        raise InvalidRequest("constraint", "must be a JSON Schema, which says what to extract")
    _refuse_options(request)
    with as_refusal(schema.field, "compiling it"):
        plan = await call.sandbox.run(PlanPieces(schema.text))
    return await _Extraction(request, call, _as_instructions(chat), plan).run()


def _refuse_options(request: Request) -> None:
    for name, reason in _REFUSED.items():
        if (value := attrgetter(name)(request)) is not None and value is not False:
            raise InvalidRequest(name, f"cannot go with a document: {reason}")
    most = request.piece_tokens or limits.DEFAULT_PIECE_TOKENS
    if (request.overlap_tokens or 0) > most // 2:
        problem = f"is {request.overlap_tokens}; it must be at most half of piece_tokens, {most}"
        raise InvalidRequest("overlap_tokens", problem)


class _Extraction:
    def __init__(
        self, request: Request, call: CallContext, chat: Sequence[Message], plan: PiecePlan
    ) -> None:
        self._request, self._call, self._chat, self._plan = request, call, chat, plan
        self._document = request.document or ""
        self._seed = secrets.randbits(32) if request.seed is None else request.seed
        self._n = request.n or limits.DEFAULT_PIECE_N
        self._piece_tokens = request.piece_tokens or limits.DEFAULT_PIECE_TOKENS
        self._selector = Selector(self._for_piece("."))
        self._warnings = set(plan.outline.warnings)
        """About the call, each once."""
        self._not_escalated: dict[Span, str] = {}
        """A warning for each piece that failed to escalate. Only the earliest one is sent."""
        self._usage, self._first_timing = Usage(), Timing()
        self._is_partial = False

    async def run(self) -> Result:
        call, team, started = self._call, self._call.team, time.perf_counter()
        # A trial makes the refusals, and finds the room. Only examples that were asked for count.
        trial = replace(self._for_piece("."), shots=self._request.shots or 0)
        selector, prepared = self._selector, await call.prepare(trial)
        await Contest.open(call, prepared, selector, sampling_phase(prepared, call.model))
        checks = await self._checks(prepared, self._document)
        spans = await self._cut(prepared.fitted.room)
        call.emit(call.started(self._n, (self._seed,)))
        reads = await self._read_all(spans)
        answer = await MergedAnswer(call, self._plan, self._document, reads, checks).candidate()
        if self._not_escalated:
            self._warnings.add(self._not_escalated[min(self._not_escalated)])
        first, seconds = self._first_timing, time.perf_counter() - started
        return Result(
            candidates=(replace(answer, seed=self._seed),),
            ranking=(0,) if answer.valid else (),
            seed=self._seed,
            method=selector.method.name if selector.is_chosen else "vote",
            model=call.model.info.name,
            fingerprint=team.fingerprint,
            replay=Replay.BEST_EFFORT if self._is_partial else team.replay,
            usage=self._usage,
            timing=Timing(first.queue, first.prompt, seconds - first.queue - first.prompt),
            warnings=(*sorted(self._warnings), *answer.warnings),
            partial=self._is_partial,
            date=self._request.date,
            pieces=tuple(each.piece for each in reads),
        )

    def _for_piece(self, text: str) -> Request:
        sampling = self._request.sampling or Sampling()
        if sampling.temperature is None:
            sampling = replace(sampling, temperature=limits.DEFAULT_PIECE_TEMPERATURE)
        return replace(
            self._request,
            sampling=sampling,
            prompt=(*self._chat, Message("user", text)),
            constraint=self._plan.schema,
            n=self._n,
            checks=(),
            document=None,
            is_piece=True,
        )

    async def _cut(self, room: int) -> list[Span]:
        """`room` is what the context has left for a piece and its answer."""
        request, model = self._request, self._call.model
        most = min(self._piece_tokens, room - min(limits.USUAL_ANSWER_TOKENS, room // 2))
        if most < limits.FEWEST_PIECE_TOKENS:
            problem = f"leaves only {room} of the context's {model.context_tokens} tokens"
            raise ContextExceeded("chat", f"{problem}; start the server with a larger --context")
        overlap = request.overlap_tokens
        overlap = int(most * _USUAL_OVERLAP) if overlap is None else min(overlap, most // 2)
        advice = "; try a lower piece_tokens"
        with blaming("document"), as_refusal("document", "cutting a part of it", advice):
            spans = await cut(self._document, most, overlap, self._cut_in_time)
        if request.piece_tokens and most < self._piece_tokens and len(spans) > 1:
            self._warnings.add(f"piece_tokens was lowered to {most}, to fit the context")
        return spans

    async def _cut_in_time(self, window: CutText) -> list[Span]:
        """Past the deadline a text stays one piece, which will be named as missing."""
        if self._call.is_past_deadline:
            return [Span(0, len(window.text))]
        return await self._call.sandbox.run(window)

    async def _read_all(self, spans: Sequence[Span]) -> list[ReadPiece]:
        call, seeds = self._call, candidate_seeds(self._seed, len(spans))
        reads: dict[int, ReadPiece] = {}
        alone = max(1, min(_MOST_PIECES_AT_ONCE, _CANDIDATES_AT_ONCE // self._n))

        async def read(index: int) -> None:
            reads[index] = await self._read(spans[index], seeds[index], is_first=not index)
            call.emit(Progress(len(reads), len(spans)))

        call.emit(Progress(0, len(spans)))
        await _run_each(read, len(spans), lambda: alone if call.is_alone else 1)
        return [reads[index] for index in range(len(spans))]

    async def _read(self, span: Span, seed: int, *, is_first: bool) -> ReadPiece:
        if (call := self._call.part()).is_past_deadline:
            self._is_partial = True
            return ReadPiece(Piece(span, failure="the time_budget ran out first"))
        try:
            read, result = await self._read_with(call, span, seed)
        except ContextExceeded as error:
            return ReadPiece(Piece(span, failure=str(error)))
        if is_first:
            self._first_timing = result.timing
        if is_doubtful(result, self._request, call):
            return await self._read_again(call.escalated(), span, seed, result) or read
        return read

    async def _read_again(
        self, call: CallContext, span: Span, seed: int, first: Result
    ) -> ReadPiece | None:
        """Has the second model read a piece. None if the first model's reading stands."""
        name = call.model.info.name
        try:
            read, second = await self._read_with(call, span, seed)
        except InvalidRequest as error:
            problem = str(error)
        else:
            if not (problem := why_first_stands(first, second, call)):
                return replace(read, piece=replace(read.piece, model=name))
        self._not_escalated[span] = f"could not escalate some pieces to {name}: {problem}"
        return None

    async def _read_with(
        self, call: CallContext, span: Span, seed: int
    ) -> tuple[ReadPiece, Result]:
        request = replace(self._for_piece(text := self._document[slice(*span)]), seed=seed)
        if reading.applies(request) and call.model is not call.team.first:
            request = reading.unfitted(request)
        contest, result = await self._sample(request, call)
        prepared, pool = contest.prepared, contest.ranked(result)
        self._usage += result.usage
        self._is_partial |= result.partial
        # Those of the outline would point into the piece's schema, which the caller never saw.
        self._warnings |= {*prepared.warnings, *call.warnings} - {*prepared.outline.warnings}
        if not pool:
            reasons = Counter(candidate.invalid_reason for candidate in result.candidates)
            return ReadPiece(Piece(span, failure=reasons.most_common(1)[0][0])), result
        scores = [await check.score(pool) for check in await self._checks(prepared, text)]
        passing = [{at for at, score in enumerate(each) if score.value} for each in scores]
        return await asyncio.to_thread(self._voted, span, pool, passing), result

    def _voted(self, span: Span, pool: Pool, passing: Sequence[set[int]]) -> ReadPiece:
        """`passing` has, for each check, the places in the pool of the candidates that pass it."""
        text, everyone = self._document[slice(*span)], range(len(pool))
        vote = PieceVote(self._plan, text, span.start, pool, has_method=self._selector.is_chosen)
        checked = {}
        for chosen in sets_of_checks(len(passing)):
            voters = [at for at in everyone if all(at in passing[check] for check in chosen)]
            if 0 < len(voters) < len(pool):
                checked[chosen] = vote.findings(voters)
        return ReadPiece(Piece(span, len(pool)), vote.findings(everyone), checked)

    async def _sample(self, request: Request, call: CallContext) -> tuple[Contest, Result]:
        """A few candidates that loop would cost more than all the others together.

        So answers are capped at first, and sampled again if those that were cut off could matter.
        """
        cap = max(_USUAL_ANSWER_PER_PIECE_TOKEN * self._piece_tokens, _SHORTEST_CAP)
        if reading.applies(request):
            run, room = partial(reading.contest_for, request, call), call.model.context_tokens
        else:
            prepared = await call.prepare(request)
            run, room = partial(_contest_for, prepared, call), prepared.fitted.room
        for tried in [cap, None] if request.max_tokens is None and cap < room else [None]:
            contest, result = await run(tried)
            pool = contest.ranked(result)
            long = [each for each in result.candidates if each.finish_reason is Finish.LENGTH]
            sound = sum(each.scores.repetition < DEGENERATE for each in long)
            if len(long) <= len(pool) and sound <= AGAINST_IF_STOPPED * len(pool):
                break
        return contest, result

    async def _checks(self, prepared: Prepared, source: str) -> list[Check]:
        request = replace(self._request, source=source)
        prepared = replace(prepared, outline=self._plan.outline)
        context = ScoringContext(self._call, prepared, scores_options=False, readable={})
        checks = [Check(request, place) for place in range(len(request.checks))]
        for check in checks:
            await check.prepare(context)
        return checks


async def _contest_for(
    prepared: Prepared, call: CallContext, cap: int | None
) -> tuple[Contest, Result]:
    request, phase = prepared.request, sampling_phase(prepared, call.model, cap)
    contest = await Contest.open(call, prepared, Selector(request), phase)
    return contest, await contest.run(candidate_seeds(request.seed or 0, request.samples))


async def _run_each(
    work: Callable[[int], Awaitable[None]], count: int, at_once: Callable[[], int]
) -> None:
    """Starts `work` on each index in turn. An error or a cancellation ends all that are running."""
    running: set[asyncio.Future[None]] = set()

    async def wait_for_one() -> None:
        done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        running.difference_update(done)
        await asyncio.gather(*done)

    try:
        for index in range(count):
            while len(running) >= at_once():
                await wait_for_one()
            running.add(asyncio.ensure_future(work(index)))
        while running:
            await wait_for_one()
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


def _as_instructions(messages: Sequence[Message]) -> Sequence[Message]:
    """Moves a last message of the user's into the system message, ahead of any examples."""
    if not messages or messages[-1].role != "user":
        return messages
    *earlier, last = messages
    system = [earlier.pop(0).content] if earlier and earlier[0].role == "system" else []
    return Message("system", "\n\n".join([*system, last.content])), *earlier
