"""A plain call gives the likeliest answer, and falls back on samples if that is invalid."""

from collections import defaultdict

import pytest

from shortlist.limits import FALLBACK_SAMPLES
from shortlist_client import Candidate, Delta, Partial, Started
from tests.support.scripted import babbling, respond, saying
from tests.support.strict import strictly

NUMBER = {"schema": {"type": "integer"}}
CLOSE = saying({"1": 0.35, "2": 0.33, "3": 0.32})
NOT_ONE = NUMBER | {"checks": "output != 1"}
TOOL = {"name": "f", "parameters": {"properties": {"n": {"enum": [1, 2, 3]}}, "required": ["n"]}}


def plain(scripted, script, prompt="Go", **options):
    scripted.model.script = script
    return respond(scripted.client, prompt, **options)


@pytest.mark.parametrize(
    "format",
    [
        NUMBER,
        NUMBER | {"raw": True},
        {"template": "{n}", "slots": {"n": "integer"}},
        {"tools": [TOOL], "tool_choice": "required"},
        {"tools": [TOOL], **NUMBER},
        {"choices": ["a", "b", "c"], "fill": True},
    ],
    ids=["schema", "raw", "template", "required tool", "tools and a schema", "choices to fill"],
)
def test_it_is_the_greedy_answer_has_no_seed_and_replays(scripted, format):
    script, options = babbling("abc123", ending=20), format | {"max_tokens": 200}
    greedy = plain(scripted, script, temperature=0, **options)
    first, second = (plain(scripted, script, **options) for _ in range(2))
    [only] = first.candidates
    assert only.valid and not (first.HasField("seed") or only.HasField("seed"))
    assert (only.text, only.scores) == (greedy.best.text, greedy.best.scores)
    assert [c.arguments for c in only.tool_calls] == [c.arguments for c in greedy.best.tool_calls]
    assert second.candidates == first.candidates


@pytest.mark.parametrize(
    "options",
    [
        NUMBER | {"n": 1},
        NUMBER | {"top_k": 3},
        NUMBER | {"reasoning": 1},
        {"choices": ["1", "2", "3"], "n": 1},
        {"regex": "[123]"},
        {"tools": [TOOL]},
        {},
    ],
    ids=str,
)
def test_any_other_call_is_a_random_draw_with_a_seed(scripted, options):
    def script(text):
        return CLOSE(text.rpartition(b"\n")[2])

    responses = [plain(scripted, script, **options) for _ in range(25)]
    assert all(each.HasField("seed") for each in responses)
    assert len({each.best.text for each in responses}) > 1


def test_a_seed_alone_replays_a_candidate_of_a_larger_call(scripted):
    pool = plain(scripted, CLOSE, n=12, seed=1, **NUMBER).candidates
    assert len({each.text for each in pool}) == 3
    for each in pool:
        assert plain(scripted, CLOSE, seed=each.seed, **NUMBER).best.text == each.text


@pytest.mark.parametrize("more", [{}, {"fill": True}, {"prune": True}], ids=str)
def test_an_invalid_answer_is_followed_by_samples_that_replay(scripted, more):
    response = plain(scripted, CLOSE, **NOT_ONE, **more)
    greedy, *samples = response.candidates
    assert [each.index for each in response.candidates] == [*range(1 + FALLBACK_SAMPLES)]
    assert "output != 1" in greedy.invalid_reason and not greedy.HasField("seed")
    assert response.best.text in ("2", "3") and response.seed == samples[0].seed
    assert plain(scripted, CLOSE, **NOT_ONE, **more).candidates == response.candidates
    assert (
        plain(scripted, CLOSE, seed=response.best.seed, **NOT_ONE).best.text == response.best.text
    )
    assert plain(scripted, CLOSE, "Another prompt", **NOT_ONE).seed != response.seed


def test_if_the_samples_fail_too_each_has_its_reason(scripted):
    response = plain(scripted, CLOSE, checks="output > 3", **NUMBER)
    assert not response.HasField("best") and len(response.candidates) == 1 + FALLBACK_SAMPLES
    assert all("output > 3" in each.invalid_reason for each in response.candidates)


def test_no_sample_replaces_a_number_that_the_schema_forbids(scripted):
    script = saying({"120": 0.51, "7": 0.49})
    [only] = plain(scripted, script, schema={"type": "integer", "maximum": 20}).candidates
    assert not only.valid and "20" in only.invalid_reason


def test_a_stream_has_one_start_and_the_events_of_every_candidate(scripted):
    scripted.model.script = CLOSE
    started, *events, result = scripted.client.stream("Go", partials=True, **NOT_ONE)
    assert (started.n, started.seeds) == (1, []) and Started not in map(type, events)
    texts = defaultdict(str)
    for delta in (each for each in events if isinstance(each, Delta)):
        texts[delta.index] += delta.text
    assert texts == {each.index: each.text for each in result.candidates}
    assert sorted(each.index for each in events if isinstance(each, Candidate)) == sorted(texts)
    assert [each for each in events if isinstance(each, Partial)][-1].text == result.best.text
    assert result.candidates == plain(scripted, CLOSE, **NOT_ONE).candidates


def test_http_returns_one_choice_under_a_ranker_too(scripted):
    scripted.model.script = CLOSE
    body = {"messages": [{"role": "user", "content": "Go"}], "seed": None, "temperature": None}
    body |= NOT_ONE | {"ranker": {"version": 1, "n": 8, "weights": {"logprob": 1}}}
    body |= {"examples": [{"input": "Hi", "output": "2"}]}
    [choice] = strictly(scripted.addresses["http"], "chat/completions", **body).choices
    assert choice.message.content in ("2", "3")


def test_http_returns_one_choice_and_its_stream_cannot_fall_back(scripted):
    scripted.model.script = CLOSE
    body = {"messages": [{"role": "user", "content": "Go"}], **NOT_ONE}
    body |= {"seed": None, "temperature": None}
    [choice] = strictly(scripted.addresses["http"], "chat/completions", **body).choices
    assert choice.message.content in ("2", "3") and choice.finish_reason == "stop"
    chunks = strictly(scripted.addresses["http"], "chat/completions", stream=True, **body)
    choices = [choice for chunk in chunks for choice in chunk.choices]
    assert {each.index for each in choices} == {0} and choices[-1].finish_reason == "content_filter"
