"""Embed and Rerank, on scripted encoders."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.servers import eventually
from shortlist.limits import MAX_TEXTS
from shortlist_client import CallError
from tests.support.scripted_encoder import letters
from tests.support.several import refusal, several_models


@pytest.fixture(scope="module")
def shared():
    with several_models() as several:
        yield several


@pytest.fixture
def several(shared):
    shared.embedder.batches.clear()
    yield shared
    shared.embedder.release()
    shared.embedder.script = letters


@settings(max_examples=20)
@given(st.lists(st.lists(st.text("abc", max_size=63), min_size=1, max_size=12), max_size=5))
def test_each_caller_gets_its_own_vectors_in_order_however_they_were_batched(shared, calls):
    with ThreadPoolExecutor(5) as pool:
        for texts, found in zip(calls, pool.map(shared.client.embed, calls), strict=True):
            assert found == [*map(letters, texts)]
            assert found.response.tokens == sum(len(text) + 1 for text in texts)


def test_rerank_puts_the_most_relevant_first_and_keeps_ties_in_order(several):
    ranked = several.client.rerank("x y", ["z", "y", "y x", "x"])
    assert ranked == [(2, 2, "y x"), (1, 1, "y"), (3, 1, "x"), (0, 0, "z")]
    assert (ranked.response.model, ranked.response.fingerprint) == ("reranker", "freranker")


def test_a_long_text_is_refused_by_index_before_any_is_encoded_unless_it_may_be_cut(several):
    texts = ["a" * 63, "a" * 63 + "b", "c" * 10**6]
    assert refusal(several.client.embed, texts).startswith("texts[1]: has 64 tokens; embedder has")
    assert refusal(several.client.embed, texts[::2]).startswith("texts[1]: has 1000000 characters")
    assert not several.embedder.batches
    found = several.client.embed(texts, truncate=True)
    assert found == [[63, 0, 0, 1], [63, 0, 0, 1], [0, 0, 63, 1]]
    assert found.response.truncated == [1, 2]


def test_a_query_and_a_text_must_fit_together(several):
    rerank = several.client.rerank
    assert rerank("q" * 30, ["t" * 32]).response.tokens == 64
    assert "texts[1]: has 33 tokens; reranker has room for 32" in refusal(
        rerank, "q" * 30, ["", "t" * 33]
    )
    assert refusal(rerank, "q" * 63, ["t"]).startswith("query: has 63 tokens")
    assert rerank("q" * 63, ["t"], truncate=True).response.truncated == [0]
    assert several.reranker.batches[-1] == [["q" * 61, "t"]]


def test_the_limits_on_a_request(several):
    client = several.client
    assert refusal(client.embed, []) == "texts: is empty"
    assert refusal(client.rerank, " ", ["a"]) == "query: is empty"
    assert len(client.embed([""] * MAX_TEXTS)) == MAX_TEXTS
    assert f"the limit is {MAX_TEXTS}" in refusal(client.rerank, "a", [""] * (MAX_TEXTS + 1))
    assert "texts: must be a list" in refusal(client.embed, "a")


def test_a_short_call_joins_the_next_batch_of_a_long_one(several):
    several.embedder.hold()
    with ThreadPoolExecutor(2) as pool:
        long = pool.submit(several.client.embed, ["aaa"] * 800)
        eventually(lambda: several.embedder.is_waiting)
        short = pool.submit(several.client.embed, ["b"])
        eventually(lambda: several.metric("queued", model="embedder"))
        several.embedder.release()
        assert (len(long.result()), len(short.result())) == (800, 1)
    assert ["b"] in several.embedder.batches[1]


def test_a_caller_that_leaves_costs_no_more_batches(several):
    several.embedder.hold()
    with pytest.raises(CallError, match="DEADLINE_EXCEEDED"):
        several.client.embed(["aaa"] * 800, timeout=0.5)
    eventually(lambda: not several.metric("admitted"))
    several.embedder.release()
    several.client.embed(["b"])
    assert several.embedder.texts.count("aaa") <= 8


def test_a_batch_that_finds_no_memory_fails_only_its_calls(several):
    def hungry(text):
        raise MemoryError

    several.embedder.script = hungry
    with pytest.raises(CallError, match="ran out of memory"):
        several.client.embed(["aaa"] * 100)
    several.embedder.script = letters
    assert several.client.embed(["b"]) == [letters("b")]


def test_calls_that_are_under_way_when_the_server_stops_are_unavailable():
    with several_models() as several, ThreadPoolExecutor(1) as pool:
        several.embedder.hold()
        call = pool.submit(several.client.embed, ["aaa"] * 800)
        eventually(lambda: several.embedder.is_waiting)
        several.server.stop()
        eventually(lambda: several.server.loaded.result()._turns._closed)
        several.embedder.release()
        assert "UNAVAILABLE" in str(call.exception())
