from types import SimpleNamespace

from shortlist.engine import batching
from shortlist.engine import job as jobs
from tests.support.bench import Bench


def slow_jobs(monkeypatch, bench, names, *, known=True):
    """Each of their steps takes a second, and any step a tenth."""
    slow, spent = [bench.add(name, max_tokens=60) for name in names], []
    monkeypatch.setattr(
        jobs.Job, "is_slow", property(lambda job: job in (slow if known else spent))
    )
    clock = SimpleNamespace(perf_counter=lambda: len(spent) + bench.model.steps / 10)
    for job in slow:
        job.grow = lambda *args, job=job, grow=job.grow: spent.append(job) or grow(*args)
    monkeypatch.setattr(batching, "time", clock)
    return spent


def test_after_a_first_slow_step_its_tenants_untried_masks_rest_once(monkeypatch):
    bench = Bench(paced=True)
    slow_jobs(monkeypatch, bench, "a", known=False)
    bench.add("untried", max_tokens=10, has_untried_masks=True)
    bench.add("another's", max_tokens=15, has_untried_masks=True, cache_key="2")
    bench.add("tried", max_tokens=60)
    bench.run()
    assert list(bench.finished) == ["another's", "untried", "tried", "a"]


def test_jobs_with_slow_masks_get_a_quarter_of_the_time_and_still_finish(monkeypatch):
    bench = Bench(paced=True)
    spent = slow_jobs(monkeypatch, bench, "abc")
    bench.add("quick", max_tokens=300)
    bench.run(300)
    assert list(bench.finished) == ["quick"] and 9 <= len(spent) <= 11
    bench.run()
    assert len(bench.finished) == 4 and len(spent) == 3 * 60
