"""Models take turns on one thread, by the time that each has had."""

import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from harness.servers import eventually
from shortlist.engine import turns as module
from shortlist.engine.batching import Budget, Demand, plan_batch
from shortlist.engine.turns import Turns
from shortlist.errors import Unavailable


class Stepper:
    """A message is a number of steps to take. The clock moves only during steps."""

    def __init__(self, world, name, seconds):
        self.world, self.name, self.seconds = world, name, seconds
        self.left, self.short_steps, self.error, self.then = 0, 0, None, {}
        self.seat = world.turns.seat(self)

    def ask(self, steps):
        self.world.turns.send(self.seat, steps, is_new_work=True)

    def receive(self, steps):
        self.left += steps

    def step(self, *, keeps_short):
        if not self.left:
            return False
        self.left, self.short_steps = self.left - 1, self.short_steps + keeps_short
        self.world.now += self.seconds
        self.world.log += self.name
        self.world.threads.add(threading.get_ident())
        self.then.pop(self.left, lambda: None)()
        return True

    def end_all(self, error):
        self.error = error


@pytest.fixture
def world(monkeypatch):
    world = SimpleNamespace(now=0.0, log="", threads=set(), died=threading.Event())
    monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: world.now))
    with closing(Turns(world.died.set)) as world.turns:
        yield world


def test_a_quick_call_runs_at_once_and_whole_beside_a_long_one(world):
    large, small = Stepper(world, "L", 0.5), Stepper(world, "s", 0.01)
    large.then[97] = lambda: small.ask(20)
    large.ask(100)
    eventually(lambda: len(world.log) == 120)
    assert world.log == "L" * 3 + "s" * 20 + "L" * 97 and len(world.threads) == 1


def test_two_long_calls_share_the_time_however_long_one_was_idle(world):
    large, small = Stepper(world, "L", 0.5), Stepper(world, "s", 0.125)
    large.then[100] = lambda: small.ask(400)
    large.ask(300)
    eventually(lambda: len(world.log) == 700)
    both = world.log[200:300]
    assert 18 <= both.count("L") <= 21


def test_steps_are_short_only_while_another_model_has_work(world):
    large, small = Stepper(world, "L", 0.125), Stepper(world, "s", 0.125)
    small.ask(3)
    eventually(lambda: len(world.log) == 3)
    large.ask(5)
    eventually(lambda: len(world.log) == 8)
    assert large.short_steps == small.short_steps == 0
    large.then[49] = lambda: small.ask(1)
    large.ask(50)
    eventually(lambda: len(world.log) == 59)
    assert large.short_steps == 8  # One second.


def test_a_short_step_prefills_one_chunk():
    prefill, budget = [Demand({"a": 1000}, is_prefill=True)], Budget(256, 16)
    assert plan_batch(prefill, budget, 0, keeps_short=True) == {"a": 16}
    assert plan_batch(prefill, budget, 0) == {"a": 128}


def test_a_fault_in_one_model_ends_the_work_of_all(world):
    broken, other = Stepper(world, "b", 1), Stepper(world, "o", 1)
    broken.then[0] = lambda: 1 / 0
    broken.ask(1)
    assert world.died.wait(60) and isinstance(eventually(lambda: other.error), Unavailable)
    with pytest.raises(Unavailable, match="the engine died"):
        other.ask(1)
