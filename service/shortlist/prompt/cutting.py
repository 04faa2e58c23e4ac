"""Cuts a document into pieces at paragraphs, or else at sentences, or else at words."""

from collections.abc import Callable, Iterator

import regex
from semantic_text_splitter import TextSplitter

from shortlist.types.answer import Span

_MOST_CHARACTERS_PER_TOKEN = 8
"""A longer text is taken not to fit, which spares tokenizing it."""
_PIECES_PER_WINDOW = 8
_LONGEST_SENTENCE = 800
_BREAK = r"(?:\r\n?+|\n)"
_CLOSERS = r"""[\p{Pe}\p{Pf}"']*+"""
_END = regex.compile(
    rf"(?P<sentence>(?:[.!?]{_CLOSERS}(?!\S)|[\p{{STerm}}--[.!?]]{_CLOSERS})\s*+)"
    rf"|{_BREAK}[^\S\r\n]*+{_BREAK}\s*+",
    regex.VERSION1,
)
_AS_SPACES = str.maketrans("\r\n", "  ")


def cut(
    document: str, count_tokens: Callable[[str], int], most: int, overlap: int
) -> Iterator[list[Span]]:
    """Yields the pieces in order, a few at a time. Every word of the document is in one."""

    def size(text: str) -> int:
        is_too_long = len(text) > _MOST_CHARACTERS_PER_TOKEN * most
        return len(text) if is_too_long else count_tokens(text)

    splitter = TextSplitter.from_callback(size, most, overlap)
    window, start = _PIECES_PER_WINDOW * _MOST_CHARACTERS_PER_TOKEN * most, 0
    while start < len(document):
        chunks = splitter.chunk_indices(_unwrapped(document[start : start + window]))
        pieces = [Span(start + at, start + at + len(text)) for at, text in chunks if text.strip()]
        start += window
        if start < len(document) and pieces and pieces[-1].start > start - window:
            start = pieces.pop().start  # The window may have ended it.
        yield pieces


def _unwrapped(text: str) -> str:
    """Turns each line break inside a sentence into spaces, so that no offset changes.

    The splitter would rather cut at a line break than at the end of a sentence, and a PDF or an
    email has them everywhere. Lines that are no sentences, as in a table, keep their breaks.
    """
    parts, start = [], 0
    for end in _END.finditer(text):
        before = text[start : end.start()]
        is_sentence = end["sentence"] and len(before) <= _LONGEST_SENTENCE
        parts += [before.translate(_AS_SPACES) if is_sentence else before, end[0]]
        start = end.end()
    return "".join([*parts, text[start:]])
