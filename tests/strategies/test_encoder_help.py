"""An embedding model finds the nearest examples and weighs choices, without being asked."""

import asyncio
import math

import pytest

from shortlist.runtime.caches import KnownEmbeddings
from shortlist.strategies.classify import _NATS_PER_COSINE
from shortlist_client import Client
from tests.support.scripted import MARK, respond, saying, scripted_server
from tests.support.several import refusal, several_models
from tests.support.tools import shortlist
from tests.support.trips import write_lines

EXAMPLES = [("aaaa", "1"), ("so bbb", "2"), ("cc", "3")]
"""The prompt below is nearest to the first by its letters, and to the second by its words."""
PROMPT = "so aa"
CHOOSING = {"choices": [*"123"], "describe": False, "examples": EXAMPLES, "shots": 1}


@pytest.fixture(scope="module")
def several():
    with several_models(tokens=["ann", "bob"]) as several:
        several.client = Client(several.addresses["grpc"], token="ann")
        with several.client:
            yield several


def shown(client, **options):
    text = client.render_prompt(PROMPT, **CHOOSING | options).text
    return text.removesuffix(PROMPT + MARK)


def test_the_encoder_finds_the_examples_for_choices_and_for_other_formats_if_asked(several):
    assert shown(several.client) == shown(several.client, encoder="embedder") == "aaaa1"
    assert shown(several.client, encoder="none") == "so bbb2"
    assert shown(several.client, choices=None) == "so bbb2"
    assert shown(several.client, choices=None, encoder="embedder") == "aaaa1"
    assert "encoder: is 'large'" in refusal(shown, several.client, encoder="large")


def test_the_fingerprint_changes_only_where_the_encoder_has_a_part(several):
    def fingerprint(**options):
        several.model.script = saying({"1": 1})
        return respond(several.client, PROMPT, **options).fingerprint

    unhelped = (
        *({}, {"choices": ["1", "2"], "seed": 1}, {"choices": ["1", "2"], "describe": False}),
        *({"examples": EXAMPLES}, CHOOSING | {"encoder": "none"}, CHOOSING | {"shots": 0}),
    )
    assert {fingerprint(**options) for options in unhelped} == {"f"}
    assert "f" != fingerprint(**CHOOSING) == fingerprint(choices=["1", "2"])


def test_a_tenants_example_is_embedded_once_even_in_another_list(several):
    examples = [(f"{letter} once", "1") for letter in "abc"]
    several.embedder.batches.clear()
    for own in (examples, examples, examples[1:]):
        shown(several.client, examples=own)
    assert sorted(several.embedder.texts) == ["a once", "b once", "c once", *[PROMPT] * 3]
    with Client(several.addresses["grpc"], token="bob") as other:
        shown(other, examples=examples)
    assert several.embedder.texts.count("a once") == 2


def test_long_texts_are_compared_by_their_starts(several):
    assert shown(several.client, examples=[("b" * 999, "1"), ("a" * 999, "2")]).endswith("a2")


def test_examples_go_by_their_words_if_the_encoder_misses_the_time_budget(several, monkeypatch):
    async def never(*_):
        await asyncio.Event().wait()

    monkeypatch.setattr(KnownEmbeddings, "get", never)
    several.model.script = saying({"1": 1})
    response = respond(several.client, PROMPT, **CHOOSING, time_budget=2)
    assert response.best.text == "1" and response.partial
    assert response.usage.prompt_tokens == len(f"so bbb2{PROMPT}{MARK}")


def test_an_options_cosine_is_added_to_its_logprob(several):
    def odds(**options):
        several.model.script = lambda text: saying({"?": 1})(b"")  # It has no opinion.
        chances = respond(several.client, "aaa", top=2, **options).probabilities
        return math.log(chances["ax"] / chances["bx"])

    gap = (4 - 1) / math.sqrt(10 * 2)  # Of [3, 0, 0, 1] with [1, 0, 0, 1] and with [0, 1, 0, 1].
    assert odds(choices=["ax", "bx"], encoder="none") == pytest.approx(0)
    assert odds(choices=["ax", "bx"]) == pytest.approx(_NATS_PER_COSINE * gap, abs=1e-4)
    assert odds(choices={"ax": "ccc", "bx": "aaa"}) < -1


def test_a_task_keeps_the_models_that_it_was_fitted_with(tmp_path):
    labels = [{"prompt": f"{'ab'[at % 2]} {at}", "expected": "12"[at % 2]} for at in range(12)]
    write_lines(tmp_path / "labels.jsonl", labels)
    ways = {
        "words": ["--choice", 1, "--choice", 2, "--encoder", "none"],
        "meaning": ["--regex", "[12]", "--encoder", "embedder", "--model", "large"],
        "regex": ["--regex", "[12]"],
    }
    script, tasks = saying({"1": 1, "2": 1}), {}
    with several_models(script=script) as several:
        several.large.script = script
        for name, flags in ways.items():
            server = "--server", several.addresses["grpc"]
            shortlist("fit", "labels.jsonl", "-o", name, *flags, *server, cwd=tmp_path)
            was_fitted_with = bool(several.embedder.batches)
            several.embedder.batches.clear()
            response = several.client.generate(PROMPT, task=tmp_path / name).response
            assert (PROMPT in several.embedder.texts) == was_fitted_with and not response.warnings
            tasks[name] = response.model, "encoder" in (tmp_path / name).read_text()
            several.embedder.batches.clear()
    assert [*tasks.values()] == [("scripted", False), ("large", True), ("scripted", False)]
    with scripted_server(script=script) as alone:
        generate, task = alone.client.generate, tmp_path / "meaning"
        assert "fitted with embedder to find its examples" in refusal(generate, PROMPT, task=task)
        with pytest.warns(match="another model"):
            assert generate(PROMPT, task=task, encoder="none").value
