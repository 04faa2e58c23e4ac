"""What `eval` and `fit` found. As a dictionary, it is their JSON."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from statistics import fmean
from typing import Self

import numpy as np
from numpy.typing import NDArray

from shortlist.workflows.tuning import measures
from shortlist.workflows.tuning.grades import Grade
from shortlist.workflows.tuning.measures import Estimate, Outcomes, Retrieval
from shortlist.workflows.tuning.mistakes import Mistake, commonest
from shortlist_client.v1 import shortlist_pb2 as pb

_LEVELS = (0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Quality:
    exact_match: Estimate
    overall: Retrieval
    fields: dict[str, Retrieval]
    """For choices, the options."""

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
            measures.proportion(sum(grade.is_right for grade in grades), len(grades)),
            measures.retrieval(sum(tallies.values(), none)),
            {name: measures.retrieval(tallies[name]) for name in sorted(tallies)},
        )

    @property
    def f1(self) -> float:
        """With no value expected and none given, nothing is wrong."""
        return self.overall.f1.value if self.overall.f1 else self.exact_match.value


@dataclass(frozen=True)
class Acceptance:
    """The most answers that one threshold lets through, with this share of them exactly right."""

    right: float
    accepted: int
    threshold: float | None


@dataclass(frozen=True)
class Calibration:
    auroc: float | None
    expected_error: float | None
    bins: list[tuple[int, float, float]]

    @classmethod
    def of(cls, outcomes: Outcomes) -> Self:
        error = measures.calibration_error(outcomes)
        return cls(measures.auroc(outcomes), error, measures.bins(outcomes))


@dataclass(frozen=True)
class Report:
    version: int
    items: int
    method: str
    """Its name among the methods. All that follows them is about this one."""
    methods: dict[str, Quality]
    threshold_on: str
    acceptance: list[Acceptance]
    acceptance_curve: list[tuple[float, int, float]]
    calibration: dict[str, Calibration]
    """Of the fields' probabilities and the answers', where there are any."""
    mistakes: list[Mistake]
    seconds_an_item: float
    warnings: list[str]

    @classmethod
    def of(
        cls,
        columns: Mapping[str, Sequence[Grade]],
        method: str,
        responses: Sequence[pb.GenerateResponse],
        *,
        by_value: bool,
        warnings: Sequence[str] = (),
    ) -> Self:
        grades = columns[method]
        answered = [grade for grade in grades if grade.entry]
        curve = measures.acceptance([(grade.trust[1], grade.is_right) for grade in answered])
        outcomes = {"fields": field_outcomes(grades), "answers": answer_outcomes(grades)}
        said = (
            text for each in responses for text in each.warnings if text not in each.best.warnings
        )
        return cls(
            version=1,
            items=len(grades),
            method=method,
            methods={name: Quality.of(own, by_value=by_value) for name, own in columns.items()},
            threshold_on=answered[0].trust[0] if answered else "",
            acceptance=[_acceptance(level, curve) for level in _LEVELS],
            acceptance_curve=curve,
            calibration={name: Calibration.of(own) for name, own in outcomes.items() if own},
            mistakes=commonest(grades, by_value=by_value),
            seconds_an_item=fmean(r.timing.prompt + r.timing.decode for r in responses),
            warnings=list(dict.fromkeys([*warnings, *said, *_about_cuts(grades)])),
        )


def method_name(response: pb.GenerateResponse) -> str:
    return pb.SelectionMethod.Name(response.method).removeprefix("SELECTION_METHOD_").lower()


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
    """One warning for them all, since a limit that cuts many answers lowers every figure."""
    cuts = [
        f"line {grade.label.item.line}: {'; '.join(grade.entry.candidate.warnings)}"
        for grade in grades
        if grade.entry and grade.entry.candidate.warnings
    ]
    if cuts:
        problem = f"{len(cuts)} of {len(grades)} answers were cut short or changed"
        yield f"{problem}, and are graded as they came out. The first is on {cuts[0]}"


def _acceptance(level: float, curve: Sequence[tuple[float, int, float]]) -> Acceptance:
    for place, (score, count, right) in reversed(list(enumerate(curve))):
        if right >= level:
            refused = curve[place + 1][0] if place + 1 < len(curve) else -1.0
            return Acceptance(level, count, _roundest(refused, score))
    return Acceptance(level, 0, None)


def _roundest(above: float, most: float) -> float:
    """A threshold that is short to type, and still parts the two."""
    floors = (Context(digits, ROUND_FLOOR).create_decimal(repr(most)) for digits in range(2, 18))
    return next(floor for floor in map(float, floors) if floor > above)
