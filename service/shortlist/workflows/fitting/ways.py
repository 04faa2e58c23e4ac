"""Chooses how a task with a reader answers: the cheapest way that is as good as the best."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from shortlist.workflows.fitting.ranker import Learner
from shortlist.workflows.grades import Grade
from shortlist.workflows.report import Quality, Way, compared, seconds_of
from shortlist_client.v1 import shortlist_pb2 as pb

_SHARES_TO_SAMPLE = (0.1, 0.25, 0.5)
_LEAST_GAIN = 0.005
_NAMES = {0.0: "reading alone", 1.0: "reading and sampling"}


class Tried:
    """One kind of pool for each label, with what a ranker makes of it, cross-validated."""

    def __init__(self, learner: Learner, responses: Sequence[pb.GenerateResponse]) -> None:
        self.learner, self.responses = learner, responses
        self.grades = learner.cross_validated()


@dataclass(frozen=True)
class Outcome:
    way: Way
    grades: Sequence[Grade]


class Ways:
    def __init__(self, sureness: Sequence[float], alone: Tried, both: Tried | None) -> None:
        """`sureness` is the reader's, for the labels that count. `both` may have fewer, or none."""
        self._both, self._alone = both, alone
        self._sureness = sureness[: len((both or alone).grades)]

    def outcomes(self, given: float | None) -> tuple[list[Outcome], Outcome]:
        """Those to report, cheapest first, and the one chosen. `given` is the user's own choice."""
        if not self._both:
            return [alone := self._outcome(0)], alone
        limits = [given] if given and given < 1 else self._limits()
        unsure = [_cheapest_as_good([*map(self._outcome, limits)])] if limits else []
        outcomes = [self._outcome(0), *unsure, self._outcome(1)]
        return outcomes, _cheapest_as_good(outcomes) if given is None else self._outcome(given)

    def _limits(self) -> list[float]:
        rounded = (float(f"{each:.2g}") for each in np.quantile(self._sureness, _SHARES_TO_SAMPLE))
        return sorted({each for each in rounded if min(self._sureness) < each < 1})

    def _outcome(self, sample_below: float) -> Outcome:
        """As on the server, the model also answers where the reader has nothing valid."""
        alone, both = self._alone, self._both or self._alone
        sources = [
            both if sureness < sample_below or not alone.grades[at].entry else alone
            for at, sureness in enumerate(self._sureness)
        ]
        grades = [source.grades[at] for at, source in enumerate(sources)]
        responses = [source.responses[at] for at, source in enumerate(sources)]
        quality = Quality.of(grades)
        way = Way(
            name=_NAMES.get(sample_below, "sampling where unsure"),
            sample_below=sample_below,
            sampled=fmean(source is not alone for source in sources),
            f1=quality.overall.f1 or quality.exact_match,
            exact_match=quality.exact_match,
            seconds_an_item=fmean(map(seconds_of, responses)),
        )
        return Outcome(way, grades)


def is_better(grades: Sequence[Grade], others: Sequence[Grade]) -> bool:
    """Whether F1 leads by over _LEAST_GAIN and a standard error, a quarter of its interval."""
    gain = compared(grades, others, is_cautious=False).f1
    return gain.value > max(_LEAST_GAIN, (gain.high - gain.low) / 4)


def _cheapest_as_good(outcomes: Sequence[Outcome]) -> Outcome:
    best = max(outcomes, key=lambda each: each.way.f1.value)
    return next(each for each in outcomes if not is_better(best.grades, each.grades))
