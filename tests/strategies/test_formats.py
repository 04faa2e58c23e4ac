"""Whole calls in the chat formats of other families, on a model that speaks them."""

import math
from contextlib import contextmanager

import pytest

from harness.llama_source import template
from tests.support.chats import load_vocabulary, require_source, tags_in
from tests.support.scripted import TEMPLATE, after_endings, scripted_server


@contextmanager
def speaking(source, rows, folder, *, plain=(), suppressed=()):
    tags = [tag for tag in tags_in(source, *rows) if tag not in plain]
    weights = load_vocabulary(folder / "v.gguf", tags, space_prefix=False, suppressed=suppressed)
    script = after_endings(weights.vocabulary, rows)
    with scripted_server(template=source, vocabulary=weights.vocabulary) as scripted:
        yield lambda **options: scripted.ask(script, **options)


def spelling(start, *tokens):
    """The rows of a model that writes these tokens after `start`."""
    return {start + "".join(tokens[:n]): {tokens[n]: 1} for n in range(len(tokens))}


@pytest.fixture(autouse=True)
def source():
    require_source()


def test_gpt_oss_reasons_in_analysis_and_answers_in_final(tmp_path):
    # llama.cpp gives these markers pieces, so the script sees them.
    rows = spelling("<|channel|>analysis<|message|>", *"2+2", "<|end|>")
    rows |= spelling("<|end|><|start|>assistant<|channel|>final<|message|>", *"42", "<|return|>")
    with speaking(template("openai-gpt-oss-120b") + "{# <|call|> #}", rows, tmp_path) as ask:
        calls = [ask(reasoning=9), ask(reasoning=9, regex=r"\d+"), ask(reasoning=2), ask()]
    assert [(call.best.reasoning, call.best.text) for call in calls] == [
        ("2+2", "42"),
        ("2+2", "42"),
        ("2+", "42"),
        ("", "42"),
    ]


def test_a_formats_marker_after_the_answer_ends_it_as_an_end_token_would(tmp_path):
    source = template("CohereForAI-c4ai-command-r7b-12-2024-tool_use")
    rows = {"": {"a": 1}, "a": {"<|END_RESPONSE|>": 0.9, "b": 0.1}, "ab": {"<|END_RESPONSE|>": 1}}
    with speaking(source, rows, tmp_path) as ask:
        free, bound = ask(temperature=0), ask(temperature=0, regex="[ab]+")
        listed = ask(choices=["a", "ab"], method="exhaustive", temperature=None)
    assert free.best.text == bound.best.text == "a"
    logprobs = [candidate.scores.logprob for candidate in listed.candidates]
    assert logprobs == pytest.approx([math.log(0.9), math.log(0.1)], abs=1e-4)


def test_granites_response_tags_are_no_part_of_an_answer_unless_it_has_not_reasoned(tmp_path):
    rows = spelling("<think>", *"hm</think>") | spelling("<response>", *"ok</response>")
    rows |= spelling("assistant", *"<response>")
    plain = ("<think>", "</think>", "<response>", "</response>")
    source = template("ibm-granite-granite-3.3-2B-Instruct").replace("<|end_of_role|>", "")
    with speaking(source, rows, tmp_path, plain=plain) as ask:
        reasoned, direct = ask(reasoning=20).best, ask().best
    assert (reasoned.reasoning, reasoned.text) == ("hm", "ok")
    assert direct.text == "<response>ok</response>"


@pytest.mark.parametrize("options", [{}, {"regex": "[ab]{3}"}, {"temperature": 100}])
def test_a_suppressed_token_is_never_sampled(tmp_path, options):
    with speaking(TEMPLATE, {"": {"a": 0.999, "b": 0.001}}, tmp_path, suppressed=b"a") as ask:
        response = ask(n=32, max_tokens=40, **options)
    texts = "".join(candidate.text for candidate in response.candidates)
    assert "a" not in texts and "b" in texts


@pytest.mark.parametrize("name", ["Qwen3.5-4B", "google-gemma-2-2b-it"])
def test_a_hybrid_reuses_a_system_prompt_and_earlier_turns_from_the_second_request(name, tmp_path):
    vocabulary = load_vocabulary(tmp_path / "v.gguf", tags_in(template(name))).vocabulary
    shape = {"vocabulary": vocabulary, "can_trim": False, "can_roll_back": False}
    with scripted_server(template=template(name), **shape) as scripted:

        def cached(*texts, **options):
            roles = ["user", "assistant"] * len(texts)
            messages = [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]
            script = after_endings(vocabulary, {})
            response = scripted.ask(script, messages, system="s" * 200, **options)
            return response.usage.cached_prompt_tokens

        assert cached("One?", examples=[("x" * 50, "y")]) == 0
        assert 200 < cached("Two?") < 250
        assert cached("q" * 100, "a" * 100, "And?") < 250
        assert cached("q" * 100, "a" * 100, "And?", "So.", "Then?") > 400
