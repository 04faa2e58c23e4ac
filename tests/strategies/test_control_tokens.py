"""A control token adds nothing to a text, and has its name wherever a caller names or sees one."""

from dataclasses import replace

import pytest

from shortlist_client import Delta
from tests.support.scripted import END, PIECES, VOCABULARY, logits_for, scripted_server

TURN = len(PIECES)
CONTROLS = {"<|turn|>": TURN, "<|end|>": END}


@pytest.fixture(scope="module")
def scripted():
    vocabulary = replace(VOCABULARY, pieces=[*PIECES, b""], controls=CONTROLS)
    with scripted_server(vocabulary=vocabulary, draft=False) as scripted:
        yield scripted


def writing(*tokens):
    """A script cannot see a control token in its text, so this one counts its steps."""
    rest = iter(tokens)

    def script(text):
        logits = logits_for({0: 1e-9}).repeat([*[1] * (TURN - 1), 2])
        token = next(rest, END)
        logits[token if isinstance(token, int) else ord(token)] = 0
        return logits

    return script


@pytest.mark.parametrize(
    ("stop", "tokens", "text"),
    [
        ("<|turn|>", ["a", TURN, "b"], "a"),
        ("<|turn|>", [*"a<|turn|>b"], "a"),
        ("\n<|turn|>u", ["a", "\n", TURN, "b", "\n", TURN, "u", "c"], "a\nb"),
        ("<|turn|>u", ["a", TURN], "a"),
        ("turn", ["a", TURN, "b"], "ab"),
        ("ab", ["a", TURN, "b", "c"], ""),
    ],
)
def test_a_stop_string_may_name_one(scripted, stop, tokens, text):
    stream = scripted.stream(writing(*tokens), "Go\x02", raw=True, stop=stop)
    assert "".join(event.text for event in stream if isinstance(event, Delta)) == text
    assert stream.answer().text == text


def test_listed_tokens_have_their_names(scripted):
    options = {"token_logprobs": True, "top_logprobs": 1}
    tokens = scripted.ask(writing("a", TURN), **options).best.tokens
    expected = [(b"a", ""), (b"", "<|turn|>"), (b"", "<|end|>")]
    assert [(token.piece, token.name) for token in tokens] == expected
    assert [(token.likeliest[0].piece, token.likeliest[0].name) for token in tokens] == expected


def test_a_real_model_stops_at_one_and_a_supplied_text_ends_with_it(client):
    prompt = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHello<|im_end|>\n"
    options = {"raw": True, "max_tokens": 4, "token_logprobs": True}
    going_on = client.generate(prompt, temperature=0, **options).candidate
    assert going_on.tokens[0].name == "<|im_start|>" and going_on.text
    stopped = client.generate(prompt, temperature=0, stop="<|im_start|>", **options).candidate
    assert (stopped.text, stopped.tokens) == ("", going_on.tokens[:1])
    supplied = client.rank(prompt, [""], stop="<|im_start|>", **options).candidate
    assert supplied.scores.logprob == stopped.scores.logprob
