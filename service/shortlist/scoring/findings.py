"""What the candidates for one piece of a document found, and the vote on it.

Each candidate is taken apart into claims: one per item of a list, and one per single value.
docs/documents.md states the rules, and has the measurements behind them.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from statistics import fmean
from typing import Any, NamedTuple

from shortlist.constraints.schema.pieces import Layout, PiecePlan
from shortlist.constraints.schema.shapes import identity
from shortlist.constraints.source import Source
from shortlist.scoring.pool import Pool, ValidCandidate, dice
from shortlist.scoring.repetition import DEGENERATE
from shortlist.types.answer import Leaf, child_pointer, is_blank
from shortlist.types.response import Field
from shortlist.words import words

_AGAINST_IF_PASSED = 0.4
"""The weight against an item of a candidate that left it out, and listed a later one or none."""
_AGAINST_IF_STOPPED = 0.1
"""That of a candidate whose list ended before it. Small models end their lists too soon."""


class Place(NamedTuple):
    """Where in the answer a claim belongs."""

    steps: tuple[tuple[int, str], ...]
    """For each enclosing object: its kind, as `Layout.kind_of` numbers them, and the key."""
    is_item: bool


class Part(NamedTuple):
    """A scalar within a claim."""

    field: Field
    """Its path is relative to the claim."""
    words: str
    """What to look for in the document, or "" for a value that is not taken from it."""


@dataclass(frozen=True, slots=True)
class Claim:
    place: Place
    facts: frozenset[tuple[str, str]]
    """The path and the JSON of each part that is not blank, with single spaces."""
    text: str
    """The JSON of the whole claim."""
    parts: tuple[Part, ...]
    position: int | None = None
    """The offset in the document by which each of its parts has been mentioned."""

    @property
    def key(self) -> int:
        """Equal for claims that say the same. It is small, since every claim's backing is kept."""
        return hash((self.place, self.facts))

    @property
    def confidence(self) -> float:
        return math.prod(part.field.confidence for part in self.parts)


class Backing(NamedTuple):
    """How far one piece's candidates stand behind a claim."""

    share: float
    confidence: float
    """Of the candidate that was surest."""


@dataclass(frozen=True)
class Findings:
    kept: Sequence[Claim] = ()
    """The claims that go into the answer."""
    backing: Mapping[int, Backing] = field(default_factory=dict)
    """By key, for every claim that was made, whether or not it was kept."""
    warnings: Sequence[str] = ()


class PieceVote:
    def __init__(self, plan: PiecePlan, text: str, start: int, *, has_method: bool) -> None:
        """`start` is the offset of the piece's `text` in the document.

        If the caller chose a method, its winner alone decides, and there is no vote.
        """
        self._plan, self._start, self._has_method = plan, start, has_method
        self._spans = cache(Source(text).spans)

    def findings(self, ranked: Pool) -> Findings:
        ballots = [_Ballot(entry, [*self._claims(entry)]) for entry in ranked]
        surest = sorted((c for b in ballots for c in b.claims.values()), key=lambda c: c.confidence)
        votes, by_key = Counter(c.key for c in surest), {claim.key: claim for claim in surest}
        winner = ballots[0] if self._has_method else _most_typical(ballots)
        kept = dict(winner.claims)
        for place in dict.fromkeys(claim.place for claim in surest):
            if place.is_item and not (self._has_method or self._layout_at(place).is_bounded):
                lists = [ballot.lists[place] for ballot in ballots]
                if _are_quotations(lists):
                    kept = {key: claim for key, claim in kept.items() if claim.place != place}
                kept |= {claim.key: claim for claim in _elected(lists)}
        fillers = {change.message for change in winner.entry.answer.changes if change.is_filler}
        return Findings(
            [*_placed((by_key[key] for key in kept), self._start)],
            {key: Backing(n / len(ballots), by_key[key].confidence) for key, n in votes.items()},
            [text for text in winner.entry.candidate.warnings if text not in fillers],
        )

    def _layout_at(self, place: Place) -> Layout:
        layout = self._plan.layout
        for kind, key in place.steps:
            layout = layout.members(kind).of(key)
        return layout

    def _claims(self, entry: ValidCandidate) -> Iterator[Claim]:
        answer, candidate = entry.answer, entry.candidate
        leaves = {leaf.path: leaf for leaf in answer.leaves}
        fields = {each.path: each for each in candidate.fields}
        fillers = {change.path for change in answer.changes if change.is_filler}
        for place, pointer, value in _units(self._plan.layout, answer.value):
            own: list[Leaf] = []
            text = _written(value, pointer, candidate.text, leaves, own)
            parts, facts = [], set()
            for leaf in own:
                path = leaf.path.removeprefix(pointer)
                scored = replace(fields[leaf.path], path=path, spans=())
                parts.append(Part(scored, self._words(leaf, candidate.text)))
                if not is_blank(value := _squeezed(leaf.value)):
                    facts.add((path, identity(value)))
            firsts = [spans[0].start for part in parts if (spans := self._spans(part.words))]
            position = self._start + max(firsts) if firsts else None
            if facts and pointer not in fillers:
                yield Claim(place, frozenset(facts), text, tuple(parts), position)

    def _words(self, leaf: Leaf, text: str) -> str:
        """A value of an `enum` is a label, so it is not looked for unless it is verbatim too."""
        if not leaf.spans and identity(leaf.value) in self._plan.listed:
            return ""
        if isinstance(leaf.value, str):
            return " ".join(leaf.value.split())
        return text[leaf.start : leaf.end] if type(leaf.value) in (int, float) else ""


class _Ballot:
    """One candidate's claims."""

    def __init__(self, entry: ValidCandidate, claims: Iterable[Claim]) -> None:
        self.entry = entry
        self.claims = {claim.key: claim for claim in claims}
        self.lists = defaultdict[Place, list[Claim]](list)
        for claim in self.claims.values():
            self.lists[claim.place].append(claim)

    @property
    def is_sound(self) -> bool:
        candidate = self.entry.candidate
        return candidate.ended_by_itself and candidate.scores.repetition < DEGENERATE

    @cached_property
    def terms(self) -> Set[tuple[Place, str, str]]:
        """Its words by field, so that two wordings of one thing count as alike."""
        return {
            (claim.place, path, word.casefold())
            for claim in self.claims.values()
            for path, value in claim.facts
            for word in words(str(json.loads(value)))
        }


def _most_typical(ballots: Sequence[_Ballot]) -> _Ballot:
    """The candidate most like the others. An empty one wins only if most candidates are empty.

    All empty answers are alike, so a few of them would beat many that differ in their wording.
    """
    sound = [each for each in ballots if each.is_sound] or ballots
    filled = [each for each in sound if each.terms]
    if 2 * len(filled) < len(sound):
        return next(each for each in sound if not each.terms)
    return max(filled, key=lambda own: math.fsum(dice(own.terms, each.terms) for each in filled))


def _are_quotations(lists: Sequence[Sequence[Claim]]) -> bool:
    """Whether most items are bare words from the text, on which candidates can agree exactly."""
    items = (claim for each in lists for claim in each)
    return fmean(c.position is not None and not c.parts[0].field.path for c in items) > 0.5


def _elected(lists: Sequence[Sequence[Claim]]) -> Iterator[Claim]:
    """The items with at least as many votes for them as against."""
    keys = [{claim.key for claim in each} for each in lists]
    reaches = [max((claim.position or 0 for claim in each), default=math.inf) for each in lists]
    for key, claim in {claim.key: claim for each in lists for claim in each}.items():
        has_passed = [
            claim.position is None or reach >= claim.position
            for own, reach in zip(keys, reaches, strict=True)
            if key not in own
        ]
        passed, stopped = has_passed.count(True), has_passed.count(False)
        against = _AGAINST_IF_PASSED * passed + _AGAINST_IF_STOPPED * stopped
        if len(lists) - len(has_passed) >= against:
            yield claim


def _placed(claims: Iterable[Claim], start: int) -> Iterator[Claim]:
    """A claim that is nowhere in the text gets the position of the one before it in its list."""
    latest = defaultdict[Place, int](lambda: start)
    for claim in claims:
        if claim.position is not None:
            latest[claim.place] = claim.position
        yield replace(claim, position=latest[claim.place])


def _units(
    layout: Layout, value: Any, pointer: str = "", steps: tuple[tuple[int, str], ...] = ()
) -> Iterator[tuple[Place, str, object]]:
    """The items of an answer's lists and its single values, each with its pointer."""
    if layout.is_constant:
        return
    if isinstance(value, dict) and not layout.is_whole:
        members = layout.members(kind := layout.kind_of(value))
        for key, each in value.items():
            below = child_pointer(pointer, key), (*steps, (kind, key))
            yield from _units(members.of(key), each, *below)
    elif isinstance(value, list) and not layout.is_whole:
        for at, item in enumerate(value):
            yield Place(steps, is_item=True), child_pointer(pointer, at), item
    else:
        yield Place(steps, is_item=False), pointer, value


def _written(
    value: Any, pointer: str, text: str, leaves: Mapping[str, Leaf], used: list[Leaf]
) -> str:
    """The JSON of a part of an answer, with each number as it was spelled. It adds to `used`."""

    def inner(key: object) -> str:
        return _written(value[key], child_pointer(pointer, key), text, leaves, used)

    if leaf := leaves.get(pointer):
        used.append(leaf)
        return text[leaf.start : leaf.end]
    if isinstance(value, list):
        return f"[{', '.join(map(inner, range(len(value))))}]"
    return object_text({key: inner(key) for key in value})


def object_text(members: Mapping[str, str]) -> str:
    """An object's JSON, from that of its values."""
    pairs = (f"{json.dumps(key, ensure_ascii=False)}: {text}" for key, text in members.items())
    return f"{{{', '.join(pairs)}}}"


def _squeezed(value: object) -> object:
    return " ".join(value.split()) if isinstance(value, str) else value
