"""Rewrites a response to rank the accepted candidates by the scorer, and then by their vote."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from shortlist_client._answer import warnings_for
from shortlist_client._verdicts import Verdicts
from shortlist_client.v1 import shortlist_pb2 as pb

_Pool = list[pb.Candidate]


class Ranking:
    def __init__(self, selection: pb.Selection, top: int | None, verdicts: Verdicts) -> None:
        self._selection = selection
        self._top = top
        self._verdicts = verdicts

    def apply(self, response: pb.GenerateResponse) -> int:
        """Returns how many answers count towards `top` under `fill` or `prune`.

        The sorts are stable, so the vote breaks the scorer's ties, and the server the rest.
        """
        accepted = valid_in_order(response)
        _share_out_probabilities(response, accepted)
        if self.is_of_options(response) and response.probabilities:
            for option in accepted:
                option.scores.confidence = response.probabilities[option.text]
        if self._verdicts.has_key:
            accepted = self._by_vote(response, accepted)
        if self._verdicts.has_scorer:
            accepted = self._by_scorer(accepted)
        eligible, offered = self._eligible(response, accepted), set(response.ranking)
        ranked = self._different(eligible)[: self._top]
        response.ranking[:] = [candidate.index for candidate in ranked]
        response.warnings[:] = warnings_for(ranked[0] if ranked else pb.Candidate(), response)
        if ranked:
            response.best.CopyFrom(ranked[0])
        else:
            response.ClearField("best")
        has_key = self._verdicts.has_key
        counted = [c for c in eligible if c.index in offered or (has_key and _is_sound(c))]
        return len(self._different(counted))

    def is_of_options(self, response: pb.GenerateResponse) -> bool:
        """Whether the candidates are scored options. A ranker fitted on those has an `n` of 0."""
        is_by_ranker = response.method == pb.SELECTION_METHOD_RANKER
        is_exhaustive = response.method == pb.SELECTION_METHOD_EXHAUSTIVE
        return is_exhaustive or (is_by_ranker and not self._selection.ranker.n)

    def _by_vote(self, response: pb.GenerateResponse, accepted: _Pool) -> _Pool:
        """A candidate that was cut off goes after the whole ones of its group."""
        votes = self._votes(response, accepted)
        for candidate in accepted:
            candidate.scores.score = votes[self._group_of(candidate)]
            if candidate.scores.HasField("agreement"):
                candidate.scores.agreement = candidate.scores.score
        whole = {self._group_of(candidate) for candidate in accepted if not _is_cut(candidate)}
        return sorted(
            accepted, key=lambda c: (-c.scores.score, _is_cut(c) and self._group_of(c) in whole)
        )

    def _votes(self, response: pb.GenerateResponse, accepted: _Pool) -> Mapping[int | None, float]:
        """Each group's share of the samples, or the sum of its options' probabilities."""
        if not self.is_of_options(response):
            counts = Counter(map(self._group_of, accepted))
            return {group: count / len(accepted) for group, count in counts.items()}
        votes = defaultdict[int | None, float](float)
        for text, option in {candidate.text: candidate for candidate in accepted}.items():
            # A partial response has no `probabilities`, but an option's score is one too.
            votes[self._group_of(option)] += response.probabilities.get(text, option.scores.score)
        return votes

    def _by_scorer(self, accepted: _Pool) -> _Pool:
        for candidate in accepted:
            candidate.scores.MergeFrom(pb.Scores(score=self._verdicts.of(candidate).score))
        return sorted(accepted, key=lambda c: -c.scores.score)

    def _eligible(self, response: pb.GenerateResponse, accepted: _Pool) -> _Pool:
        """Drops what the server left out of its ranking, unless no other candidate is left.

        A key itself says which answers repeat, so then only `max_similarity` keeps one out. Even
        that spares the winner of the vote, since texts that look alike may do different things.
        """
        has_key, has_scorer = self._verdicts.has_key, self._verdicts.has_scorer
        if has_key and not self._selection.HasField("max_similarity"):
            return accepted
        indexes = set(response.ranking)
        if accepted and has_key and not has_scorer:
            indexes.add(accepted[0].index)
        return [candidate for candidate in accepted if candidate.index in indexes] or accepted[:1]

    def _different(self, accepted: _Pool) -> _Pool:
        """Under `distinct` with a key, keeps only the first candidate of each group."""
        if not (self._verdicts.has_key and self._selection.distinct):
            return accepted
        firsts: dict[int | None, pb.Candidate] = {}
        for candidate in accepted:
            firsts.setdefault(self._group_of(candidate), candidate)
        return list(firsts.values())

    def _group_of(self, candidate: pb.Candidate) -> int | None:
        return self._verdicts.of(candidate).group


def valid_in_order(response: pb.GenerateResponse) -> _Pool:
    """The ranked candidates, and then the valid ones that were left out of the ranking."""
    places = {index: place for place, index in enumerate(response.ranking)}
    return sorted(
        (candidate for candidate in response.candidates if candidate.valid),
        key=lambda c: (places.get(c.index, math.inf), c.forced_end, -c.scores.score),
    )


def _is_cut(candidate: pb.Candidate) -> bool:
    return candidate.forced_end or candidate.finish_reason == pb.FINISH_REASON_LENGTH


def _is_sound(candidate: pb.Candidate) -> bool:
    """Whether `fill` is sure to count it: no bound chopped it, and it does not repeat itself."""
    return not (candidate.forced_end or candidate.scores.repetition)


def _share_out_probabilities(response: pb.GenerateResponse, accepted: _Pool) -> None:
    """Gives rejected options 0, and scales the others to sum to 1 unless they are calibrated."""
    if not (accepted and (known := response.probabilities)):
        response.ClearField("probabilities")
        return
    weights, total = {each.text: known[each.text] for each in accepted}, 1.0
    if not accepted[0].scores.HasField("probability"):
        if max(weights.values()) < 1e-300:  # They underflowed beside a rejected option.
            peak = max(each.scores.logprob for each in accepted)
            weights = {each.text: math.exp(each.scores.logprob - peak) for each in accepted}
        total = math.fsum(weights.values())
    known.update({option: weights.get(option, 0.0) / total for option in known})
