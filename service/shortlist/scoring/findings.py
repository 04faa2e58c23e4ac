"""The vote on what the candidates found in the pieces of a document.

docs/documents.md states the rules.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from shortlist.constraints.schema.pieces import PiecePlan
from shortlist.scoring.claims import Claim, ClaimReader, Place
from shortlist.scoring.pool import Pool, ValidCandidate, dice
from shortlist.scoring.repetition import DEGENERATE
from shortlist.types.answer import Span
from shortlist.words import words

AGAINST_IF_STOPPED = 0.1
"""The vote against an item from a candidate whose list ended before the item's place."""
_AGAINST_IF_PASSED = 0.4
"""The vote against it from a candidate that listed a later item, or nothing at all."""
_LEAST_CONFIDENCE = 0.05
"""For a short quotation that most candidates leave out. A long one is unlikely even if right."""
_WORDS_IN_A_NAME = 4
_ALIKE = 0.5
"""Two items are alike if they have this share of their words in common."""
_ECHOING_SHARE = 0.25
"""A winner's item is kept if this share of the candidates have an item like it."""


class Backing(NamedTuple):
    """How far one piece's candidates stand behind a claim."""

    share: float
    confidence: float
    """Of the candidate that was surest."""


class Tally(NamedTuple):
    """The outcome of the vote on one list."""

    leads: Mapping[int, float]
    """By key, the votes for each item less those against."""
    reaches: Sequence[float]
    """For each candidate, the offset of its last item, or infinity if it listed nothing."""
    are_quotations: bool


@dataclass(frozen=True)
class Findings:
    kept: Sequence[tuple[Claim, int]] = ()
    """The claims that go into the answer, each with its offset in the document."""
    backing: Mapping[int, Backing] = field(default_factory=dict)
    """By key, for every claim that was made, whether or not it was kept."""
    warnings: Sequence[str] = ()
    tallies: Mapping[Place, Tally] | None = None
    """For each list in which any candidate had an item. None if the piece failed."""

    def lead_of(self, claim: Claim) -> float:
        """The votes for an item less those against, per candidate, even if none of them gave it."""
        if self.tallies is None:
            return 0
        if not (tally := self.tallies.get(claim.place)):
            return -_AGAINST_IF_PASSED
        return tally.leads.get(claim.key, -_against(claim, tally.reaches)) / len(tally.reaches)

    def kept_one_like(self, claim: Claim) -> bool:
        others = (other for other, _ in self.kept if other.place == claim.place)
        return any(dice(_terms(other), _terms(claim)) >= _ALIKE for other in others)


def upheld(
    pieces: Sequence[Span],
    findings: Sequence[Findings],
    spans_in: Callable[[str, int], Iterable[Span]],
) -> Iterator[tuple[Claim, int]]:
    """What the pieces kept, less the quotations that an overlapping piece outvotes.

    `spans_in(words, piece)` gives the places in the document where that piece has the words.
    """

    def is_outvoted(claim: Claim, own: int, other: int) -> bool:
        start, end = pieces[other]
        if not start <= claim.anchors[0].start < end:
            return False
        lead = findings[own].lead_of(claim) + findings[other].lead_of(claim)
        if round(lead, 9) >= 0 or findings[other].kept_one_like(claim):
            return False
        # The other piece has a say only if it read every mention.
        return all(span.end <= end for span in spans_in(claim.parts[0].words, own))

    for own, each in enumerate(findings):
        neighbours = [other for other in (own - 1, own + 1) if 0 <= other < len(pieces)]
        for claim, position in each.kept:
            tally = (each.tallies or {}).get(claim.place)
            can_be_outvoted = tally and tally.are_quotations and claim.is_quotation
            if not (can_be_outvoted and any(is_outvoted(claim, own, at) for at in neighbours)):
                yield claim, position


class PieceVote:
    def __init__(
        self, plan: PiecePlan, text: str, start: int, ranked: Pool, *, has_method: bool
    ) -> None:
        """`start` is the offset of the piece's `text` in the document.

        If the caller chose a method, its winner alone decides, and there is no vote.
        """
        self._layout, self._start, self._has_method = plan.layout, start, has_method
        reader = ClaimReader(plan, text, start)
        self._ballots = [_Ballot(entry, reader.claims(entry)) for entry in ranked]

    def findings(self, voters: Iterable[int]) -> Findings:
        """Only the candidates at these places in the ranking vote."""
        ballots = [self._ballots[place] for place in voters]
        claims = [claim for ballot in ballots for claim in ballot.claims.values()]
        votes = Counter(claim.key for claim in claims)
        surest = {each.key: each for each in sorted(claims, key=lambda each: each.confidence)}
        winner = ballots[0] if self._has_method else _most_typical(ballots)
        kept, tallies = list[Claim](), dict[Place, Tally]()
        for place in dict.fromkeys(claim.place for claim in claims):
            if self._is_voted_on(place):
                # The poll judges an item by the highest confidence that any candidate had in it.
                poll = _Poll([[surest[each.key] for each in b.lists[place]] for b in ballots])
                kept += poll.elected(winner.lists[place])
                tallies[place] = poll.tally
            else:
                kept += winner.lists[place]
        fillers = {change.message for change in winner.entry.answer.changes if change.is_filler}
        return Findings(
            [*_placed((surest[claim.key] for claim in kept), self._start)],
            {key: Backing(n / len(ballots), surest[key].confidence) for key, n in votes.items()},
            [text for text in winner.entry.candidate.warnings if text not in fillers],
            tallies,
        )

    def _is_voted_on(self, place: Place) -> bool:
        layout = self._layout
        for kind, key in place.steps:
            layout = layout.members(kind).of(key)
        return place.is_item and not (self._has_method or layout.is_bounded)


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
        return {(claim.place, *term) for claim in self.claims.values() for term in _terms(claim)}


def _terms(claim: Claim) -> Set[tuple[str, str]]:
    """Its words by field, so that two wordings of one thing count as alike."""
    texts = ((part.fact[0], part.words.casefold()) for part in claim.parts if part.fact)
    return {(path, word) for path, text in texts for word in words(text)} or claim.facts


def _most_typical(ballots: Sequence[_Ballot]) -> _Ballot:
    """The candidate most like the others. An empty one wins only if most candidates are empty.

    All empty answers are alike, so a few of them would beat many that differ in their wording.
    """
    sound = [each for each in ballots if each.is_sound] or ballots
    filled = [each for each in sound if each.terms]
    if 2 * len(filled) < len(sound):
        return next(each for each in sound if not each.terms)
    return max(filled, key=lambda own: math.fsum(dice(own.terms, each.terms) for each in filled))


class _Poll:
    """The vote on the items of one list. Each candidate is a voter, known by its position."""

    def __init__(self, lists: Sequence[Sequence[Claim]]) -> None:
        items = [claim for each in lists for claim in each]
        self._distinct = {claim.key: claim for claim in items}
        are_quotations = fmean(claim.is_quotation for claim in items) > 0.5
        self._reaches = [max((c.position or 0 for c in each), default=math.inf) for each in lists]
        self._voters = defaultdict[int, set[int]](set)
        for voter, each in enumerate(lists):
            for claim in each:
                self._voters[claim.key].add(voter)
        self._leaders = self._find_leaders()
        self._backers = defaultdict[int, set[int]](set)
        """By a leader's key, the voters for any of its versions."""
        for key, leader in self._leaders.items():
            if leader.is_quotation or key == leader.key:  # A misread object backs no other.
                self._backers[leader.key] |= self._voters[key]
        leads = {key: self._lead(leader) for key, leader in self._leaders.items()}
        self.tally = Tally(leads, self._reaches, are_quotations)

    def elected(self, winners: Sequence[Claim]) -> list[Claim]:
        """`winners` are the items of the piece's winner."""
        echoed = () if self.tally.are_quotations else self._echoed(winners)
        kept = [self._leaders[each.key] for each in echoed]
        kept += filter(self._wins_the_vote, self._leaders.values())
        return [*{claim.key: claim for claim in kept}.values()]

    def _echoed(self, claims: Sequence[Claim]) -> Iterator[Claim]:
        """Candidates seldom agree exactly on objects or free text, so something alike will do."""
        terms = {key: _terms(claim) for key, claim in self._distinct.items()}
        for claim in claims:
            alike = (key for key in terms if dice(terms[key], terms[claim.key]) >= _ALIKE)
            voters = {voter for key in alike for voter in self._voters[key]}
            if self._are_several(voters) and len(voters) >= _ECHOING_SHARE * len(self._reaches):
                yield claim

    def _find_leaders(self) -> dict[int, Claim]:
        """By key, the commonest version of each item. An item with no rivals leads itself."""
        distinct, leaders = self._distinct, dict[int, Claim]()
        leading: list[Claim] = []
        for claim in sorted(distinct.values(), key=lambda each: -len(self._voters[each.key])):
            leaders[claim.key] = next((e for e in leading if self._are_rivals(e, claim)), claim)
            if leaders[claim.key] is claim:
                leading.append(claim)
        return {key: leaders[key] for key in distinct}

    def _are_rivals(self, one: Claim, other: Claim) -> bool:
        """Whether both come from the same words, and no candidate took them for two things.

        Short quotations never are, since both "Dr. Archie" and "Archie" may be right.
        """
        if not (one.anchors and other.anchors) or self._voters[one.key] & self._voters[other.key]:
            return False
        own, others = one.anchors[0], other.anchors[0]
        if not (one.is_quotation and other.is_quotation):
            return own == others
        overlaps = own.start < others.end and others.start < own.end
        return overlaps and not (_is_short_quotation(one) and _is_short_quotation(other))

    def _wins_the_vote(self, leader: Claim) -> bool:
        backers = self._backers[leader.key]
        is_guess = (
            _is_short_quotation(leader)
            and 2 * len(backers) < len(self._reaches)
            and leader.confidence < _LEAST_CONFIDENCE
        )
        return self._are_several(backers) and self.tally.leads[leader.key] >= 0 and not is_guess

    def _lead(self, leader: Claim) -> float:
        backers = self._backers[leader.key]
        others = (reach for voter, reach in enumerate(self._reaches) if voter not in backers)
        return len(backers) - _against(leader, others)

    def _are_several(self, voters: Set[int]) -> bool:
        """One candidate alone is enough only among one or two."""
        return len(voters) > 1 or len(self._reaches) <= 2


def _is_short_quotation(claim: Claim) -> bool:
    return claim.is_quotation and len(words(claim.parts[0].words)) <= _WORDS_IN_A_NAME


def _against(claim: Claim, reaches: Iterable[float]) -> float:
    """The votes of the candidates that left the item out, given how far their lists reach."""
    offset = claim.position or -1
    return math.fsum(_AGAINST_IF_PASSED if r >= offset else AGAINST_IF_STOPPED for r in reaches)


def _placed(claims: Iterable[Claim], start: int) -> Iterator[tuple[Claim, int]]:
    """A claim that is nowhere in the text gets the offset of the one before it in its list."""
    latest = defaultdict[Place, int](lambda: start)
    for claim in claims:
        if claim.position is not None:
            latest[claim.place] = claim.position
        yield claim, latest[claim.place]
