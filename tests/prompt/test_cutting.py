import asyncio
import textwrap
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.prompt.cutting import cut

SENTENCES = [f"The {n}th ship left New York for Oslo with Ann on board." for n in range(10, 22)]


def spans_of(document, most, overlap):
    async def run(call):
        return call.run(SimpleNamespace(vocabulary=SimpleNamespace(tokenize=list)))

    return asyncio.run(cut(document, most, overlap, run))


def pieces(document, most, overlap=0):
    """Each character counts as a token."""
    return [document[start:end] for start, end in spans_of(document, most, overlap)]


def test_paragraphs_stay_whole_if_they_fit():
    paragraphs = [" ".join(SENTENCES[at : at + 2]) for at in (0, 2, 4)]
    assert pieces("\n\n".join(paragraphs), 200, 60) == paragraphs


def test_a_long_paragraph_is_cut_at_sentences_which_overlap():
    assert pieces(" ".join(SENTENCES[:4]), 120, 60) == [*map(" ".join, pairwise(SENTENCES[:4]))]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_wrapped_lines_are_cut_at_sentences_and_not_at_line_ends(line_end):
    document = line_end.join(textwrap.wrap(" ".join(SENTENCES), 23))
    assert [" ".join(piece.split()) for piece in pieces(document, 80)] == SENTENCES


def test_a_title_or_an_initial_ends_no_sentence():
    sentences = ["They all came.", "We met Dr. J. Smith at home."]
    assert pieces(" ".join(sentences), 30) == sentences


def test_the_rows_of_a_table_stay_whole():
    rows = [f"Ann Lee, New York, {n}.50" for n in range(10, 20)]
    assert pieces("\n".join(rows), 40) == rows


@pytest.mark.parametrize(
    "sentence",
    [
        "安在北京见到了一位老朋友。",
        "アンは東京で友達に会った。",
        "वह कल दिल्ली गई थी। ",
        "هل ذهبت إلى مصر؟ ",
    ],
)
def test_other_scripts_are_cut_at_their_own_sentences(sentence):
    assert pieces(sentence * 9, 3 * len(sentence) // 2 + 6) == [sentence.strip()] * 9


PARTS = ["a", "word ", "Two. ", "\n", "\r\n", "\n\n", " " * 300, "北", "。", "😀", "x" * 70, "\x1c"]


@given(st.lists(st.sampled_from(PARTS), max_size=150).map("".join), st.integers(0, 4))
def test_pieces_fit_and_go_forward_and_leave_out_only_whitespace(document, overlap):
    spans = spans_of(document, 8, overlap)
    assert all(0 < end - start <= 8 and document[start:end].strip() for start, end in spans)
    assert all(a.start < b.start and a.end - b.start <= overlap for a, b in pairwise(spans))
    covered = {at for start, end in spans for at in range(start, end)}
    assert not "".join(c for at, c in enumerate(document) if at not in covered).strip()
