"""The end of an extraction: merge what the pieces found, and hold it to the schema and checks."""

import asyncio
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from shortlist.constraints.schema.pieces import PiecePlan
from shortlist.constraints.schema.relax import FIELD
from shortlist.errors import as_refusal, shorten
from shortlist.runtime.context import CallContext
from shortlist.sandbox.calls import VerifyMerged
from shortlist.scoring.expression import Check
from shortlist.scoring.findings import Findings
from shortlist.scoring.merging import Merged, merge
from shortlist.scoring.pool import ValidCandidate
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate, Finish, Piece, Scores

_MOST_LISTED = 10


@dataclass(frozen=True)
class ReadPiece:
    """What is kept of a piece once it has been read."""

    piece: Piece
    findings: Findings = field(default_factory=Findings)
    checked: Mapping[tuple[int, ...], Findings] = field(default_factory=dict)
    """For each of `sets_of_checks` that only some candidates pass: what those found."""


def sets_of_checks(count: int) -> list[tuple[int, ...]]:
    """Each check by its position, and then all of them together."""
    return [(place,) for place in range(count)] + [tuple(range(count))] * (count > 1)


@dataclass(frozen=True)
class MergedAnswer:
    call: CallContext
    plan: PiecePlan
    document: str
    reads: Sequence[ReadPiece]
    checks: Sequence[Check]

    async def candidate(self) -> Candidate:
        """If a check fails, it tries again with only those candidates that pass by themselves."""
        first = await self._from([each.findings for each in self.reads])
        for chosen in () if first.valid else sets_of_checks(len(self.checks)):
            if not (changed := sum(chosen in each.checked for each in self.reads)):
                continue
            other = await self._from([e.checked.get(chosen, e.findings) for e in self.reads])
            if other.valid:
                names = " and ".join(f"checks[{place}]" for place in chosen)
                how = f"in {changed} of the pieces, only the candidates that pass {names} count"
                warning = f"{how}, as otherwise {first.invalid_reason}"
                return replace(other, warnings=(*other.warnings, warning))
        return first

    async def _from(self, findings: Sequence[Findings]) -> Candidate:
        pieces = [each.piece for each in self.reads]
        spans = [piece.span for piece in pieces]
        merged = await asyncio.to_thread(merge, self.plan.layout, self.document, spans, findings)
        confidence = math.prod(each.confidence for each in merged.fields)
        candidate = Candidate(
            index=0,
            text=merged.text,
            reasoning="",
            seed=None,
            finish_reason=Finish.STOP,
            invalid_reason="",
            token_count=0,
            scores=Scores(0, 0, 0, 0, confidence=confidence),
            tokens=(),
            fields=merged.fields,
            warnings=(*_warnings(pieces, findings), *merged.warnings[:_MOST_LISTED]),
        )
        reason = (
            _what_is_lacking(pieces, merged)
            or await self._schema_failure(merged)
            or await self._check_failure(candidate)
        )
        return replace(candidate, invalid_reason=reason)

    async def _schema_failure(self, merged: Merged) -> str:
        verify = VerifyMerged(self.plan.whole, merged.text, merged.quoted)
        with as_refusal(FIELD, "confirming the merged answer"):
            problem = await self.call.sandbox.run(verify)
        return problem and f"once the pieces are merged, {problem}"

    async def _check_failure(self, candidate: Candidate) -> str:
        value = await asyncio.to_thread(json.loads, candidate.text)
        for check in self.checks:
            [score] = await check.score([ValidCandidate(candidate, Answer(value))])
            if score.rejection:
                return f"once the pieces are merged, {score.rejection}"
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
