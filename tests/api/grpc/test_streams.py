import asyncio
import time

import grpc
import pytest

from harness.servers import eventually
from shortlist.strategies.run import Outbox
from shortlist.types import response as plain
from shortlist_client import CallError, Candidate, Delta, GenerateResponse, Started, build_request
from shortlist_client.v1.shortlist_pb2_grpc import ShortlistServiceStub
from tests.support.scripted import endless, saying, table


def checked(stream):
    """Reads a stream, holds it to its promises, and returns its deltas and its result."""
    started, *middle, result = stream
    assert isinstance(started, Started) and isinstance(result, GenerateResponse)
    assert list(started.seeds) == [candidate.seed for candidate in result.candidates]
    for candidate in result.candidates:
        *deltas, finished = [event for event in middle if event.index == candidate.index]
        assert isinstance(finished, Candidate) and finished.text == candidate.text
        assert not finished.scores.HasField("score") and not finished.scores.HasField("agreement")
        assert all(isinstance(delta, Delta) for delta in deltas)
        assert "".join(delta.text for delta in deltas) == candidate.text
        assert "".join(delta.reasoning for delta in deltas) == candidate.reasoning
    return [event.text for event in middle if isinstance(event, Delta)], result


def test_deltas_are_whole_characters(scripted):
    deltas, result = checked(scripted.stream(saying({"🦉né": 1, "🦊ñe": 1}), n=6))
    assert {c.text for c in result.candidates} == {"🦉né", "🦊ñe"} and "\ufffd" not in "".join(
        deltas
    )


def test_a_cut_inside_a_character_is_marked(scripted):
    assert checked(scripted.stream(saying({"n🦉": 1}), max_tokens=3))[1].best.text == "n\ufffd"


@pytest.mark.parametrize(("last", "text"), [("OW x", "go "), ("OT", "go END NOT")])
def test_a_possible_stop_is_held_back(scripted, last, text):
    script = table({"": {"go E": 1}, "go E": {"ND N": 1}, "go END N": {last: 1}})
    assert "".join(checked(scripted.stream(script, stop="END NOW"))[0]) == text


def test_reasoning_streams_apart_from_the_text(client):
    stream = client.stream("Is 7 odd?", choices=["odd", "even"], reasoning=6, n=3, seed=1)
    assert all(candidate.reasoning for candidate in checked(stream)[1].candidates)


def test_a_slow_reader_loses_nothing_and_holds_up_nobody(scripted):
    small_window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    scripted.model.script = saying({"a": 1, "b" * 5: 1, "c" * 900: 8})
    request = build_request("Go", n=128, seed=1, temperature=1, max_tokens=1000)
    with grpc.insecure_channel(scripted.addresses["grpc"], small_window) as channel:
        slow = ShortlistServiceStub(channel).StreamGenerate(request)
        first = next(slow)
        assert scripted.client.generate("Go", regex="a").text == "a"
        eventually(lambda: scripted.engine.stats().running == 0)
        time.sleep(0.5)
        assert scripted.metric("admitted") == 1  # The server is still waiting to write.
        deltas, result = checked(getattr(m, m.WhichOneof("event")) for m in [first, *slow])
    assert {len(c.text) for c in result.candidates} == {1, 5, 900}
    assert max(map(len, deltas)) > 100


@pytest.mark.parametrize(("written", "read"), [(100, 200), (10_000, 256)])
def test_unread_deltas_merge_only_once_they_pile_up(written, read):
    async def scenario():
        outbox, end = Outbox(), plain.Delta(2)
        for _ in range(written):
            outbox.put(plain.Delta(0, "a"))
            outbox.put(plain.Delta(1, reasoning="b"))
        outbox.put(end)
        deltas = []
        while (delta := await outbox.get()) is not end:
            deltas.append(delta)
        return deltas

    deltas = asyncio.run(scenario())
    assert len(deltas) == read
    assert "".join(d.text for d in deltas if d.index == 0) == "a" * written
    assert "".join(d.reasoning for d in deltas if d.index == 1) == "b" * written


def test_a_burst_of_deltas_is_not_merged_for_a_reader_that_has_kept_up():
    async def scenario():
        outbox = Outbox()
        outbox.put(*[plain.Delta(0, "a")] * 4000)
        return {await outbox.get() for _ in range(4000)}

    assert asyncio.run(asyncio.wait_for(scenario(), 10)) == {plain.Delta(0, "a")}


@pytest.mark.parametrize("how", ["closed", "dropped", "expired"])
def test_a_call_that_is_given_up_frees_its_sequences(scripted, how):
    scripted.model.hold()
    stream = scripted.stream(
        endless, n=8, max_tokens=3000, timeout=0.5 if how == "expired" else None
    )
    next(stream)
    eventually(lambda: scripted.model.is_waiting)
    if how == "closed":
        stream.close()
    elif how == "dropped":
        del stream
    else:
        with pytest.raises(CallError) as failure:
            next(stream)
        assert failure.value.code is grpc.StatusCode.DEADLINE_EXCEEDED
    eventually(lambda: scripted.metric("admitted") == 0)
    steps = scripted.model.steps
    scripted.model.release()
    eventually(lambda: scripted.engine.stats().running == 0)
    assert scripted.model.steps == steps + 1 and not scripted.model.held
