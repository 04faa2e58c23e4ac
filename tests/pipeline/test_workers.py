"""Slow work waits only behind slow work, a limit ends a whole call, and a lost worker none."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import psutil
import pytest

from harness.misbehaving import SLOW_CHECK, slow_constraint
from harness.servers import eventually
from shortlist.sandbox import hosted
from shortlist_client import CallError
from tests.support.scripted import endless, scripted_server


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


def test_a_call_whose_mask_loses_its_host_can_be_sent_again(own):
    scripted, processes = own
    options = {"kbnf": "start ::= #'[ab]{20}';"}
    scripted.model.hold()
    next(stream := scripted.stream(endless, **options))
    kill(processes()[1:])
    scripted.model.release()
    with pytest.raises(CallError) as failure:
        stream.answer()
    assert failure.value.code is grpc.StatusCode.UNAVAILABLE
    assert scripted.ask(endless, **options).best.valid


def test_a_host_that_has_grown_is_not_kept(own, monkeypatch):
    scripted, processes = own
    old = set(processes())
    scripted.client.check_constraint(regex="[ab]{3}")
    (host,) = set(processes()) - old
    scripted.ask(endless, regex="[ab]{3}")
    assert is_alive(host)
    scripted.model.hold()
    next(stream := scripted.stream(endless, regex="[ab]{3}"))
    monkeypatch.setattr(hosted, "_MOST_GROWTH_BYTES", -1)
    scripted.model.release()
    assert stream.answer().text
    eventually(lambda: not is_alive(host), 10)
