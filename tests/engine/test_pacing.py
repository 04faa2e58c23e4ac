from types import SimpleNamespace

from shortlist.engine import job as jobs
from shortlist.engine import pacing
from tests.support.bench import Bench


def slow_jobs(monkeypatch, bench, names):
    """Each of their steps takes a second, and any step a tenth."""
    slow, spent = [bench.add(name, max_tokens=60) for name in names], []
    monkeypatch.setattr(jobs.Job, "is_slow", property(lambda job: job in slow))
    clock = SimpleNamespace(perf_counter=lambda: len(spent) + bench.model.steps / 10)
    for job in slow:
        job.grow = lambda *arguments, grow=job.grow: spent.append(1) or grow(*arguments)
    monkeypatch.setattr(pacing, "time", clock)
    monkeypatch.setattr("shortlist.engine.scheduler.time", clock)
    return spent


def test_after_a_slow_step_jobs_with_untried_masks_rest_too(monkeypatch):
    bench = Bench()
    slow_jobs(monkeypatch, bench, "a")
    bench.add("untried", max_tokens=3, has_untried_masks=True)
    bench.add("tried", max_tokens=20)
    bench.run()
    assert list(bench.finished) == ["tried", "untried", "a"]


def test_jobs_with_slow_masks_get_a_quarter_of_the_time_and_still_finish(monkeypatch):
    bench = Bench()
    spent = slow_jobs(monkeypatch, bench, "abc")
    bench.add("quick", max_tokens=300)
    bench.run(300)
    assert list(bench.finished) == ["quick"] and 9 <= len(spent) <= 11
    bench.run()
    assert len(bench.finished) == 4 and len(spent) == 3 * 60
