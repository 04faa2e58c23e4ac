"""llama.cpp's tokenizer gets only what it survives. What would crash it runs in a subprocess."""

import re
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist import limits
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.kinds import Choices, Regex
from shortlist.errors import InvalidRequest, MaskError
from shortlist.model import vocabulary as vocabulary_module
from shortlist.model.runs import RUNS_BY_PRE_TOKENIZER
from shortlist.model.vocabulary import RefusedText
from shortlist.model.weights import Weights
from shortlist.prompt.fitting import PromptFitter
from shortlist.prompt.renderer import ChatRenderer
from shortlist.request import Message, Request
from shortlist.strategies import exhaustive
from tests.support.tiny_models import TOKENS, write_vocabulary

ON_A_SMALL_STACK = r"""
import sys, threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from shortlist.limits import MAX_RUN
from shortlist.model.weights import Weights

UNITS = ["a", "A語", "a\u0301", "!\u0301", "1٣", " \u3000", "/\n", "\0🦉$", "ab ", "a1+", "\u0870!"]

def tokenize(path):
    vocabulary = Weights(Path(path), vocab_only=True).vocabulary
    texts = [unit * (1500 // len(unit)) for unit in UNITS] + ["A" * MAX_RUN] * ("gpt-4o" in path)
    for text in texts:
        print(path, ascii(text[:3]), flush=True)
        vocabulary.tokenize(text)

threading.stack_size(256 << 10)
list(ThreadPoolExecutor(1).map(tokenize, sys.argv[1:]))
"""


@pytest.fixture
def load(tmp_path):
    def load(pre_tokenizer=None, tokens=TOKENS):
        path = write_vocabulary(tmp_path / "v.gguf", pre_tokenizer=pre_tokenizer, tokens=tokens)
        return Weights(path, vocab_only=True).vocabulary

    return load


def build(vocabulary, prompt, context, options=None):
    """The prompt's tokens, or those of the options after it."""
    renderer = ChatRenderer(vocabulary, "{{ messages[0].content }}", {})
    prompts = PromptFitter(renderer, context)
    built = prompts.fit(Request(prompt), None, "", ()).prompt
    return exhaustive.tokenized(Choices(options), prompts, built) if options else built.whole


def test_no_pre_tokenizer_overflows_the_stack_of_the_thread_that_calls_it(tmp_path):
    names = {*RUNS_BY_PRE_TOKENIZER, "default", "deepseek-v3", "gpt-4o", "tekken", "tiny_aya"}
    names.remove("whitespace")  # It goes with another kind of vocabulary.
    paths = [write_vocabulary(tmp_path / f"{name}.gguf", pre_tokenizer=name) for name in names]
    command = [sys.executable, "-c", ON_A_SMALL_STACK, *paths]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert ended.returncode == 0, ended.stdout[-200:] + ended.stderr


@pytest.mark.parametrize(
    ("pre_tokenizer", "unit", "limit", "cause"),
    [
        ("gpt-4o", "aA", limits.MAX_RUN, "letters"),
        ("tekken", " \n", limits.MAX_RUN, "whitespace characters"),
        ("tekken", "/\n", limits.MAX_RUN, "symbols"),
        ("default", "1", limits.MAX_RUN, "digits"),
        ("bloom", "a1", limits.MAX_RUN, "characters without a space"),
        ("exaone-moe", "a ", limits.MAX_RUN, "letters and spaces"),
        ("deepseek-llm", " ", limits.MAX_RESCANNED_RUN, "spaces"),
        ("superbpe", "1", limits.MAX_RESCANNED_RUN, "digits"),
    ],
)
def test_a_run_is_refused_just_beyond_its_limit(load, pre_tokenizer, unit, limit, cause):
    vocabulary, run = load(pre_tokenizer), unit * (limit // len(unit))
    vocabulary.screen(run)
    with pytest.raises(RefusedText, match=f"a run of {limit + 1} {cause}; .* at most {limit}$"):
        vocabulary.screen(run + unit[0])


@pytest.mark.parametrize("unit", ["aB3+x/", "語言。", '{"a":1},', "word ", "http://a.b/c?d=1&"])
def test_a_long_text_of_short_runs_is_accepted(load, unit):
    load("gpt-4o").screen(unit * limits.MAX_RUN)


@pytest.mark.parametrize("pre_tokenizer", ["smollm", None])
def test_a_tokenizer_without_regexes_takes_any_run(load, pre_tokenizer):
    assert len(load(pre_tokenizer).tokenize("-" * (limits.MAX_RUN + 1))) > limits.MAX_RUN


def test_runs_that_take_quadratic_time_share_their_limit(load):
    vocabulary, half = load("superbpe"), "1" * (limits.MAX_RESCANNED_RUN // 2)
    vocabulary.screen("123456789 " * 100_000)
    with pytest.raises(RefusedText, match="cost as much as one of"):
        vocabulary.screen(f"{half} " * 5)
    with pytest.raises(InvalidRequest, match=r"constraint\.choices\.options: .* cost as much"):
        build(vocabulary, "Hi", 8192, tuple(half + letter for letter in "abcde"))


@pytest.mark.parametrize(
    ("pre_tokenizer", "unit", "limit", "cause"),
    [
        ("smollm", "</s>a", limits.MAX_SPECIAL_TOKENS, "more special tokens"),
        ("gpt-4o", "</s>a", limits.MAX_REGEX_STRETCHES, "too many stretches"),
    ],
)
def test_special_tokens_are_limited(load, pre_tokenizer, unit, limit, cause):
    vocabulary = load(pre_tokenizer)
    vocabulary.screen(unit * limit)
    with pytest.raises(RefusedText, match=cause):
        vocabulary.screen(unit * (limit + 1))


def test_so_is_the_search_for_them(load):
    vocabulary = load(tokens=[*TOKENS, *(f"<unused{number}>" for number in range(1021))])
    vocabulary.screen(most := "<" * (limits.MAX_SPECIAL_COMPARISONS // 1024))
    with pytest.raises(RefusedText, match="could start a special token"):
        vocabulary.screen(f"{most}<")


def test_a_character_that_sentencepiece_cannot_spell_is_refused(load):
    vocabulary = load(tokens=[*TOKENS[:3], "▁", "<0x0A>", "a", "語"])
    assert vocabulary.join(vocabulary.spell("a 語\n")).decode() == "a 語\n"
    with pytest.raises(RefusedText, match=r"U\+00E9"):
        vocabulary.screen("aé")


def test_forced_text_that_is_refused_fails_as_any_mask_does(load):
    vocabulary, pattern = load("deepseek-llm"), f"[xy] {{{limits.MAX_RESCANNED_RUN + 1}}}1"
    matcher = Regex(pattern).compile(Libraries(vocabulary), "").start
    matcher.advance(*vocabulary.spell("x"))
    with pytest.raises(MaskError, match="a run of 4097 spaces"):
        matcher.forced()


def test_a_text_may_have_more_tokens_than_bytes(load):
    vocabulary = load(tokens=TOKENS[:-1])  # Each space is the three bytes of ▁.
    assert vocabulary.join(vocabulary.tokenize(" " * 99)).decode() == "▁" * 100


@pytest.mark.parametrize(
    ("field", "wrap"), [("text", str), ("chat", lambda t: (Message("user", t),))]
)
def test_a_prompt_far_over_the_context_is_not_tokenized_whole(load, field, wrap):
    def tokenize(text, parse_control=False):
        raise AssertionError

    with pytest.raises(InvalidRequest, match=f"{field}: has over 8192 tokens in its first 32768 "):
        build(replace(load("smollm"), tokenize=tokenize), wrap("b " * 400_000), 8192)


def test_a_long_prompt_that_just_fits_has_its_usual_tokens(load):
    vocabulary, prompt = load("smollm"), "b</s>" + "a" * 40_001
    tokens = vocabulary.tokenize(prompt, parse_control=True)
    assert build(vocabulary, prompt, len(tokens) + 1) == tokens


def test_only_the_start_of_a_huge_option_is_tokenized(load):
    vocabulary = load()
    huge, _ = build(vocabulary, "Hi", 512, ("é" * 100_000, "no"))
    assert huge[:512] == vocabulary.spell("é" * 256) and len(huge) < 50_000


@given(st.sets(st.text("<a|", min_size=1, max_size=4), min_size=1), st.text("<a|b", max_size=30))
def test_spellings_are_found_as_by_a_plain_list_across_windows(known, text):
    plain = re.compile("|".join(map(re.escape, sorted(known, key=len, reverse=True))))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vocabulary_module, "_WINDOW", 3)
        found = [match.span() for match in vocabulary_module.Spellings(known).matches(text)]
    assert found == [match.span() for match in plain.finditer(text)]
