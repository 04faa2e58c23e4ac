"""Drives a scheduler by hand, so that a seed decides every arrival, verdict and cancellation."""

import random
from dataclasses import dataclass, field, fields, replace

from shortlist.engine.job import Cancel, Job, Submit, Verified
from shortlist.engine.scheduler import Scheduler
from shortlist.engine.task import (
    AnswerFormat,
    Done,
    FinishedBranch,
    Given,
    Prompt,
    Sample,
    ScoreEndings,
    ScoreOptions,
    ScoreTexts,
    Task,
)
from shortlist.request import Request, Selection
from shortlist.scoring.select import Selector
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate, Delta, Finish, Usage
from tests.support.scripted import END

UNPRUNED = Selection("logprob")


class Call:
    """A task that can be run again and again: each run gets a new rule and matcher.

    The options are the fields of Task, Prompt and AnswerFormat, and `thinking`. To score instead of
    sampling, give `options`, `texts` or `continuations`.
    """

    def __init__(self, prompt, max_tokens, seeds, selection=UNPRUNED, **options):
        self.arguments = {"prompt": prompt, "max_tokens": max_tokens, "seeds": seeds, **options}
        self.selection = selection

    def but(self, selection=UNPRUNED, **changes):
        return Call(selection=selection, **self.arguments | changes)

    @property
    def task(self):
        rest = {"max_length": 1 << 20, "stream": True} | self.arguments

        def take(*names):
            return {name: rest.pop(name) for name in names if name in rest}

        if matcher := rest.get("matcher"):
            rest["matcher"] = matcher.copy()
        if self.selection.prune or self.selection.fill:
            rest.setdefault("rule", Selector(Request("", selection=self.selection)).stopping_rule())
        prompt = Prompt(rest.pop("prompt"), **take("healing", "prefixes"))
        format = AnswerFormat(**take(*(each.name for each in fields(AnswerFormat))))
        answer = Sample(max_tokens := rest.pop("max_tokens"), format)
        if options := rest.pop("options", None):
            answer = ScoreOptions([Given(each, (END,)) for each in options], max_tokens, format)
        if texts := rest.pop("texts", None):
            answer = ScoreTexts(texts, format)
        if continuations := rest.pop("continuations", None):
            answer = ScoreEndings(continuations)
        think = rest.pop("thinking", None)
        return Task(prompt, [think, answer] if think else [answer], **rest)

    def job(self, listener, vocabulary):
        return Job(self.task, listener, vocabulary)


@dataclass
class Outcome:
    """Equal for two runs that a caller could not tell apart, but for their usage."""

    branches: dict = field(default_factory=dict)
    deltas: dict = field(default_factory=dict)
    usage: Usage | None = field(default=None, compare=False)

    @property
    def was_pruned(self):
        return any(branch.finish is Finish.PRUNED for branch in self.branches.values())


def run_traffic(model, vocabulary, calls, seed=None, *, cancelling=0.03, watch=None, **settings):
    """Each uncancelled call's Outcome. With no seed, all start at once and no verdict is late.

    `watch` is called with the scheduler after each step.
    """
    chance = random.Random(seed)
    scheduler = Scheduler(model, **{"max_running": 4, "cache_bytes": 0} | settings)
    outcomes, verdicts = {}, []

    def listener(place):
        def listen(reports):
            outcome = outcomes[place]
            for report in reports:
                assert not isinstance(report, Exception), report
                if isinstance(report, Delta):
                    outcome.deltas.setdefault(report.index, []).append(report)
                elif isinstance(report, Done):
                    outcome.usage = report.usage
                else:
                    outcome.branches |= dict.fromkeys(report.indexes, replace(report, indexes=()))
                    verdicts.extend(_verdicts(jobs[place], report))

        outcomes[place] = Outcome()
        return listen

    jobs = [call.job(listener(place), vocabulary) for place, call in enumerate(calls)]
    arrivals = jobs.copy()
    while scheduler.step() or arrivals or verdicts:
        if watch:
            watch(scheduler)
        while arrivals and (seed is None or chance.random() < 0.3):
            scheduler.receive(Submit(arrivals.pop(0)))
        while verdicts and (seed is None or chance.random() < 0.7):
            scheduler.receive(verdicts.pop(chance.randrange(len(verdicts))))
        if seed is not None and scheduler.running and chance.random() < cancelling:
            scheduler.receive(Cancel(job := chance.choice(list(scheduler.running))))
            del outcomes[jobs.index(job)]
    assert not scheduler.running and not scheduler.waiting
    assert scheduler.kv.sequences_in_use == 0 and all(o.usage for o in outcomes.values())
    return outcomes


def _verdicts(job, branch: FinishedBranch):
    answer = Answer.of_text(branch.text) if branch.finish in (Finish.STOP, Finish.LENGTH) else None
    for index in branch.indexes:
        candidate = Candidate(index, branch.text, "", None, branch.finish, "", 0, branch.scores, ())
        yield Verified(job, candidate, answer)


def run_idle(model, vocabulary, call, **settings):
    """On an idle model with no cache, and by default with no guesses."""
    return run_traffic(model, vocabulary, [call], **{"draft": False, "max_running": 1} | settings)[
        0
    ]


def run_alone(model, vocabulary, call):
    """Each candidate as a call of its own."""
    singles = (call.but(seeds=[seed]) for seed in call.task.seeds)
    return dict(enumerate(run_idle(model, vocabulary, one).branches[0] for one in singles))
