import pytest

from shortlist.model.context import StepTimer


def test_it_finds_the_cost_of_a_pass_and_of_a_row_despite_stalls():
    timer = StepTimer()
    for step in range(60):
        rows = (1, 4, 16, 200)[step % 4]
        timer.note(rows, 5.0 if step % 7 == 0 else max(0.03, 0.02 + 0.004 * rows))
    assert (timer.cost.seconds_per_pass, timer.cost.seconds_per_token) == pytest.approx(
        (0.02, 0.004)
    )


@pytest.mark.parametrize(("seconds", "tokens_per_pass"), [(0.001, 32), (9.0, 1)])
def test_times_that_make_no_sense_still_give_a_usable_cost(seconds, tokens_per_pass):
    timer = StepTimer()
    timer.note(4, 0.02)
    timer.note(16, seconds)
    assert timer.cost.tokens_per_pass == pytest.approx(tokens_per_pass)
