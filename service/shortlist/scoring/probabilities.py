"""The probability of each option, for a call whose constraint is a list of choices."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from shortlist.types.response import Result


def option_probabilities(
    options: Sequence[str], result: Result, *, is_sampled: bool
) -> dict[str, float]:
    """Gives every option a probability, which is 0 if no valid candidate chose it.

    A ranker's calibrated probabilities are used if there are any. Otherwise sampled candidates
    are counted, and scored options or texts are weighed by their logprobs. The result is empty
    if pruning or the time budget left a biased pool, or if no candidate is valid.
    """
    best = result.best
    if best is None or result.partial or (is_sampled and best.scores.agreement is None):
        return {}
    valid = [candidate for candidate in result.candidates if candidate.valid]
    if best.scores.probability is not None:
        known = {each.text: each.scores.probability or 0.0 for each in valid}
    elif is_sampled:
        known = _normalized(Counter(each.text for each in valid))
    else:
        peak = max(each.scores.logprob for each in valid)
        known = _normalized({each.text: math.exp(each.scores.logprob - peak) for each in valid})
    return {option: known.get(option, 0.0) for option in options}


def _normalized(weights: Mapping[str, float]) -> dict[str, float]:
    total = math.fsum(weights.values())
    return {option: weight / total for option, weight in weights.items()}
