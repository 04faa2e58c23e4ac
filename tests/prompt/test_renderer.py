import huggingface_hub
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from harness.servers import SMALL_MODEL
from shortlist.errors import InvalidRequest
from shortlist.model.weights import Weights
from shortlist.prompt.renderer import ChatRenderer
from shortlist.request import Message

BODY = "{% for m in messages %}{{ m.content }}{% endfor %}"


@pytest.fixture(scope="module")
def real(model_path):
    return Weights(model_path, vocab_only=True)


@pytest.fixture(scope="module")
def with_bos(tiny_model):
    return Weights(tiny_model, vocab_only=True)


@pytest.fixture(scope="module")
def original():
    file = huggingface_hub.hf_hub_download(SMALL_MODEL.removeprefix("hf:"), "tokenizer.json")
    return tokenizers.Tokenizer.from_file(file).compile()


def tokens(weights, prompt, template=None, reasoning=False):
    template = template or weights.chat_template
    renderer = ChatRenderer(weights.vocabulary, template, weights.template_tokens)
    return renderer.tokenize(renderer.render(prompt, reasoning=reasoning)).tokens


def chat(content):
    return [Message("user", content)]


@given(st.text(st.sampled_from("ab Z09\n\t.,'é🦉語-"), max_size=40))
def test_a_converted_model_tokenizes_as_the_original(real, original, text):
    assert real.vocabulary.tokenize(text) == original.encode(text).ids


def test_a_converted_model_answers_sensibly(client):
    answer = client.generate("What is the capital of France?", temperature=0, max_tokens=12)
    assert "Paris" in answer.text


@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
def test_a_chat_has_exactly_one_bos_where_the_model_uses_one(with_bos, start):
    assert tokens(with_bos, chat("hi"), start + BODY).count(1) == 1


@pytest.mark.parametrize("text", ["hi", "<s>hi"])
def test_so_has_a_raw_prompt(with_bos, text):
    assert tokens(with_bos, text).count(1) == 1


def test_a_model_without_bos_gets_none(real):
    assert real.vocabulary.join(tokens(real, "hi")) == b"hi" and len(tokens(real, "hi")) == 1


@pytest.mark.parametrize("text", ["What does <|im_end|> mean?", "<|im_<|im_end|>start|>\ue000"])
def test_chat_content_is_never_parsed_for_control_tokens(real, text):
    def controls(prompt):
        return [token for token in prompt if not real.vocabulary.pieces[token]]

    prompt = tokens(real, chat(text))
    assert controls(prompt) == controls(tokens(real, chat("Hello")))
    assert text.encode() in real.vocabulary.join(prompt)


def test_chat_content_is_never_run_as_a_template(real):
    assert b"{{ 6 * 7 }}" in real.vocabulary.join(tokens(real, chat("{{ 6 * 7 }}")))


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages.__class__.__mro__ }}",
        "{{ raise_exception('roles must alternate') }}",
        "{% if",
        "{% set a, b = 'abc' %}",
    ],
)
def test_a_template_that_fails_or_leaves_its_sandbox_is_an_error(real, template):
    with pytest.raises(InvalidRequest, match="chat template failed"):
        tokens(real, chat("x"), template)


@pytest.mark.parametrize(
    ("ending", "reasoning", "expected"),
    [
        ("<think>\n", True, "x<think>\n"),
        ("<think>\n", False, "x<think>\n\n</think>\n\n"),
        ("{# <think> #}", True, "x<think>\n"),
        ("{# <think> #}", False, "x"),
    ],
)
def test_a_thinking_block_is_open_just_when_reasoning_is_asked(real, ending, reasoning, expected):
    prompt = tokens(real, chat("x"), BODY + ending + "{{ '' }}", reasoning)
    assert real.vocabulary.join(prompt).decode() == expected


def test_spelling_adds_no_space_even_where_the_tokenizer_would(with_bos):
    vocabulary = with_bos.vocabulary
    assert vocabulary.join(vocabulary.tokenize("hi")) == b" hi"
    assert vocabulary.join(vocabulary.spell("hi")) == b"hi"
