from hypothesis import given
from hypothesis import strategies as st

from shortlist.engine.batching import Budget, Demand, plan_batch

ROWS = st.integers(1, 3000)
JOBS = st.lists(ROWS | st.lists(st.integers(1, 40), max_size=30), max_size=20)


@given(JOBS, st.integers(8, 32), st.integers(0, 99))
def test_a_plan_keeps_to_its_budget_and_lets_both_kinds_of_work_get_on(jobs, chunk, turn):
    demands = [
        Demand({(job, 0): wants}, True)
        if isinstance(wants, int)
        else Demand({(job, place): rows for place, rows in enumerate(wants)}, False)
        for job, wants in enumerate(jobs)
    ]
    plan = plan_batch(demands, Budget(256, chunk), turn)
    prompts, decoding = (
        {key: rows for d in demands if d.is_prefill is kind for key, rows in d.tokens.items()}
        for kind in (True, False)
    )
    assert sum(plan.values()) <= 256
    assert all(0 < rows <= (prompts | decoding)[key] for key, rows in plan.items())
    for oldest in list(prompts)[:1]:
        assert plan[oldest] >= min(chunk, prompts[oldest])
    if decoding:
        decoded = sum(plan.get(key, 0) for key in decoding)
        assert decoded > 0 and sum(plan.values()) - decoded <= max(decoded, 4 * chunk)
    if len(decoding) and sum(decoding.values()) <= 16:
        assert decoding.items() <= plan.items()


def test_a_prompt_in_many_parts_counts_as_one_of_their_whole_length():
    parts = Demand({("parts", place): 8 for place in range(4)}, True, unread=5000)
    plan = plan_batch([parts, Demand({"prompt": 300}, True)], Budget(256, 16), 0)
    assert plan == {("parts", 0): 8, ("parts", 1): 8, "prompt": 112}
