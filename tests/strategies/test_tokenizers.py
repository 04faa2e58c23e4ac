"""Real SentencePiece and byte-level vocabularies, under a model with chosen logits."""

import json
import math
import re
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.llama_source import template, vocabulary_file
from shortlist.model.weights import Weights
from tests.support.chats import require_source
from tests.support.scripted import after_endings, scripted_server

TEMPLATES = {"phi-3": "microsoft-Phi-3.5-mini-instruct", "gpt-neox": "Qwen-Qwen2.5-7B-Instruct"}
AWKWARD = ["Yes", " Yes", "two  spaces ", "a\u2581b", "\n\tx", "é語🦉", "</s> <|end|>", "1.5"]
_ONE_OF = " | ".join(json.dumps(text, ensure_ascii=False) for text in AWKWARD)
CONSTRAINTS = {
    "choices": {"choices": AWKWARD},
    "exhaustive": {"choices": AWKWARD, "method": "exhaustive", "n": None, "temperature": None},
    "regex": {"regex": "|".join(map(re.escape, AWKWARD))},
    "lark": {"lark": f"start: {_ONE_OF}"},
    "gbnf": {"gbnf": f"root ::= {_ONE_OF}"},
    "kbnf": {"kbnf": f"start ::= {_ONE_OF};"},
    "template": {"template": "{x}", "slots": {"x": {"choices": AWKWARD}}},
}
PROMPTS = {
    "chat": {"prompt": "Go"},
    "a trailing space": {"prompt": "Say ", "raw": True},
    "half a word": {"prompt": "Say Y", "raw": True},
}


def serving(name):
    require_source()
    weights = Weights(vocabulary_file(name), vocab_only=True)
    return scripted_server(template=template(TEMPLATES[name]), vocabulary=weights.vocabulary)


@pytest.fixture(scope="module")
def phi_3():
    with serving("phi-3") as scripted:
        yield scripted


@pytest.fixture(scope="module", params=TEMPLATES)
def either(request, phi_3):
    if request.param == "phi-3":
        yield phi_3
    else:
        with serving(request.param) as scripted:
            yield scripted


def at_random(scripted):
    size = len(scripted.model.vocabulary.pieces)
    return lambda text: np.random.default_rng(zlib.crc32(text)).random(size, np.float32)


@settings(max_examples=200)
@given(parts=st.lists(st.sampled_from([*AWKWARD, *" \n\u2581<", "[PAD50277]"]), max_size=6))
def test_any_text_is_spelled_exactly(either, parts):
    vocabulary, text = either.model.vocabulary, "".join(parts)
    assert vocabulary.join(vocabulary.spell(text)) == text.encode()


@pytest.mark.parametrize("prompt", PROMPTS)
@pytest.mark.parametrize("kind", CONSTRAINTS)
def test_each_kind_of_constraint_gives_exact_texts(either, kind, prompt):
    options = {"n": 32, "token_logprobs": True} | CONSTRAINTS[kind] | PROMPTS[prompt]
    candidates = either.ask(at_random(either), **options).candidates
    assert len({candidate.text for candidate in candidates}) > 3
    for candidate in candidates:
        assert candidate.valid and candidate.text in AWKWARD
        assert b"".join(token.piece for token in candidate.tokens).decode() == candidate.text


@pytest.mark.parametrize("prompt", PROMPTS)
def test_so_do_schemas_and_quotations(either, prompt):
    source = "es é語🦉 a\u2581b </s>"
    fields = {"fixed": {"enum": AWKWARD}, "quoted": {"type": "string", "x-verbatim": True}}
    schema = {"type": "object", "properties": fields, "required": [*fields]}
    options = {"n": 12, "source": source, **PROMPTS[prompt]}
    for candidate in either.ask(at_random(either), schema=schema, **options).candidates:
        value = json.loads(candidate.text)
        assert candidate.text[0] == "{" and value["fixed"] in AWKWARD and value["quoted"] in source
    quoting = either.ask(at_random(either), template="{x}", slots={"x": "verbatim"}, **options)
    assert all(c.valid and c.text in source and c.text[0] != " " for c in quoting.candidates)


def test_sentencepieces_space_is_no_part_of_an_answer_and_its_probabilities_are_the_models(phi_3):
    first = {" Yes": 0.6, " No": 0.2, " Paris": 0.19, "Yes": 0.001, "No": 0.009}
    script = after_endings(phi_3.model.vocabulary, {"Go": first})
    assert phi_3.ask(script, temperature=0).best.text == "Yes"
    listed = phi_3.ask(script, choices=["Yes", "No"], method="exhaustive", temperature=None)
    assert [(c.text, math.exp(c.scores.logprob)) for c in listed.candidates] == [
        ("Yes", pytest.approx(0.6 / 0.99)),
        ("No", pytest.approx(0.2 / 0.99)),
    ]
    # Paris is a token only with its space.
    for constraint in ({"choices": ["Paris", "Rome"]}, {"regex": "P[a-z]+"}, {"regex": "Paris!?"}):
        best = phi_3.ask(script, temperature=0, token_logprobs=True, **constraint).best
        assert best.text == "Paris" and best.tokens[0].piece == b"Paris"


@pytest.mark.parametrize("closing", ["<|assistant|>", " [/INST]"])
def test_so_it_is_where_the_template_writes_the_space(phi_3, closing):
    """As Mistral's do after a special token, and Llama 2's after plain text."""
    turn = f"' ' + m.content + '</s>' if m.role == 'assistant' else m.content + '{closing}'"
    source = "{% for m in messages %}{{ " + turn + " }}{% endfor %}"
    vocabulary = phi_3.model.vocabulary
    first = {" The": 0.9, " ": 0.06, " Yes": 0.039, " No": 0.001}
    rows = {"Go": first, "]": first, " ": {"1": 0.999, "No": 0.0006, "Yes": 0.0004}}
    script = after_endings(vocabulary, rows)
    with scripted_server(template=source, vocabulary=vocabulary) as scripted:
        assert scripted.ask(script, temperature=0).best.text == "The"
        # The lone space is the start of a number, and has no say between these.
        texts = [c.text for c in scripted.ask(script, choices=["Yes", "No"], n=64).candidates]
        assert texts.count("Yes") > 58
        assert scripted.ask(script, choices=["Yes", "1"], temperature=0).best.text == "1"
        assert scripted.client.render_prompt("Go", reasoning=True).text == f"Go{closing}"
