import numpy as np
import pytest

from shortlist.errors import ContextExceeded
from shortlist.limits import STATE_WINDOW_TOKENS
from shortlist.reader.states import Windows, words_of
from tests.support.scripted import VOCABULARY


def states_that_are_tokens(text):
    windows = Windows(text, VOCABULARY, 2000, "text")
    assert all(len(each.tokens) <= STATE_WINDOW_TOKENS for each in windows.inputs)
    return windows.joined([np.array(each.tokens, np.float32)[:, None] for each in windows.inputs])


def test_each_token_gets_one_row_however_the_windows_fall():
    for length in range(1, 700):
        text = ("abcdefg" * 100)[:length]
        assert (
            bytes(states_that_are_tokens(text).rows[:, 0].astype(np.uint8)) == f" {text}\n".encode()
        )


def test_a_word_has_the_states_of_its_last_token_and_the_next():
    text = " né, 北京 a car"
    words = words_of(text)
    assert [text[start:end] for start, end in words] == ["né", ",", "北", "京", "a", "car"]
    rows = states_that_are_tokens(text).of_words(text, words).astype(int)
    assert [VOCABULARY.join(pair) for pair in rows] == [
        *(b"\xa9,", b", ", b"\x97\xe4", b"\xac ", b"a ", b"car\n")
    ]


def test_a_text_longer_than_the_context_is_refused():
    with pytest.raises(ContextExceeded, match=r"source: has at least 101 tokens.*Extract"):
        Windows("a" * 100, VOCABULARY, 100, "source")
