"""Slow work waits only behind slow work, a limit ends a whole call, and a lost worker none."""

import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import grpc
import psutil
import pytest

from harness.misbehaving import SLOW_CHECK, SLOW_MASK, slow_constraint
from harness.servers import eventually
from shortlist.sandbox import masks, sandbox
from shortlist_client import CallError
from tests.support.scripted import MARK, endless, logits_for, saying, scripted_server

RISKY = SLOW_MASK["lark"].replace("start:", "start: /[ab]{3}/ (/[ab]{30}/ | slow)\nslow:")


@pytest.fixture(scope="module")
def own():
    """A server, and a function that lists its fork server and then its workers."""
    others = set(psutil.Process().children())

    def processes():
        forks = set(psutil.Process().children()) - others
        return [*forks, *(worker for each in forks for worker in each.children())]

    with scripted_server() as scripted:
        yield scripted, processes


def seconds_of(process):
    with suppress(psutil.NoSuchProcess):
        return sum(process.cpu_times()[:2])
    return 0


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.mark.slow
def test_slow_compiles_and_checks_hold_up_no_call_with_a_new_constraint():
    with ThreadPoolExecutor(10) as pool, scripted_server(max_running=16) as scripted:
        scripted.ask(endless, kbnf="start ::= 'set up';", checks="true")
        slow = [pool.submit(scripted.ask, endless, **slow_constraint(n)) for n in range(6)]
        slow += [pool.submit(scripted.ask, endless, **SLOW_CHECK) for _ in range(4)]
        eventually(lambda: scripted.metric("admitted") == len(slow))
        for number in range(10):
            answer = scripted.ask(endless, regex=f"{number}[ab]", checks=f"text != '{number}'")
            assert answer.best.valid
        assert not all(call.done() for call in slow[6:])
        assert sum(call.done() for call in slow[:6]) < 3


def test_a_check_beyond_its_time_fails_the_call_and_not_one_candidate(scripted):
    with pytest.raises(CallError, match="more than the limit of 1 s") as refusal:
        scripted.ask(endless, **SLOW_CHECK)
    assert refusal.value.field == "checks[0]"
    assert scripted.ask(endless, regex="a").best.text == "a"


@pytest.mark.parametrize("victims", [slice(None), slice(1), slice(1, None)])
def test_idle_processes_that_were_killed_are_replaced(own, victims):
    scripted, processes = own
    options = {"template": "{a}!", "slots": {"a": {"regex": "[ab]{4}"}}, "checks": "true"}
    before = scripted.ask(endless, **options).best
    kill(processes()[victims])
    eventually(lambda: not any(map(is_alive, processes()[1:])))
    assert scripted.ask(endless, **options).best == before


def test_a_worker_that_is_killed_at_its_work_is_tried_again(own):
    scripted, processes = own
    old = set(processes())
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(scripted.ask, endless, **slow_constraint(0))
        kill(
            eventually(lambda: [p for p in processes()[1:] if p not in old and seconds_of(p) > 0.3])
        )
        assert "more than the limit of 1 s" in call.exception().message


def test_workers_that_keep_being_killed_are_not_the_callers_fault(own):
    scripted, processes = own
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(scripted.ask, endless, **slow_constraint(0))
        eventually(lambda: kill(processes()[1:]) or call.done())
    assert call.exception().code is grpc.StatusCode.UNAVAILABLE


def held_after(scripted, steps, script, **options):
    """A stream that has had so many steps of the model, and waits for the next."""
    scripted.model.hold()
    goal = scripted.model.steps + steps
    next(stream := scripted.stream(script, **options))
    if steps:
        scripted.model.turnstile.release(steps)
    eventually(lambda: scripted.model.steps == goal and scripted.model.is_waiting)
    return stream


@pytest.mark.parametrize("victims", [slice(None), slice(1, None)])
@pytest.mark.parametrize(
    "options",
    [
        {"kbnf": "start ::= #'[ab]{4}' '-fixed-' #'[ab]{20}';", "n": 6},
        {"regex": "([ab]{2}-fixed-){9}", "n": 6},
        {"regex": "[ab]{20}", "n": 6, "reasoning": 9},
    ],
)
def test_a_call_whose_mask_loses_its_worker_goes_on_as_before(own, victims, options):
    scripted, processes = own
    before = scripted.ask(endless, **options).candidates
    stream = held_after(scripted, 3, endless, **options)
    kill(processes()[victims])
    scripted.model.release()
    assert stream.answer().response.candidates == before


def test_a_lost_worker_that_was_slow_to_compile_is_left_to_a_retry(own, monkeypatch):
    scripted, processes = own
    monkeypatch.setattr(sandbox, "_QUICK_SECONDS", 0)
    stream = held_after(scripted, 0, endless, regex="[ab]{21}")
    kill(processes()[1:])
    scripted.model.release()
    with pytest.raises(CallError) as failure:
        stream.answer()
    assert failure.value.code is grpc.StatusCode.UNAVAILABLE
    assert scripted.ask(endless, regex="[ab]{21}").best.valid


def test_a_runaway_mask_fails_only_the_call_that_draws_its_way_there(scripted):
    def script(text):
        return logits_for({"a": 1, "x": 1e-6 if b"calm" in text else 1e6})

    calm = held_after(scripted, 0, script, prompt=f"{MARK}calm", raw=True, lark=RISKY)
    next(runaway := scripted.stream(script, lark=RISKY))
    scripted.model.release()
    assert calm.answer().text == "a" * 33
    with pytest.raises(CallError, match=r"more than the limit of 0\.5 s") as refusal:
        runaway.answer()
    assert refusal.value.field == "constraint.lark"


def test_a_runaway_mask_behind_a_wrong_guess_fails_nothing(own):
    scripted, processes = own
    old = set(processes())
    scripted.client.check_constraint(lark=RISKY)
    (worker,) = set(processes()) - old
    assert scripted.ask(saying({"aba" + "b" * 30: 1}), "abaxyz", lark=RISKY).best.valid
    assert not is_alive(worker)


def test_one_candidates_dead_end_is_no_others(scripted):
    lark = 'start: /[ab]{2}/ ("a" /[ab]{9}/ | "b" NOTHING)\nNOTHING: /[ab]*a/ & /[ab]*b/'
    for seed in range(6):
        candidates = scripted.ask(endless, lark=lark, n=8, seed=seed).candidates
        assert all(candidate.valid == (candidate.text[2] == "a") for candidate in candidates)


def test_a_refused_constraint_leaves_no_process(own):
    scripted, processes = own
    old = set(processes())
    gc.disable()
    try:
        with pytest.raises(CallError):
            scripted.client.check_constraint(lark="start: missing")
        eventually(lambda: not set(processes()) - old, 10)
    finally:
        gc.enable()


def test_a_fork_that_fails_ends_no_other_worker(own):
    scripted, processes = own
    scripted.client.check_constraint(regex="kept")
    forks, *_ = before = processes()
    limits = forks.rlimit(psutil.RLIMIT_NOFILE)
    free = [n for n in range(1024) if not Path(f"/proc/{forks.pid}/fd/{n}").is_symlink()]
    forks.rlimit(psutil.RLIMIT_NOFILE, (free[3], limits[1]))  # For the sockets, and no pipes.
    with pytest.raises(CallError) as failure:
        scripted.client.check_constraint(regex="no room")
    forks.rlimit(psutil.RLIMIT_NOFILE, limits)
    assert failure.value.code is grpc.StatusCode.UNAVAILABLE and all(map(is_alive, before))


def test_a_worker_that_has_grown_is_not_kept(own, monkeypatch):
    scripted, processes = own
    old = set(processes())
    scripted.client.check_constraint(regex="[ab]{3}")
    (worker,) = set(processes()) - old
    scripted.ask(endless, regex="[ab]{3}")
    assert is_alive(worker)
    stream = held_after(scripted, 0, endless, regex="[ab]{3}")
    monkeypatch.setattr(masks, "_MOST_GROWTH_BYTES", -1)
    scripted.model.release()
    assert stream.answer().text
    eventually(lambda: not is_alive(worker), 10)


def test_a_verifying_worker_that_has_grown_is_not_kept(monkeypatch):
    others = set(psutil.Process().children())
    with scripted_server() as scripted:
        (forks,) = set(psutil.Process().children()) - others
        scripted.ask(endless, checks="true", max_tokens=1)
        (worker,) = forks.children()
        monkeypatch.setattr(sandbox, "_MOST_KEPT_BYTES", 1 << 20)
        assert scripted.ask(endless, checks="true", max_tokens=1).best.valid
        eventually(lambda: not is_alive(worker), 10)
