"""A mask worker's remembered steps save round trips, and change no mask."""

import asyncio
import random
from contextlib import closing

import pytest

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.kinds import Regex
from shortlist.sandbox import masks
from shortlist.sandbox.masks import MaskWorker, RemoteMatcher
from shortlist.sandbox.sandbox import Sandbox
from shortlist.types.constraint import allows
from tests.support.scripted import VOCABULARY

PATTERN = Regex("(a-first-|bc|b;[ab]{2}=)+[.]")


@pytest.fixture
def worker(monkeypatch):
    monkeypatch.setattr(masks, "_QUICK_STEP_SECONDS", 60)
    with closing(Sandbox(VOCABULARY)) as sandbox:
        yield asyncio.run(sandbox.compile(PATTERN, None, "")).worker


def walk(worker, seed):
    """Grows a random tree of matchers, each beside one that has no worker."""
    chance = random.Random(seed)
    leaves = [(RemoteMatcher(worker), PATTERN.compile(Libraries(VOCABULARY), None).start)]
    for _ in range(60):
        remote, local = pair = [each.copy() for each in chance.choice(leaves[-4:])]
        mask = local.allowed()
        assert remote.allowed() == mask
        tokens = [chance.choice([byte for byte in b"abc;=-first" if allows(mask, byte)])]
        for each in pair:
            each.advance(tokens[0])
        if chance.random() < 0.7:
            tokens = local.forced()
            assert remote.forced() == tokens
            for each in pair:
                for token in tokens:
                    each.advance(token)
        leaves.append(pair)
        assert remote.allowed() == local.allowed() and not remote.is_complete()


@pytest.mark.parametrize("remembered", [3, 128])
def test_masks_are_the_same_whatever_is_remembered_or_lost(worker, monkeypatch, remembered):
    monkeypatch.setattr(masks, "_REMEMBERED_STEPS", remembered)
    for seed in (0, 1, 0, 2, 1):
        walk(worker, seed)
        if seed == 1:
            worker._worker.close()
    assert len(worker._results) == remembered


def tokens_per_trip(worker, monkeypatch, text):
    trips, ask, matcher = [], MaskWorker._ask, RemoteMatcher(worker)
    with monkeypatch.context() as patch:
        patch.setattr(MaskWorker, "_ask", lambda *args: trips.append(args[1]) or ask(*args))
        for byte in text:
            matcher.advance(byte)
            matcher.allowed()
    return [len(step.tokens) for step in trips]


def test_a_repeated_answer_asks_the_process_only_to_keep_it_near(worker, monkeypatch):
    assert tokens_per_trip(worker, monkeypatch, b"bc" * 50) == [1] * 100
    assert tokens_per_trip(worker, monkeypatch, b"bc" * 50 + b"a") == [65, 36]
    assert worker.size > worker._worker.size


def test_slow_steps_are_not_remembered_and_so_never_add_up(worker, monkeypatch):
    monkeypatch.setattr(masks, "_QUICK_STEP_SECONDS", 0)
    for _ in range(2):
        assert tokens_per_trip(worker, monkeypatch, b"bcbc") == [1] * 4
