"""Cuts a document into pieces at paragraphs, or else at sentences, or else at words."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import regex

from shortlist.constraints.backends.libraries import Libraries
from shortlist.types.answer import Span

_MOST_CHARACTERS_PER_TOKEN = 8
"""A longer text is taken not to fit, which spares tokenizing it."""
_PIECES_PER_WINDOW = 3
_LONGEST_SENTENCE = 800
_BREAK = r"(?:\r\n?+|\n)"
_CLOSERS = r"""[\p{Pe}\p{Pf}"']*+"""
_END = regex.compile(
    rf"(?P<sentence>(?:[.!?]{_CLOSERS}(?!\S)|[\p{{STerm}}--[.!?]]{_CLOSERS})\s*+)"
    rf"|{_BREAK}[^\S\r\n]*+{_BREAK}\s*+",
    regex.VERSION1,
)
_ABBREVIATION = regex.compile(r"(?<=\b(?:\p{Lu}|Dr|Mrs?|Ms|Prof|St|No|Nr|Art|Fig))\.(?=\s\S)")
_AS_SPACES = str.maketrans("\r\n", "  ")


@dataclass(frozen=True)
class CutText:
    """A sandbox call that gives the pieces of a text. Raises RefusedText."""

    text: str
    most_tokens: int
    overlap_tokens: int

    @property
    def warm_up(self) -> "CutText":
        return CutText("", 1, 0)

    def run(self, libraries: Libraries) -> list[Span]:
        from semantic_text_splitter import TextSplitter  # Only a worker needs it.

        def size(text: str) -> int:
            is_too_long = len(text) > _MOST_CHARACTERS_PER_TOKEN * self.most_tokens
            return len(text) if is_too_long else len(libraries.vocabulary.tokenize(text))

        splitter = TextSplitter.from_callback(size, self.most_tokens, self.overlap_tokens)
        # To Unicode's rules, "Dr. J. Smith" is three sentences.
        chunks = splitter.chunk_indices(_unwrapped(_ABBREVIATION.sub(",", self.text)))
        return [Span(at, at + len(text)) for at, text in chunks if text.strip()]


async def cut(
    document: str, most: int, overlap: int, run: Callable[[CutText], Awaitable[list[Span]]]
) -> list[Span]:
    """Every word of the document is in a piece of at most `most` tokens.

    It is cut a window at a time, so that the time grows in step with its length.
    """
    pieces: list[Span] = []
    start, window = 0, _PIECES_PER_WINDOW * _MOST_CHARACTERS_PER_TOKEN * most
    while start < len(document):
        found = await run(CutText(document[start : start + window], most, overlap))
        pieces += (Span(start + span.start, start + span.end) for span in found)
        start += window
        if start < len(document) and found and found[-1].start:
            start = pieces.pop().start  # The window may have ended it.
    return pieces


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
