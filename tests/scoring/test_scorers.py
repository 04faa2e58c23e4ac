"""The Scorer protocol: what every scorer must do, and what follows from its declarations."""

import copy
import math

import pytest

from shortlist.scoring import agreement, select
from shortlist.scoring.expression import Check
from shortlist.scoring.pool import Score
from shortlist.scoring.scorer import Needs, Scorer
from shortlist_client import CallError, Candidate
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.judging import CHANCES, JUDGES, TEMPLATE, judged
from tests.support.scripted import saying, scripted_server
from tests.support.scripted_encoder import ScriptedEncoder

WEIGHTS = {"given: known": 1.0, "given: agreement": 2.0}
SETTING = {
    "judges": {"judges": JUDGES},
    "selection.answer_path": {"answer_path": "a"},
    "selection.expression": {"expression": "size(text) + scores.logprob"},
    "selection.reranker": {"reranker": "reranker"},
    "selection.target_surprise": {"target_surprise": 0.5},
    "selection.ranker": {
        "ranker": {"version": 1, "model_digest": "d", "n": 12, "weights": WEIGHTS},
        "examples": [("Go", "Tea")],
        "shots": 0,
    },
}
"""Flat options that set each scorer's `option`."""
ONE_SLOT = {"template": "{a}", "slots": {"a": {"choices": [*CHANCES]}}, "n": 12}
RERANKER = ScriptedEncoder.reranker(lambda query, text: [len(text)])
WORDS = saying({"a": 4, "bb": 2, "cccc": 1})


@pytest.fixture(scope="module")
def court():
    with scripted_server(template=TEMPLATE, cells=1024, others={"reranker": RERANKER}) as scripted:
        yield scripted


def using(kind):
    """The options of a request that runs this scorer."""
    if kind is Check:
        return ONE_SLOT | {"checks": "text != 'Tea'"}
    if kind.name == "exhaustive":
        return {"method": kind.name, "choices": [*CHANCES], "describe": False, "temperature": None}
    options = ONE_SLOT | SETTING.get(kind.option, {})
    if f"SELECTION_METHOD_{kind.name.upper()}" in pb.SelectionMethod.keys():  # noqa: SIM118
        return options | {"method": kind.name}
    return options | {"expression": f"scores.{kind.name}"}


@pytest.mark.parametrize("kind", [*select.SCORERS, Check], ids=lambda kind: kind.name)
def test_every_scorer_keeps_to_its_declarations(court, monkeypatch, kind):
    """Takes the pool of a real call, and has new instances of the scorer score parts of it."""
    real, seen = select.Selector.select, {}

    async def afresh(scorer, pool):
        twin = Check(scorer.request, 0) if kind is Check else kind(scorer.request)
        await twin.prepare(scorer.context)
        for entry in pool:
            assert not await twin.problem_with(entry)
        return list(await twin.score(pool))

    def model_steps():
        return court.model.steps + len(RERANKER.batches)

    async def trial(self, pool):
        scorer = next(each for each in self._running if type(each) is kind)
        selected = await real(self, pool)
        before, steps = copy.deepcopy([(e.candidate, e.scores) for e in pool]), model_steps()
        seen["whole"], seen["again"] = await afresh(scorer, pool), await afresh(scorer, pool)
        seen["backwards"] = (await afresh(scorer, pool[::-1]))[::-1]
        seen["alone"] = [(await afresh(scorer, [entry]))[0] for entry in pool]
        seen["is_untouched"] = before == [(e.candidate, e.scores) for e in pool]
        seen.update(scorer=scorer, size=len(pool), ran_model=model_steps() > steps)
        return selected

    monkeypatch.setattr(select.Selector, "select", trial)
    assert court.ask(judged(), **using(kind)).ranking
    scorer, scores = seen["scorer"], seen["whole"]
    assert len(scores) == seen["size"] > 2 and seen["is_untouched"]
    assert all(math.isfinite(each.value) and not each.rejection for each in scores)
    assert scores == seen["again"]
    assert [s.value for s in scores] == pytest.approx([s.value for s in seen["backwards"]])
    if scorer.needs is Needs.CANDIDATE:
        assert scores == seen["alone"]
    else:
        assert scorer.reads or scores != seen["alone"]
    assert seen["ran_model"] == scorer.uses_model
    assert all(each.parts.keys() >= set(scorer.parts) for each in scores)
    if scorer.is_readable:  # A check that may read it must not come to depend on the pool.
        read = (scorer.context.readable[name] for name in scorer.reads)
        assert all(other.needs.value <= scorer.needs.value for other in read)


def test_scorers_have_different_names():
    assert len({kind.name for kind in [*select.SCORERS, Check]}) == len(select.SCORERS) + 1


class Length(Scorer):
    name = "length"

    async def score(self, pool):
        return [Score(len(entry.candidate.text)) for entry in pool]


class Excess(Scorer):
    """How much longer a candidate is than the shortest."""

    name, needs, reads = "excess", Needs.WHOLE_POOL, frozenset({"length"})

    async def score(self, pool):
        lengths = [entry.scores["length"].value for entry in pool]
        return [Score(length - min(lengths)) for length in lengths]


@pytest.fixture
def with_toys(scripted, monkeypatch):
    monkeypatch.setattr(select, "SCORERS", [*select.SCORERS, Excess, Length])
    return scripted


def test_a_new_scorer_needs_only_its_line_in_the_list(with_toys):
    response = with_toys.ask(WORDS, n=30, checks="scores.length > 1", expression="scores.excess")
    scores = {c.text: c.scores.score if c.valid else None for c in response.candidates}
    assert scores == {"a": None, "bb": 0, "cccc": 2}
    filled = with_toys.ask(WORDS, n=30, fill=True, checks="scores.length == 4")
    assert filled.best.text == "cccc"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"checks": "scores.excess > 0"}, "so a check cannot read it"),
        ({"expression": "scores.excess", "fill": True}, "cannot go with selection.fill"),
        ({"checks": "scores.lenght > 0"}, "no field 'lenght'; it has .*length"),
    ],
)
def test_what_a_new_scorer_cannot_do_is_refused_by_its_declarations(with_toys, options, reason):
    with pytest.raises(CallError, match=reason):
        with_toys.ask(WORDS, n=4, **options)


@pytest.mark.parametrize(
    ("reads", "reason"), [("agreement", "needs the whole pool"), ("judges", "needs judges")]
)
def test_a_method_is_refused_if_a_score_that_it_reads_is(scripted, monkeypatch, reads, reason):
    monkeypatch.setattr(agreement.Consensus, "reads", {reads})
    with pytest.raises(CallError, match=f"CONSENSUS {reason}"):
        scripted.ask(WORDS, n=4, method="consensus", fill=True)


def test_an_expression_under_fill_cannot_reach_agreement_by_a_computed_name(scripted):
    options = {"n": 4, "expression": "scores['agree' + 'ment']"}
    assert scripted.ask(WORDS, **options).best.scores.score > 0
    assert not scripted.ask(WORDS, fill=True, top=2, **options).ranking


def test_scores_of_the_pool_are_taken_again_once_a_late_scorer_has_rejected_some(scripted):
    expression = "text == 'a' ? double('x') : scores.agreement + scores.consensus"
    *events, result = scripted.stream(WORDS, n=30, expression=expression)
    shares = {c.text: c.scores.agreement for c in result.candidates if c.valid}
    assert shares.keys() == {"bb", "cccc"} and sum(shares.values()) == pytest.approx(1)
    assert {e.text for e in events if isinstance(e, Candidate) and not e.valid} == {"a"}


@pytest.mark.parametrize(
    ("method", "ending"), [("judges", "by JUDGES"), ("ranker", "RANKER: `shortlist fit` makes one")]
)
def test_a_method_without_its_option_is_refused_with_any_advice(scripted, method, ending):
    with pytest.raises(CallError, match=f"{ending}$"):
        scripted.ask(WORDS, method=method)


def test_an_option_implies_its_method(scripted):
    voted = scripted.ask(saying({'{"a": 1}': 1}), schema={"type": "object"}, answer_path="/a")
    assert voted.method == pb.SELECTION_METHOD_VOTE
    assert scripted.ask(WORDS, target_surprise=0).method == pb.SELECTION_METHOD_TARGET_SURPRISE
