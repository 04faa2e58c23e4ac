import pytest

from shortlist.engine.branch import Stage
from tests.support.calls import matcher_for, thinking
from tests.support.scripted import VOCABULARY, logits_for
from tests.support.traffic import Call

AN_A = logits_for({"a": 1})


def new_branch(**options):
    (branch,) = Call([1], 9, [0], **options).job(print, VOCABULARY).branches
    return branch


def test_a_branch_goes_through_each_phase_in_turn():
    branch = new_branch(thinking=thinking(2), matcher=matcher_for("[ab]--"))
    phases = [branch.stage.name]
    while branch.stage is not Stage.DONE:
        branch.observe(AN_A)
        phases.append(branch.stage.name)
    assert phases == ["PREFILL", "REASONING", "ANSWER", "CLOSING", "CLOSING", "DONE"]


def test_nothing_follows_the_end():
    branch = new_branch()
    branch.drop()
    with pytest.raises(RuntimeError, match="from DONE to DONE"):
        branch.drop()
    with pytest.raises(RuntimeError, match="DONE takes no logits"):
        branch.observe(AN_A)
