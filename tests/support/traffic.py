"""Drives a scheduler by hand, so that a seed decides every arrival and cancellation."""

import random
from dataclasses import replace

from shortlist.engine.job import Job
from shortlist.engine.scheduler import Scheduler
from shortlist.engine.task import Done, Draft


def run_traffic(model, vocabulary, tasks, seed=None, *, cache_bytes=0, max_running=4):
    """Each uncancelled task's drafts, by index. With no seed, all start at once."""
    chance = random.Random(seed)
    scheduler = Scheduler(model, max_running=max_running, cache_bytes=cache_bytes)
    reports = [[] for _ in tasks]
    jobs = [
        Job(replace(task, matcher=task.matcher and task.matcher.copy()), log.extend, vocabulary)
        for task, log in zip(tasks, reports, strict=True)
    ]
    arrivals = jobs.copy()
    while scheduler.step() or arrivals:
        while arrivals and (seed is None or chance.random() < 0.3):
            scheduler.waiting.append(arrivals.pop(0))
        if seed is not None and scheduler.running and chance.random() < 0.03:
            chance.choice(scheduler.running).cancelled = True
    assert not scheduler.running and not scheduler.waiting
    assert scheduler.seating.sequences_in_use == 0
    results = {}
    for place, (job, log) in enumerate(zip(jobs, reports, strict=True)):
        if not job.cancelled:
            assert isinstance(log[-1], Done), log[-1]
            drafts = (report for report in log if isinstance(report, Draft))
            results[place] = {i: replace(d, indexes=()) for d in drafts for i in d.indexes}
    return results


def run_alone(model, vocabulary, task):
    """Each candidate as a request of its own, on an idle model with no cache."""
    singles = (replace(task, seeds=[seed]) for seed in task.seeds)
    return dict(enumerate(run_traffic(model, vocabulary, [one])[0][0] for one in singles))
