"""Each method is a row: where its candidates come from, its scorer, and its rule for pruning."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from shortlist.scoring import ranker, scorers
from shortlist.scoring.stopping import EnoughValid, LogprobBound, Rule, RunAll, VoteSettled
from shortlist.types.request import Method, Selection


class Source(Enum):
    SAMPLED = auto()
    ENUMERATED = auto()
    """One candidate for each of the constraint's choices."""
    SUPPLIED = auto()
    """One for each of the caller's texts, in place of those that a method would sample."""


@dataclass(frozen=True)
class MethodRow:
    scorer: scorers.Scorer | None
    """None stands for the caller's own expression, which only the sandbox may run."""
    source: Source = Source.SAMPLED
    pruning: type[Rule] | None = None
    """Its stopping rule under `prune`."""
    requires: tuple[str, ...] = ()
    accepts: tuple[str, ...] = ()
    """With `requires`, the fields of Selection that are refused under other methods."""

    def rule(self, selection: Selection) -> type[Rule]:
        if selection.fill:
            return EnoughValid
        return self.pruning if self.pruning and selection.prune else RunAll

    def is_unbiased(self, selection: Selection) -> bool:
        """Whether the pool is a fair sample of the model, so that agreement means something.

        No pruned pool is. Even a vote stops just when its leader is furthest ahead.
        """
        return self.source is Source.SAMPLED and not self.rule(selection).prunes


METHODS = {
    Method.PERPLEXITY: MethodRow(scorers.perplexity),
    Method.LOGPROB: MethodRow(scorers.logprob, pruning=LogprobBound),
    Method.VOTE: MethodRow(scorers.vote, pruning=VoteSettled, accepts=("answer_path",)),
    Method.CONSENSUS: MethodRow(scorers.consensus),
    Method.SELF_CERTAINTY: MethodRow(scorers.self_certainty),
    Method.TARGET_SURPRISE: MethodRow(scorers.target_surprise, requires=("target_surprise",)),
    Method.EXPRESSION: MethodRow(None, requires=("expression",)),
    Method.EXHAUSTIVE: MethodRow(scorers.probability, Source.ENUMERATED),
    Method.RANKER: MethodRow(ranker.expected_gain),
    Method.JUDGES: MethodRow(scorers.judges),
}


def method_row(selection: Selection) -> MethodRow:
    """Of a validated selection, which always names its method."""
    assert selection.method is not None
    row = METHODS[selection.method]
    if selection.method is Method.RANKER and selection.ranker and not selection.ranker.n:
        return replace(row, source=Source.ENUMERATED)  # As were the pools that it was fitted on.
    return row
