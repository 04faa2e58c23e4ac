"""`shortlist.local`."""

import json
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import psutil
import pytest

import shortlist
from harness.servers import ROOT, eventually
from shortlist.model import loading
from shortlist.server.settings import CapacitySettings, ModelSettings
from shortlist_client import CallError
from tests.support.tools import run


def is_mapped(path):
    return any(each.path == str(path) for each in psutil.Process().memory_maps())


@pytest.fixture
def model(tiny_model, tmp_path):
    """One that no other test has loaded."""
    (path := tmp_path / "own.gguf").write_bytes(tiny_model.read_bytes())
    return path


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, pytest.param(10, marks=pytest.mark.slow)])
def test_several_in_a_row_leave_the_host_as_one_does(tiny_model, count):
    done = run(sys.executable, ROOT / "tests/support/host.py", tiny_model, count)
    rounds = json.loads(done.stdout)
    assert not done.stderr and all(each["is_alone"] for each in rounds)
    assert len({each["text"] for each in rounds}) == 1
    nothing = {"threads": ["MainThread"], "children": 0, "maps_the_model": False}
    for each in rounds:
        assert each["inside"]["children"] > 1 and each["inside"]["maps_the_model"]
        assert nothing.items() < each["after"].items()
    assert rounds[-1]["after"]["descriptors"] == rounds[0]["after"]["descriptors"]


def test_a_program_that_never_leaves_the_block_still_ends(tiny_model):
    program = f"""
import contextlib, shortlist
client = (stack := contextlib.ExitStack()).enter_context(shortlist.local({str(tiny_model)!r}))
next(stream := client.stream("Go", regex="[ab]{{4000}}", max_tokens=4000, n=8))
"""
    assert not run(sys.executable, "-c", program, timeout=60).stderr


def test_it_answers_as_a_server_does(model_path, client):
    options = {"n": 2, "seed": 3, "max_tokens": 8}
    with shortlist.local(model=model_path) as own:
        here, there = (each.generate("Name a boat.", **options).response for each in (own, client))
    assert (here.fingerprint, here.candidates) == (there.fingerprint, there.candidates)


def test_leaving_ends_the_calls_that_are_running_and_another_may_be_open(model):
    with ThreadPoolExecutor(1) as pool, shortlist.local(model, context=64) as outer:
        with pytest.raises(ZeroDivisionError), shortlist.local(model) as inner:
            next(stream := inner.stream("Go", regex="[ab]{4000}", max_tokens=4000, n=8))
            rest = pool.submit(stream.answer)
            raise ZeroDivisionError
        assert isinstance(rest.exception(30), CallError)
        assert outer.generate("Go", regex="a").text == "a"
        assert outer.server_info().limits.context_tokens == 64
    assert not is_mapped(model)


def test_a_model_whose_loading_is_interrupted_is_freed_when_that_ends(model, monkeypatch):
    load, may_end = loading.load, threading.Event()

    def interrupted(*arguments):
        loaded = load(*arguments)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        may_end.wait(30)
        return loaded

    monkeypatch.setattr(loading, "load", interrupted)
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt), shortlist.local(model):
        pass
    assert is_mapped(model)
    may_end.set()
    eventually(lambda: set(threading.enumerate()) <= before and not is_mapped(model))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"model": "missing.gguf"}, "missing.gguf"),
        ({"threads": 0}, "threads is 0; it should be greater than or equal to 1"),
        ({"replay": "quick"}, "'exact' or 'fast'"),
        ({"n_ctx": 5}, "unknown arguments: n_ctx; there are model, context"),
        ({"sequences": 2}, "needs --sequences"),  # Only once the model is loaded.
    ],
)
def test_a_bad_argument_is_named_and_nothing_stays(model, arguments, cause):
    with (
        pytest.raises(shortlist.SetupError, match=cause),
        shortlist.local(**{"model": model} | arguments),
    ):
        pass
    assert not is_mapped(model)


def test_it_takes_every_setting_of_the_model_and_of_its_capacity():
    names = {field.name for group in (ModelSettings, CapacitySettings) for field in fields(group)}
    assert {"model", *shortlist._Settings.__annotations__} == names
