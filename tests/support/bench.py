"""A scheduler on a scripted model, stepped by hand."""

from shortlist.engine.job import Submit
from shortlist.engine.scheduler import Scheduler
from shortlist.engine.task import Done
from tests.support.scripted import VOCABULARY, ScriptedModel, endless
from tests.support.traffic import Call


class Bench:
    def __init__(self, express_cells=0, max_running=4, max_batch_tokens=32, paced=False, **shape):
        self.model = ScriptedModel(endless, **shape)
        self.model.max_batch_tokens = max_batch_tokens
        self.scheduler = Scheduler(
            self.model,
            max_running=max_running,
            cache_bytes=1 << 16,
            express_cells=express_cells,
            draft=False,
        )
        if not paced:  # A pause of this process would make a job sit out hundreds of quick steps.
            self.scheduler._pacer.sitting_out = lambda ready: []
        self.finished = {}
        self.seconds = {}
        """When each ended, by the model's own costs."""

    @property
    def now(self):
        cost = self.model.step_cost
        return self.model.steps * cost.seconds_per_pass + self.model.rows * cost.seconds_per_token

    def add(self, name, prompt="go", max_tokens=10, n=1, **more):
        def listen(reports):
            if isinstance(reports[-1], Done | Exception):
                self.finished[name], self.seconds[name] = reports[-1], self.now

        job = Call(VOCABULARY.tokenize(prompt), max_tokens, range(n), **more).job(
            listen, VOCABULARY
        )
        self.scheduler.receive(Submit(job))
        return job

    def run(self, steps=10_000):
        for _ in range(steps):
            if not self.scheduler.step():
                break
