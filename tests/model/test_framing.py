"""An encoder's inputs, against the library that sentence-transformers cuts and frames with."""

from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, Truncation

from shortlist.model.framing import Framing
from tests.support.encoders import WORD_PIECES

LIBRARY = Tokenizer.from_str(WORD_PIECES).compile()
texts = st.lists(st.sampled_from("abcd"), min_size=1, max_size=20).map(" ".join)


def framing(max_tokens, between=()):
    def tokenize(text):
        return LIBRARY.encode(text, add_special_tokens=False).ids

    start, end = map(LIBRARY.token_to_id, ("[CLS]", "[SEP]"))
    return Framing(tokenize, max_tokens, [start], [end], [end] * bool(between), bool(between))


@given(texts, texts, st.integers(5, 30))
def test_a_pair_is_cut_and_marked_as_the_library_does(query, text, max_tokens):
    own = framing(max_tokens, between=True)
    ours = own.pair(own.read(query), own.read(text))
    theirs = LIBRARY.encode((query, text), truncation=Truncation(max_length=max_tokens))
    assert (ours.tokens, ours.second_segment) == (theirs.ids, sum(theirs.type_ids))
    assert ours.is_truncated == (len(LIBRARY.encode((query, text))) > max_tokens)


@given(texts, st.integers(1, 25))
def test_a_long_query_keeps_both_its_ends(text, count):
    own = framing(32)
    whole, (tokens, is_whole) = own.tokenize(text), own.read_ends(text, count)
    assert len(tokens) == min(count, len(whole)) and is_whole == (tokens == whole)
    half = len(tokens) // 2
    assert tokens[:half] == whole[:half] and tokens[::-1][:half] == whole[::-1][:half]


def test_only_the_start_of_a_huge_text_is_tokenized():
    lengths = []
    own = Framing(lambda text: lengths.append(len(text)) or [7], 8, [1], [2])
    assert own.single(own.read(" " * 10**6)).is_truncated and lengths == [own.max_characters]
