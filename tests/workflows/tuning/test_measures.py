import json
import random
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.constraints.kinds import JsonSchema
from shortlist.scoring.pool import ValidCandidate, canonical
from shortlist.types.answer import Answer
from shortlist.workflows import report as measures
from shortlist.workflows.fitting.ranker import Contest, fitted
from shortlist.workflows.grades import Comparer, grade, oracle
from shortlist.workflows.items import Item

VALUES = st.recursive(
    st.sampled_from([None, "", "a", "b", 0, 1, 1.0, True, False]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=8,
)


def wrong(given, expected, **how):
    pairs = Comparer(**how).pairs(Answer(given), Answer(expected))
    return [
        (pair.field, pair.given, pair.expected, pair.path) for pair in pairs if not pair.is_right
    ]


def test_lists_are_compared_without_order_but_with_repeats():
    assert wrong(["b", "a"], ["a", "b"]) == []
    assert wrong(["a", "a"], ["a"]) == [("/*", "a", None, "/1")]
    assert len(wrong(["b", "a"], ["a", "b"], ordered=True)) == 2


def test_objects_in_a_list_are_paired_by_likeness_and_their_values_stay_together():
    mug, cup = {"item": "mug", "size": "L", "price": 2}, {"item": "cup", "size": "S", "price": 3}
    assert wrong([cup | {"price": 2}, mug | {"price": 3}], [mug, cup]) == [
        ("/*/price", 2, 3, "/0/price"),
        ("/*/price", 3, 2, "/1/price"),
    ]


def test_blanks_are_alike_and_true_is_not_one():
    assert wrong({"a": None, "b": [], "c": 1.0}, {"b": "", "c": 1, "d": {}}) == []
    assert wrong({"a": True, "b": None}, {"a": 1, "b": {"c": 0}}) == [
        ("/a", True, 1, "/a"),
        ("/b/c", None, 0, "/b"),
    ]


def scalars(value):
    if isinstance(value, dict | list):
        return [
            s
            for part in (value.values() if isinstance(value, dict) else value)
            for s in scalars(part)
        ]
    return [] if value in (None, "") else [canonical(value)]


@given(VALUES, VALUES)
def test_each_value_of_either_side_is_counted_once(given, expected):
    pairs = Comparer().pairs(Answer(given), Answer(expected))
    for side, value in (("given", given), ("expected", expected)):
        counted = scalars([getattr(pair, side) for pair in pairs])
        assert sorted(counted, key=repr) == sorted(scalars(value), key=repr)
    assert wrong(json.loads(json.dumps(given, sort_keys=True)), given) == []


def test_intervals_cover_the_truth_and_are_never_empty():
    chance = np.random.default_rng(0)
    samples = (np.stack([chance.binomial(3, 0.7, 80), *np.full((2, 80), 3)], 1) for _ in range(100))
    covered = sum(f1.low <= 0.7 <= f1.high for f1 in (measures.retrieval(s).f1 for s in samples))
    assert 88 <= covered <= 99
    perfect = measures.retrieval(np.ones((10, 3), int)).recall
    assert (perfect.value, perfect.low) == (1, pytest.approx(0.722, abs=1e-3))
    assert measures.retrieval(np.array([[0, 0, 1]])).precision is None


def test_auroc_calibration_and_acceptance_on_a_worked_case():
    outcomes = [(0.95, True), (0.95, True), (0.55, True), (0.55, False), (0.15, False)]
    assert measures.auroc(outcomes) == pytest.approx(5.5 / 6)
    assert measures.calibration_error(outcomes) == pytest.approx((2 * 0.05 + 2 * 0.05 + 0.15) / 5)
    assert measures.acceptance(outcomes) == [(0.95, 2, 1), (0.55, 4, 0.75), (0.15, 5, 0.6)]
    assert measures.auroc(outcomes[:2]) is None


def test_the_regression_recovers_the_weights_that_made_its_data():
    chance, contests = random.Random(0), []
    for _ in range(3000):
        rows = [{"bias": 1, "x": chance.gauss(0, 1)} for _ in range(chance.randint(1, 3))]
        odds = [np.exp(2 * row["x"] - 1) for row in rows]
        winner = chance.choices(range(len(rows) + 1), [*odds, 1])[0]
        contests.append(Contest(rows, [place == winner for place in range(len(rows))]))
    assert fitted(contests, 0.5) == pytest.approx({"bias": -1, "x": 2}, abs=0.12)


def test_a_tuple_is_compared_by_place_even_within_a_list():
    pair = {"type": "array", "prefixItems": [{}, {}]}
    schema = {"properties": {"a/b": {"type": "array", "items": pair}}}
    shape = JsonSchema(json.dumps(schema)).shape()
    assert wrong({"a/b": [[3, 4], [1, 2]]}, {"a/b": [[1, 2], [3, 4]]}, shape=shape) == []
    assert len(wrong({"a/b": [[2, 1]]}, {"a/b": [[1, 2]]}, shape=shape)) == 2


def label(value):
    return SimpleNamespace(example=SimpleNamespace(answer=Answer(value)), item=Item(1))


def entry(value, probability=None):
    scores = SimpleNamespace(probability=probability)
    candidate = SimpleNamespace(text=str(value), scores=scores, fields=(), warnings=())
    return ValidCandidate(candidate, Answer(value))


@given(
    st.lists(st.lists(st.lists(st.integers(0, 5)), min_size=2, max_size=3), min_size=1, max_size=3)
)
def test_no_choice_of_candidates_beats_the_oracle(items):
    pools = [(label(expected), list(map(entry, pool))) for expected, *pool in items]

    def f1(grades):
        right, values = map(sum, zip(*(each.tally for each in grades), strict=True))
        return right / values if values else 0

    graded = ([grade(Comparer(), own, each) for each in pool] for own, pool in pools)
    assert f1(oracle(Comparer(), pools)) == max(map(f1, product(*graded)))


def test_a_paired_interval_is_narrow_where_two_tasks_agree_item_by_item():
    def grades(values):
        return [grade(Comparer(), label("a"), entry(value)) for value in values]

    own, others = grades("a" * 55 + "b" * 45), grades("a" * 45 + "b" * 55)
    lead = measures.compared(own, others, is_cautious=True)
    assert lead.f1 == lead.exact_match and lead.f1.value == pytest.approx(0.1)
    assert 0.03 < lead.f1.low < 0.06 and 0.14 < lead.f1.high < 0.18


@pytest.mark.parametrize(("values", "wrong"), [(1, 1), (9, 1), (9, 9)])
def test_three_wins_in_three_are_no_certain_lead(values, wrong):
    right = {str(place): "a" for place in range(values)}
    answers = right, right | {str(place): "b" for place in range(wrong)}
    columns = ([grade(Comparer(), label(right), entry(each))] * 3 for each in answers)
    lead = measures.compared(*columns, is_cautious=True)
    assert lead.f1.value == pytest.approx(wrong / values) and lead.exact_match.value == 1
    assert max(lead.f1.low, lead.exact_match.low) < 0
