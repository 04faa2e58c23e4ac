"""Extraction: cut a document into pieces, sample a pool for each, and merge what they found.

Each piece is an ordinary request with a seed of its own, so the answer does not depend on how many
pieces run at once.
"""

import asyncio
import json
import math
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from shortlist import limits
from shortlist.constraints.kinds import JsonSchema
from shortlist.constraints.schema.pieces import PiecePlan
from shortlist.constraints.schema.relax import FIELD
from shortlist.engine.task import candidate_seeds
from shortlist.errors import ContextExceeded, InvalidRequest, as_refusal, shorten
from shortlist.prompt.cutting import cut
from shortlist.prompt.fitting import blaming
from shortlist.request import Message, Request, Sampling
from shortlist.runtime.context import CallContext
from shortlist.runtime.model import Prepared
from shortlist.sandbox.calls import PlanPieces, VerifyMerged
from shortlist.scoring.expression import Check
from shortlist.scoring.findings import Findings, PieceVote
from shortlist.scoring.merging import Merged, merge
from shortlist.scoring.pool import Pool, ValidCandidate
from shortlist.scoring.scorer import ScoringContext
from shortlist.scoring.select import Selector
from shortlist.strategies.best_of_n import sampling_phase
from shortlist.strategies.contest import Contest
from shortlist.types.answer import Answer, Span
from shortlist.types.response import (
    Candidate,
    Finish,
    Piece,
    Progress,
    Replay,
    Result,
    Scores,
    Started,
    Timing,
    Usage,
)

_CANDIDATES_AT_ONCE, _MOST_PIECES_AT_ONCE = 64, 8
"""For a call that has the server to itself. Beside any other call, it reads one piece at a time."""
_OVERLAP_SHARE = 4
_USUAL_ANSWER_SHARE, _SHORTEST_CAP = 2, 256
_MOST_LISTED = 10
_NO_SCORES = Scores(logprob=0, perplexity=0, self_certainty=0, constraint_logprob=0)
_SMALLER = "; try a lower piece_tokens"
_NOTHING = Findings()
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


@dataclass(frozen=True)
class _Read:
    """What is kept of a piece once it has been read."""

    piece: Piece
    findings: Findings = _NOTHING
    checked: Findings = _NOTHING
    """From only those candidates that pass the checks by themselves, if any do."""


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
    for field, reason in _REFUSED.items():
        if (value := attrgetter(field)(request)) is not None and value is not False:
            raise InvalidRequest(field, f"cannot go with a document: {reason}")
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
        self._selector = Selector(self._for_piece(""))
        self._warnings = set(plan.outline.warnings)
        """About the call, each once."""
        self._usage, self._first_timing = Usage(), Timing()
        self._is_partial = False

    async def run(self) -> Result:
        call, info, started = self._call, self._call.model.info, time.perf_counter()
        # A trial makes the refusals, and finds the room. Only examples that were asked for count.
        trial = replace(self._for_piece("."), shots=self._request.shots or 0)
        selector, prepared = self._selector, await call.prepare(trial)
        await Contest.open(call, prepared, selector, sampling_phase(prepared, call.model))
        checks = await self._checks(prepared, self._document)
        spans = await self._cut(prepared.fitted.room)
        call.emit(Started(self._n, (self._seed,), info.fingerprint, info.replay))
        reads = await self._read_all(spans)
        answer = await self._answer(reads, [each.findings for each in reads], checks)
        if not answer.valid and any(each.checked is not each.findings for each in reads):
            second = await self._answer(reads, [each.checked for each in reads], checks)
            answer = second if second.valid else answer
        first, seconds = self._first_timing, time.perf_counter() - started
        return Result(
            candidates=(answer,),
            ranking=(0,) if answer.valid else (),
            seed=self._seed,
            method=selector.method.name if selector.is_chosen else "vote",
            fingerprint=info.fingerprint,
            replay=Replay.BEST_EFFORT if self._is_partial else info.replay,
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
            constraint=JsonSchema(self._plan.schema),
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
        overlap = most // _OVERLAP_SHARE if overlap is None else min(overlap, most // 2)
        with blaming("document"), as_refusal("document", "cutting a part of it", _SMALLER):
            spans = await cut(self._document, most, overlap, self._call.sandbox.run)
        if request.piece_tokens and most < self._piece_tokens and len(spans) > 1:
            self._warnings.add(f"piece_tokens was lowered to {most}, to fit the context")
        return spans

    async def _read_all(self, spans: Sequence[Span]) -> list[_Read]:
        call, seeds = self._call, candidate_seeds(self._seed, len(spans))
        reads: dict[int, _Read] = {}
        alone = max(1, min(_MOST_PIECES_AT_ONCE, _CANDIDATES_AT_ONCE // self._n))

        async def read(index: int) -> None:
            reads[index] = await self._read(spans[index], seeds[index], is_first=not index)
            call.emit(Progress(len(reads), len(spans)))

        call.emit(Progress(0, len(spans)))
        await _run_each(read, len(spans), lambda: alone if call.is_alone else 1)
        return [reads[index] for index in range(len(spans))]

    async def _read(self, span: Span, seed: int, *, is_first: bool) -> _Read:
        call, text = self._call.part(), self._document[slice(*span)]
        if call.is_past_deadline:
            self._is_partial = True
            return _Read(Piece(span, failure="the time_budget ran out first"))
        request = self._for_piece(text)
        try:
            prepared = await call.prepare(request)
        except ContextExceeded as error:
            return _Read(Piece(span, failure=str(error)))
        result, pool = await self._sample(call, prepared, candidate_seeds(seed, self._n))
        self._usage += result.usage
        self._is_partial |= result.partial
        # Those of the outline would point into the piece's schema, which the caller never saw.
        self._warnings |= {*prepared.warnings, *call.warnings} - {*prepared.outline.warnings}
        if is_first:
            self._first_timing = result.timing
        if not pool:
            reasons = Counter(candidate.invalid_reason for candidate in result.candidates)
            return _Read(Piece(span, failure=reasons.most_common(1)[0][0]))
        vote = PieceVote(self._plan, text, span.start, has_method=self._selector.is_chosen)
        checked = findings = await asyncio.to_thread(vote.findings, pool)
        checks = await self._checks(prepared, text)
        passing = [entry for entry in pool if not await _failure(checks, entry)]
        if 0 < len(passing) < len(pool):
            checked = await asyncio.to_thread(vote.findings, passing)
        return _Read(Piece(span, len(pool)), findings, checked)

    async def _sample(
        self, call: CallContext, prepared: Prepared, seeds: Sequence[int]
    ) -> tuple[Result, Pool]:
        """A few candidates that run on and on would cost more than all the others together.

        So answers are capped at first. If that cuts off most, the piece has much to give.
        """
        phase, cap = sampling_phase(prepared, call.model), _USUAL_ANSWER_SHARE * self._piece_tokens
        cap = max(cap, _SHORTEST_CAP)
        may_cap = self._request.max_tokens is None and cap < prepared.fitted.room
        for each in [replace(phase, max_tokens=cap), phase] if may_cap else [phase]:
            contest = await Contest.open(call, prepared, Selector(prepared.request), each)
            pool = contest.ranked(result := await contest.run(seeds))
            if sum(c.finish_reason is Finish.LENGTH for c in result.candidates) <= len(pool):
                break
        return result, pool

    async def _checks(self, prepared: Prepared, source: str) -> list[Check]:
        request = replace(self._request, source=source)
        prepared = replace(prepared, outline=self._plan.outline)
        context = ScoringContext(self._call, prepared, scores_options=False, readable={})
        checks = [Check(request, place) for place in range(len(request.checks))]
        for check in checks:
            await check.prepare(context)
        return checks

    async def _answer(
        self, reads: Sequence[_Read], findings: Sequence[Findings], checks: Sequence[Check]
    ) -> Candidate:
        pieces = [each.piece for each in reads]
        spans = [piece.span for piece in pieces]
        merged = await asyncio.to_thread(merge, self._plan.layout, self._document, spans, findings)
        confidence = math.prod(field.confidence for field in merged.fields)
        candidate = Candidate(
            index=0,
            text=merged.text,
            reasoning="",
            seed=self._seed,
            finish_reason=Finish.STOP,
            invalid_reason="",
            token_count=0,
            scores=replace(_NO_SCORES, confidence=confidence),
            tokens=(),
            fields=merged.fields,
            warnings=tuple(_warnings(pieces, findings)),
        )
        if not (reason := _what_is_lacking(pieces, merged) or await self._schema_failure(merged)):
            value = await asyncio.to_thread(json.loads, merged.text)
            reason = await _failure(checks, ValidCandidate(candidate, Answer(value)))
        return replace(candidate, invalid_reason=reason)

    async def _schema_failure(self, merged: Merged) -> str:
        with as_refusal(FIELD, "confirming the merged answer"):
            problem = await self._call.sandbox.run(VerifyMerged(self._plan.whole, merged.text))
        return problem and f"once the pieces are merged, {problem}"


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


async def _failure(checks: Sequence[Check], entry: ValidCandidate) -> str:
    for check in checks:
        [score] = await check.score([entry])
        if score.rejection:
            return score.rejection
    return ""


def _what_is_lacking(pieces: Sequence[Piece], merged: Merged) -> str:
    if all(piece.failure for piece in pieces):
        return f"no piece has a valid candidate; in the first: {pieces[0].failure}"
    places = (shorten(pointer) or "the answer" for pointer in merged.lacking[:_MOST_LISTED])
    named = ", ".join(places)
    return named and f"no piece gave a value for {named}, which the schema requires"


def _warnings(pieces: Sequence[Piece], findings: Sequence[Findings]) -> Iterator[str]:
    """The first few pieces that failed, and the first few whose values were cut or changed."""

    def about(index: int, text: str) -> str:
        start, end = pieces[index].span
        return f"piece {index}, at characters {start} to {end}{text}"

    lacking = ", is missing from the answer, as it has no valid candidate: "
    failed = [about(at, lacking + each.failure) for at, each in enumerate(pieces) if each.failure]
    changed = [about(at, f": {text}") for at, each in enumerate(findings) for text in each.warnings]
    for texts, rest in ((failed, "pieces are missing"), (changed, "values were cut or changed")):
        yield from texts[:_MOST_LISTED]
        if len(texts) > _MOST_LISTED:
            yield f"{len(texts) - _MOST_LISTED} more {rest}"
