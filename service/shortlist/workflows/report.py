"""The report of `eval` and `fit`, and its statistics. As a dictionary, it is their JSON output."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shortlist.errors import naming_file, shorten
from shortlist.workflows.certify import CONFIDENCE, LEVELS, Acceptance, Outcomes, certified
from shortlist.workflows.grades import Grade, Mistake, commonest
from shortlist.workflows.labels import Label
from shortlist_client.v1 import shortlist_pb2 as pb

_RESAMPLES = 1000
_Z = 1.96
_BINS = 10

_MAX_PLOTTED_FIELDS = 25

RIVAL = "against"
"""The key in `methods` of a second task, which the first is compared with."""


@dataclass(frozen=True)
class Estimate:
    """A share from 0 to 1, with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Retrieval:
    expected: int
    precision: Estimate | None
    recall: Estimate | None
    f1: Estimate | None


def proportion(successes: int, trials: int) -> Estimate:
    """A proportion with Wilson's interval, which is also valid at 0 and at 1."""
    centre, total = successes + _Z**2 / 2, trials + _Z**2
    spread = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    return Estimate(
        successes / trials, max((centre - spread) / total, 0), min((centre + spread) / total, 1)
    )


def retrieval(tallies: NDArray[np.int64]) -> Retrieval:
    """Bootstraps over items, each a row of counts: right, given and expected values."""
    rows, counts = np.unique(tallies, axis=0, return_counts=True)
    resamples = np.random.default_rng(0).multinomial(
        len(tallies), counts / len(tallies), _RESAMPLES
    )
    right, given, expected = (np.vstack([counts, resamples]) @ rows).T
    ratios = (right, given), (right, expected), (2 * right, given + expected)
    return Retrieval(int(expected[0]), *(_ratio(*pair) for pair in ratios))


def _ratio(above: NDArray[np.int64], below: NDArray[np.int64]) -> Estimate | None:
    """Element 0 of each array is for the real items, and the others are for the resamples."""
    if not below[0]:
        return None
    ratios = above[below > 0] / below[below > 0]
    low, high = np.percentile(ratios, [2.5, 97.5]).tolist()
    if low == high and ratios[0] in (0, 1):  # Resampling cannot show what it has never seen.
        return proportion(int(above[0]), int(below[0]))
    return Estimate(float(ratios[0]), low, high)


def auroc(outcomes: Outcomes) -> float | None:
    """The chance that a right outcome scores above a wrong one."""
    right, wrong = (
        np.sort([score for score, is_right in outcomes if is_right == side])
        for side in (True, False)
    )
    if not (len(right) and len(wrong)):
        return None
    below = np.searchsorted(wrong, right) + np.searchsorted(wrong, right, "right")
    return float(below.mean() / 2 / len(wrong))


def bins(outcomes: Outcomes) -> list[tuple[int, float, float]]:
    """For each tenth of probability that is not empty: the count, the mean and the share right."""
    table = np.array(outcomes, float).reshape(-1, 2)
    places = np.minimum(table[:, 0] * _BINS, _BINS - 1).astype(int)
    parts = (table[places == place] for place in np.unique(places))
    return [(len(part), part[:, 0].mean(), part[:, 1].mean()) for part in parts]


def calibration_error(outcomes: Outcomes) -> float | None:
    """The expected calibration error, over the tenths of `bins`."""
    gaps = (count * abs(mean - right) for count, mean, right in bins(outcomes))
    return float(sum(gaps) / len(outcomes)) if outcomes else None


def acceptance(outcomes: Outcomes) -> list[tuple[float, int, float]]:
    """For each threshold, highest first: how many outcomes reach it, and the share right."""
    curve, right = {}, 0
    for accepted, (score, is_right) in enumerate(sorted(outcomes, reverse=True), 1):
        right += is_right
        curve[score] = score, accepted, right / accepted
    return list(curve.values())


@dataclass(frozen=True)
class Quality:
    exact_match: Estimate
    overall: Retrieval
    fields: dict[str, Retrieval]
    """The quality per field or, for choices, per option."""

    @classmethod
    def of(cls, grades: Sequence[Grade], *, by_value: bool = False) -> Self:
        none = np.zeros((len(grades), 3), np.int64)
        tallies: defaultdict[str, NDArray[np.int64]] = defaultdict(none.copy)
        for row, grade in enumerate(grades):
            for pair in grade.pairs:
                values = (pair.given if pair.is_right else None), pair.given, pair.expected
                for column, value in enumerate(values):
                    if value is not None:
                        tallies[str(value) if by_value else pair.field][row, column] += 1
        return cls(
            proportion(sum(grade.is_right for grade in grades), len(grades)),
            retrieval(sum(tallies.values(), none)),
            {name: retrieval(tallies[name]) for name in sorted(tallies)},
        )

    @property
    def f1(self) -> float:
        """With no value expected and none given, nothing is wrong."""
        return self.overall.f1.value if self.overall.f1 else self.exact_match.value


@dataclass(frozen=True)
class Comparison:
    """How far one way of answering is ahead of another, on the same items."""

    f1: Estimate
    exact_match: Estimate


def compared(grades: Sequence[Grade], others: Sequence[Grade], *, is_cautious: bool) -> Comparison:
    """The intervals are from a paired bootstrap, which draws the same items for both.

    A cautious one draws from two made-up items too, so three wins in three do not look certain.
    """
    pairs = zip(grades, others, strict=True)
    items = np.array([(*a.tally, a.is_right, *b.tally, b.is_right) for a, b in pairs])
    drawn_from = np.vstack([items, _one_win_each(items)]) if is_cautious else items
    rows, counts = np.unique(drawn_from, axis=0, return_counts=True)
    draws = np.random.default_rng(0).multinomial(counts.sum(), counts / counts.sum(), _RESAMPLES)
    right, values, exact = np.vstack([items.sum(axis=0), draws @ rows]).reshape(-1, 2, 3).T
    f1 = np.where(values, right / np.maximum(values, 1), 1)
    sizes = np.array([len(items), *draws.sum(axis=1)])

    def gain(shares: NDArray[np.float64]) -> Estimate:
        gains = shares[0] - shares[1]
        return Estimate(float(gains[0]), *np.percentile(gains[1:], [2.5, 97.5]).tolist())

    return Comparison(gain(f1), gain(exact / sizes))


def _one_win_each(items: NDArray[np.int64]) -> list[tuple[int, ...]]:
    """Two made-up items. Each side wins one by the real wins' mean margin, or else by one value.

    A row has each side's F1 numerator, F1 denominator and exact match.
    """
    own_right, _, _, other_right, _, _ = items.T
    margins = np.abs(own_right - other_right)
    margin = round(margins[margins > 0].mean()) if margins.any() else 2  # F1 counts a value twice.
    won, lost = (margin, margin, 1), (0, margin, 0)
    return [won + lost, lost + won]


@dataclass(frozen=True)
class Way:
    """One way in which a task with a reader can answer."""

    name: str
    sample_below: float
    sampled: float
    """The share of items for which the model answers too."""
    f1: Estimate
    exact_match: Estimate
    seconds_an_item: float


@dataclass(frozen=True)
class Calibration:
    auroc: float | None
    expected_error: float | None
    bins: list[tuple[int, float, float]]


@dataclass(frozen=True)
class Report:
    version: int
    items: int
    method: str
    """The key in `methods` of the method that the fields below describe."""
    methods: dict[str, Quality]
    acceptance: list[Acceptance]
    acceptance_items: int
    """The items that it counts: no example, doubtful item or twin of an earlier item."""
    acceptance_confidence: float
    acceptance_curve: list[tuple[float, int, float]]
    calibration: dict[str, Calibration]
    """The calibration of the fields' and the answers' probabilities, where there are any."""
    mistakes: list[Mistake]
    seconds_an_item: float
    answered_by: dict[str, int]
    """How many items each model answered. For documents, it counts their pieces."""
    warnings: list[str]
    comparison: Comparison | None = None
    """The lead over a second task, if there is one."""
    ways: Sequence[Way] = ()
    """From a fit that trained a reader."""

    @classmethod
    def of(
        cls,
        columns: Mapping[str, Sequence[Grade]],
        method: str,
        responses: Sequence[pb.GenerateResponse],
        *,
        by_value: bool,
        warnings: Sequence[str] = (),
        independent: Sequence[Label] | None = None,
    ) -> Self:
        """`independent` are the labels that can certify a threshold. No doubtful one can."""
        grades, rival = columns[method], columns.get(RIVAL)
        kept = None if independent is None else set(map(id, independent))
        typical = (grade for grade in grades if not grade.label.is_doubtful)
        counted = [grade for grade in typical if kept is None or id(grade.label) in kept]
        outcomes = {"fields": field_outcomes(grades), "answers": answer_outcomes(grades)}
        said = (
            text for each in responses for text in each.warnings if text not in each.best.warnings
        )
        return cls(
            version=1,
            items=len(grades),
            method=method,
            methods={name: Quality.of(own, by_value=by_value) for name, own in columns.items()},
            acceptance=[certified(_confidences(counted), level) for level in LEVELS],
            acceptance_items=len(counted),
            acceptance_confidence=CONFIDENCE,
            acceptance_curve=acceptance(_confidences(grades)),
            calibration={
                name: Calibration(auroc(own), calibration_error(own), bins(own))
                for name, own in outcomes.items()
                if own
            },
            mistakes=commonest(grades, by_value=by_value),
            seconds_an_item=fmean(map(seconds_of, responses)),
            answered_by=dict(Counter(name for each in responses for name in _models_in(each))),
            warnings=list(dict.fromkeys([*warnings, *said, *_about_cuts(grades)])),
            comparison=compared(grades, rival, is_cautious=True) if rival else None,
        )


def seconds_of(response: pb.GenerateResponse) -> float:
    return response.timing.prompt + response.timing.decode


def method_name(response: pb.GenerateResponse) -> str:
    return pb.SelectionMethod.Name(response.method).removeprefix("SELECTION_METHOD_").lower()


def _models_in(response: pb.GenerateResponse) -> list[str]:
    return [piece.model or response.model for piece in response.pieces] or [response.model]


def _confidences(grades: Sequence[Grade]) -> Outcomes:
    return [(grade.confidence, grade.is_right) for grade in grades if grade.entry]


def field_outcomes(grades: Sequence[Grade]) -> Outcomes:
    return [
        (field.probability, grade.is_right_at(field.path))
        for grade in grades
        for field in (grade.entry.candidate.fields if grade.entry else ())
        if field.probability is not None
    ]


def answer_outcomes(grades: Sequence[Grade]) -> Outcomes:
    return [
        (probability, grade.is_right)
        for grade in grades
        if grade.entry and (probability := grade.entry.candidate.scores.probability) is not None
    ]


def _about_cuts(grades: Sequence[Grade]) -> Iterator[str]:
    """One warning for all cut answers, since a limit that cuts many lowers every figure."""
    cuts = [
        f"{grade.label.place}: {'; '.join(grade.entry.candidate.warnings)}"
        for grade in grades
        if grade.entry and grade.entry.candidate.warnings
    ]
    if cuts:
        problem = f"{len(cuts)} of {len(grades)} answers were cut short or changed"
        yield f"{problem}, and are graded as they came out. The first is on {cuts[0]}"


def draw(report: Report, path: Path) -> None:
    from matplotlib.figure import Figure  # Only the extra `tuning` installs it.

    panels = [_plot_fields, _plot_acceptance, *[_plot_calibration] * bool(report.calibration)]
    figure = Figure(figsize=(5 * len(panels), 4.5), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels)), panels, strict=True):
        panel(axes, report)
        axes.grid(alpha=0.3)
    with naming_file("write", path):
        figure.savefig(path, dpi=110)


def _plot_fields(axes: Any, report: Report) -> None:
    own = report.methods[report.method].fields
    names = sorted(own, key=lambda name: -own[name].expected)[:_MAX_PLOTTED_FIELDS][::-1]
    height = 0.8 / len(report.methods)
    for shift, (method, quality) in enumerate(report.methods.items()):
        found = [quality.fields[name].f1 if name in quality.fields else None for name in names]
        places = [place + (1 - shift) * height for place in range(len(names))]
        axes.barh(places, [f1.value if f1 else 0 for f1 in found], height, label=method)
    labels = [shorten(name, 30) or "answer" for name in names]
    axes.set_yticks(range(len(names)), labels, parse_math=False)
    axes.set(xlabel="F1", xlim=(0, 1))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)


def _plot_acceptance(axes: Any, report: Report) -> None:
    accepted = [count / report.items for _, count, _ in report.acceptance_curve]
    axes.plot(accepted, [right for *_, right in report.acceptance_curve], marker=".")
    axes.set(xlabel="share accepted, by confidence", ylabel="share of those right")
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))


def _plot_calibration(axes: Any, report: Report) -> None:
    axes.plot([0, 1], [0, 1], color="grey", linestyle="--")
    for name, calibration in report.calibration.items():
        _, means, shares = zip(*calibration.bins, strict=True)
        axes.plot(means, shares, marker="o", label=name)
    axes.set(xlabel="probability", ylabel="share right")
    axes.legend()
