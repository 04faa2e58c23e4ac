"""What a long extraction costs the server's other calls, and that they do not change its answer."""

import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness.servers import eventually
from shortlist.constraints.backends import guidance
from shortlist.constraints.kinds import JsonSchema
from shortlist.sandbox.sandbox import Sandbox
from tests.support.calls import ARCHITECTURES
from tests.support.matching import LIBRARIES
from tests.support.reading import QUOTE, choosing, listing, names_in, text_of
from tests.support.scripted import scripted_server
from tests.support.trips import ASKING

DOCUMENT = "\n\n".join(f"so Ann{letter} met Bob{letter} and Cy there." for letter in "abcdefghijkl")
OPTIONS = {"schema": listing(QUOTE), "n": 4, "seed": 1, "temperature": 1, "piece_tokens": 40}
UNSURE = choosing(lambda piece: [(names_in(piece)[at:], 1 / 3) for at in range(3)])


@pytest.fixture(scope="module")
def reader():
    with scripted_server(template=ASKING, max_running=1, max_queued=4) as scripted:
        scripted.model.script = UNSURE
        yield scripted


def outcome(scripted, document=DOCUMENT, **options):
    response = scripted.client.extract(document, **OPTIONS | options).response
    return response.best, [*response.pieces]


def ask(scripted, prompt="Hi", **options):
    return scripted.client.generate(prompt, **{"max_tokens": 2, "seed": 1} | options).response


def step_until(scripted, condition):
    """Lets a held model take one step at a time."""
    while not condition():
        if scripted.model.is_waiting:
            scripted.model.turnstile.release()
        time.sleep(0.001)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_a_seed_replays_on_a_cramped_and_busy_server(reader, shape):
    alone = outcome(reader, seed=None)
    assert outcome(reader, seed=alone[0].seed + 1)[0].fields != alone[0].fields
    busy_server = scripted_server(template=ASKING, cells=1024, sequences=16, **shape)
    with busy_server as busy, ThreadPoolExecutor(6) as pool:
        busy.model.script = UNSURE
        noise = [pool.submit(ask, busy, f"{n} " * 200, n=3) for n in range(3)]
        again = [pool.submit(outcome, busy, seed=alone[0].seed) for _ in range(3)]
        assert [each.result() for each in again] == [alone] * 3
        assert all(each.result() for each in noise)


@pytest.mark.slow
def test_it_holds_one_place_and_a_later_call_does_not_wait_for_its_end(reader):
    progress = [0]
    reader.model.hold()
    with ThreadPoolExecutor(2) as pool:
        try:
            long = pool.submit(
                outcome, reader, DOCUMENT * 3, on_progress=lambda done, _: progress.append(done)
            )
            step_until(reader, lambda: reader.engine.stats().running > 1)
            assert reader.metric("admitted") == 1
            short = pool.submit(ask, reader)
            eventually(lambda: reader.metric("admitted") == 2)
            step_until(reader, short.done)
            assert short.result().best.valid and progress[-1] < 18
        finally:
            reader.model.release()
        assert len(long.result()[1]) > 30


@pytest.mark.parametrize("shape", ARCHITECTURES.values(), ids=ARCHITECTURES)
@pytest.mark.slow
def test_only_the_shared_instructions_are_cached(shape):
    examples = [("a Bo", ["Bo"]), ("a Cy and Bo", ["Cy", "Bo"])]
    options = {"system": "List the names. " * 10, "examples": examples, "piece_tokens": 150}
    with scripted_server(template=ASKING, **shape) as scripted:
        scripted.model.script = UNSURE
        scripted.client.extract("to Ann", **OPTIONS | options)
        saved = scripted.engine.stats().cache_bytes
        response = scripted.client.extract(DOCUMENT, **OPTIONS | options).response
        assert scripted.engine.stats().cache_bytes == saved > 0
    pieces = sum(piece.span.end - piece.span.start + 2 for piece in response.pieces)
    assert response.usage.prompt_tokens - response.usage.cached_prompt_tokens <= pieces


@pytest.mark.slow
def test_one_mask_worker_serves_every_piece_and_the_next_document(monkeypatch):
    compiles, compile = [], Sandbox.compile

    async def counted(sandbox, constraint, *more):
        compiles.append(constraint)
        return await compile(sandbox, constraint, *more)

    monkeypatch.setattr(Sandbox, "compile", counted)
    with scripted_server(template=ASKING) as scripted:
        scripted.model.script = UNSURE
        assert len(outcome(scripted)[1]) == 12 and outcome(scripted, "to Di")[0].valid
    assert len(compiles) == 1


def test_that_worker_builds_the_grammar_once(monkeypatch):
    schema = JsonSchema(text_of(listing({**QUOTE, "maxLength": 37})))
    schema.compile(LIBRARIES, None)
    monkeypatch.setattr(guidance, "LLMatcher", None)
    first, second = (schema.compile(LIBRARIES, source).start for source in ("a", "b"))
    for matcher in (first, second):
        for byte in b'["':
            matcher.advance(byte)
    assert first.allowed() != second.allowed()


@pytest.mark.slow
def test_a_lost_mask_worker_changes_nothing():
    others = set(psutil.Process().children(recursive=True))
    with scripted_server(template=ASKING) as scripted, ThreadPoolExecutor(1) as pool:
        scripted.model.script = UNSURE
        before = outcome(scripted)
        steps = scripted.model.steps
        scripted.model.hold()
        call = pool.submit(outcome, scripted)
        step_until(scripted, lambda: scripted.model.steps > steps + 12)
        for fork_server in set(psutil.Process().children()) - others:
            for worker in fork_server.children():
                worker.kill()
        scripted.model.release()
        assert call.result() == before


def test_cancelling_stops_it_and_frees_everything(reader):
    def leave(done, pieces):
        if done:
            raise KeyboardInterrupt

    steps = reader.model.steps
    with pytest.raises(KeyboardInterrupt):
        outcome(reader, DOCUMENT * 100, on_progress=leave)
    eventually(lambda: not (reader.metric("admitted") or reader.model.held))
    assert reader.model.steps - steps < 1200
    assert reader.metric("requests_total", route="Extract", outcome="cancelled") == 1
