"""The cache of compiled constraints."""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import psutil

from harness.servers import eventually
from shortlist.constraints.kinds import JsonSchema, Regex
from shortlist.runtime.caches import CompiledConstraints
from shortlist.sandbox.masks import Compiled, RemoteMatcher
from shortlist.sandbox.sandbox import Sandbox
from shortlist.types.constraint import Outline
from tests.support.scripted import VOCABULARY, endless, scripted_server

QUOTING = JsonSchema('{"type": "string", "x-verbatim": true}')


class Cache:
    """A constraint takes ten bytes, and its source one for each character."""

    def __init__(self, budget):
        self.compiles, self.cancelled, self.delay = Counter(), 0, 0
        self.constraints = CompiledConstraints(self.compile, budget)

    async def compile(self, constraint, source, tenant):
        self.compiles[constraint.text] += 1
        try:
            await asyncio.sleep(self.delay)
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        return Compiled(
            SimpleNamespace(is_spent=False, size=10 + len(source)), (), Outline(), False
        )

    def get(self, constraint, source="", tenant=""):
        return asyncio.run(self.constraints.get(tenant, constraint, source))


def test_eight_calls_at_once_compile_a_new_constraint_once(monkeypatch):
    compiles, compile = [], Sandbox.compile

    async def counted(sandbox, constraint, *more):
        compiles.append(constraint)
        await asyncio.sleep(0.2)
        return await compile(sandbox, constraint, *more)

    monkeypatch.setattr(Sandbox, "compile", counted)
    with scripted_server() as scripted, ThreadPoolExecutor(8) as pool:
        texts = pool.map(lambda _: scripted.ask(endless, regex="once").best.text, range(8))
        assert list(texts) == ["once"] * 8 and len(compiles) == 1


def test_a_compile_is_given_up_only_when_its_last_call_has_gone():
    async def leave_in_turn():
        calls = [asyncio.create_task(cache.constraints.get("", Regex("a"), "")) for _ in range(2)]
        for call in calls:
            await asyncio.sleep(0.01)
            assert cache.cancelled == 0
            call.cancel()
        await asyncio.sleep(0.01)
        assert cache.cancelled == 1

    cache = Cache(100)
    cache.delay = 60
    asyncio.run(leave_in_turn())


def test_the_budget_is_in_bytes_and_the_least_recently_used_leaves():
    cache = Cache(30)
    for pattern in "abcad" + "acd" + "b":
        cache.get(Regex(pattern))
    assert cache.compiles == {"a": 1, "b": 2, "c": 1, "d": 1}


def test_a_worker_is_charged_for_what_it_has_grown_by():
    cache = Cache(30)
    cache.get(Regex("a")).worker.size += 10
    cache.constraints.note_use("", Regex("a"))
    for pattern in "bca":
        cache.get(Regex(pattern))
    assert cache.compiles["a"] == 2


def test_in_a_full_cache_a_worker_that_grows_pushes_out_the_least_recently_used():
    cache = Cache(30)
    for pattern in "abc":
        latest = cache.get(Regex(pattern))
    latest.worker.size += 1
    cache.constraints.note_use("", Regex("c"))
    for pattern in "cba":
        cache.get(Regex(pattern))
    assert cache.compiles == {"a": 2, "b": 1, "c": 1}


def test_workers_that_have_been_used_hold_no_more_memory_than_the_budget():
    """Masks write to pages that a worker shared with its parent, which resident size hides."""

    async def use_many():
        for number in range(16):
            constraint = JsonSchema(f'{{"type": "string", "maxLength": {40 + number}}}')
            matcher = RemoteMatcher((await constraints.get("", constraint, None)).worker)
            for byte in b'"some words':
                matcher.advance(byte)
                matcher.allowed()
            constraints.note_use("", constraint)

    def held():
        (forks,) = set(psutil.Process().children()) - others
        with suppress(psutil.NoSuchProcess):  # One that was evicted has just ended.
            return sum(each.memory_full_info().uss for each in forks.children())
        return 0

    others, budget = set(psutil.Process().children()), 40 << 20
    with closing(Sandbox(VOCABULARY)) as sandbox:
        constraints = CompiledConstraints(sandbox.compile, budget)
        asyncio.run(use_many())
        eventually(lambda: budget / 2 < held() <= budget, 5)


def test_one_schema_over_forty_sources_evicts_nothing_else():
    cache, others = Cache(100), [Regex("a"), Regex("b"), JsonSchema(QUOTING.text + " ")]
    for constraint in others:
        cache.get(constraint, "its own")
    for length in range(1, 81, 2):
        cache.get(QUOTING, "s" * length)
    for constraint in others:
        cache.get(constraint, "its own")
    assert [cache.compiles[constraint.text] for constraint in others] == [1, 1, 1]


def test_recent_sources_are_kept_and_tenants_share_nothing():
    cache = Cache(100)
    for source in "abab":
        cache.get(QUOTING, source)
    assert cache.compiles.total() == 2
    cache.get(QUOTING, "a", tenant="other")
    assert cache.compiles.total() == 3


def test_a_constraint_is_charged_for_what_it_takes_once_compiled():
    sandbox = Sandbox(VOCABULARY)
    try:
        sources = ("one word", " ".join(map(str, range(10_000))))
        small, large = (
            asyncio.run(sandbox.compile(QUOTING, source, "")).worker.size for source in sources
        )
    finally:
        sandbox.close()
    assert large > small + 20 * len(sources[1])
