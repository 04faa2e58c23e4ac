"""The engine's own CPU time per token, in a short answer and in a long one."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from benchmarks.report import print_machine, print_table
from harness.vocabularies import longest_match_vocabulary
from shortlist.engine.job import Job, Submit
from shortlist.engine.sampler import SamplerSettings
from shortlist.engine.scheduler import Scheduler
from shortlist.engine.task import Done, Given, Prompt, Report, Sample, ScoreTexts, Task
from shortlist.model.protocol import Logits, Span, State, StepCost

_LENGTHS = (1_200, 12_000)
_REPEATS = 3
_PROMPT = Prompt(range(300, 400))
_PIECES = [*(bytes([byte]) for byte in range(256)), *(b" w%d" % n for n in range(3839)), b""]
_VOCABULARY = longest_match_vocabulary(_PIECES, (len(_PIECES) - 1,))


class _InstantModel:
    """Gives the same logits at every position, in constant time, and never ends an answer."""

    cells, sequences, max_batch_tokens = 65_536, 8, 256
    can_trim = can_roll_back = True
    step_cost = StepCost(0.03, 0.002)

    def __init__(self) -> None:
        self._logits = (-1.3 * np.log(np.arange(len(_PIECES), 0, -1))).astype(np.float32)
        self._logits[-1] = -100

    def decode(self, spans: Sequence[Span]) -> Sequence[Logits]:
        return [self._logits for span in spans for _ in range(span.outputs)]

    def fork(self, source: int, target: int, length: int) -> None: ...

    def truncate(self, sequence: int, length: int) -> None: ...

    def free(self, sequence: int) -> None: ...

    def state_bytes(self, sequence: int) -> int:
        return 0

    def save(self, sequence: int) -> State:
        return State(np.empty(0, np.uint8), _PROMPT.length)

    def restore(self, sequence: int, state: State, length: int) -> None: ...


def _tasks(length: int) -> dict[str, Task]:
    plain = Task(
        _PROMPT, [Sample(length)], _PROMPT.length + length, [1], SamplerSettings(1), stream=True
    )
    penalties = SamplerSettings(
        1, repeat_penalty=1.1, presence_penalty=0.2, frequency_penalty=0.001
    )
    text = Given(list(islice(cycle(_PROMPT.tokens), length)), endings=())
    return {
        "Sampling": plain,
        "With penalties": replace(plain, sampling=penalties),
        "With no `max_tokens`": replace(plain, phases=[Sample(None)]),
        "n=4": replace(plain, seeds=range(4)),
        "Scoring a text": replace(plain, phases=[ScoreTexts([text])], seeds=()),
    }


def _microseconds_per_token(task: Task, length: int) -> float:
    scheduler = Scheduler(_InstantModel(), max_running=1, cache_bytes=1)
    reports: list[Report] = []
    started = time.thread_time()
    scheduler.receive(Submit(Job(task, reports.extend, _VOCABULARY)))
    while scheduler.step():
        del reports[:-1]
    seconds, done = time.thread_time() - started, reports[-1]
    if not (isinstance(done, Done) and done.usage.completion_tokens == task.n * length):
        raise RuntimeError(f"the answers did not reach {length} tokens: {done}")
    return 1e6 * seconds / (task.n * length)


def _row(name: str) -> list[str]:
    short, long = (
        min(_microseconds_per_token(_tasks(length)[name], length) for _ in range(_REPEATS))
        for length in _LENGTHS
    )
    return [name, f"{short:.0f}", f"{long:.0f}", f"{long / short:.2f}"]


def main() -> None:
    print_machine()
    headings = ["µs per token", *(f"{length:,} tokens" for length in _LENGTHS), "Ratio"]
    print_table(headings, map(_row, _tasks(1)))


if __name__ == "__main__":
    main()
