"""Keeps what a caller wrote as text, on its way through a template and the tokenizer.

A mark goes in after each character that could start a special token. So nothing in the text looks
like one, to the template or to the split at special tokens, however the template cuts or joins it.
"""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cache, partial
from string import whitespace
from typing import Any, NamedTuple, Self

from shortlist.model.vocabulary import Spellings, Vocabulary

# Each is half a surrogate pair, which no request can hold.
_MARK, _START_OF_A_QUESTION = "\ud800", "\ud801"
_QUOTED_COMMAND = re.compile(r"""["'](/[a-z_]{2,})["']""")
_WORD = re.compile(r"\w+")
_ESCAPED_MARK = re.compile(r"\\ud800(?!\\ud[c-f])")
"""A mark as Python's `repr` and ASCII-only JSON write it."""
_FIRST_LETTER = re.compile(r"\S")
_KEYWORDS = {
    *("type", "function", "name", "description", "parameters", "properties", "required", "items"),
    *("enum", "const", "default", "nullable", "title", "format", "additionalProperties"),
    *("anyOf", "oneOf", "allOf", "$ref", "$defs"),
    *("string", "integer", "number", "boolean", "array", "object", "null"),
}
_BRACKET = re.compile("[][<>|\uff5c]")
_HTML_TAG = re.compile("</?[a-z][a-z0-9]*>")


@dataclass(frozen=True)
class MarkedText:
    marked: str

    @classmethod
    def rendered(cls, text: str) -> Self:
        return cls(_ESCAPED_MARK.sub(_MARK, text))

    @property
    def plain(self) -> str:
        return self.marked.replace(_MARK, "").replace(_START_OF_A_QUESTION, "")


class Tokenized(NamedTuple):
    tokens: list[int]
    questions: list[int]
    """For each user's message, how many of the tokens do not depend on its text."""


class Escaper:
    def __init__(self, vocabulary: Vocabulary, template: str) -> None:
        """`template` is all the text that the chat template may write."""
        self._vocabulary = vocabulary
        added = vocabulary.added.items()
        self.specials = {t: token for t, token in added if _is_marker(t, template)}
        """The tokens that only a template may write, by spelling."""
        self.specials |= vocabulary.controls
        self.tokens = frozenset(self.specials.values())
        self._spellings = Spellings(self.specials)
        self._first_characters = {spelling[0] for spelling in self.specials}
        self._eats_whitespace = cache(self._probe_whitespace)
        self.commands = sorted({"/think", "/no_think", *_QUOTED_COMMAND.findall(template)})
        """Words such as `/no_think`, which a template or a model may obey in a message."""
        self._command = re.compile(f"/(?={'|'.join(each[1:] for each in self.commands)})")
        in_specials = {word for spelling in self.specials for word in _WORD.findall(spelling)}
        self._template_words = {*_WORD.findall(template)} - in_specials

    def marked(self, text: str, *, is_question: bool = False) -> str:
        """Whitespace at either end stays outside the marks, where a template can trim it."""
        if not (core := text.strip()):
            return text
        before, _, after = text.partition(core)
        start = _START_OF_A_QUESTION if is_question else _MARK
        return before + start + self._marked_within(core) + after

    def marked_json(self, value: Any, kept: Container[str] = _KEYWORDS) -> Any:
        """Marks the strings in JSON, so that a template can still sort keys and find `kept`."""
        mark = partial(self.marked_json, kept=kept)
        match value:
            case str() if value not in kept:
                return _FIRST_LETTER.sub(rf"\g<0>{_MARK}", self._marked_within(value), count=1)
            case list():
                return [*map(mark, value)]
            case dict():
                return {mark(key): mark(each) for key, each in value.items()}
        return value

    def marked_data(self, value: Any) -> Any:
        """Marks JSON in which the template may look for any word of its own, such as `text`."""
        return self.marked_json(value, self._template_words)

    def _marked_within(self, text: str) -> str:
        for character in self._first_characters:
            text = text.replace(character, character + _MARK)
        return self._command.sub(f"/{_MARK}", text).replace("\\ud800", f"\\{_MARK}ud800")

    def tokenize(self, text: MarkedText) -> Tokenized:
        """Tokenizes as llama.cpp would, except that a caller's text never gives special tokens."""
        self._vocabulary.screen(text.plain)
        tokens: list[int] = []
        questions = []
        for stretch, special in self._stretches(text.marked):
            *earlier, _ = stretch.split(_START_OF_A_QUESTION)
            if earlier:  # Where no special token parts two turns, only the last is found.
                before = self._as_text(MarkedText("".join(earlier)).plain)
                questions.append(len(tokens) + len(before) - 1)  # The last may merge with it.
            tokens += [*self._as_text(MarkedText(stretch).plain), *special]
        return Tokenized(tokens, questions)

    def spell(self, text: str) -> list[int]:
        """Tokens for a template's own text, as the continuation of something."""
        stretches = self._stretches(text)
        return [t for plain, special in stretches for t in self._vocabulary.spell(plain) + special]

    def _stretches(self, text: str) -> Iterator[tuple[str, list[int]]]:
        """The text between special tokens, each stretch with the token after it, if any."""
        previous = ""
        for stretch, spelling in self._spellings.split(text):
            if previous and self._eats_whitespace(previous):
                stretch = stretch.lstrip(whitespace)
            yield stretch, [self.specials[spelling]] if spelling else []
            previous = spelling

    def _probe_whitespace(self, spelling: str) -> bool:
        return len(self._vocabulary.tokenize(f"{spelling} ", parse_control=True)) == 1

    def _as_text(self, text: str) -> list[int]:
        """llama.cpp finds added tokens in any text, so such a text reaches it in parts."""
        vocabulary = self._vocabulary
        if self.tokens.isdisjoint(tokens := vocabulary.tokenize(text) if text else []):
            return tokens
        cuts = [match.start() + 1 for match in self._spellings.matches(text, overlapping=True)]
        first, *rest = (text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
        return vocabulary.tokenize(first) + [t for part in rest for t in vocabulary.spell(part)]


def _is_marker(spelling: str, template: str) -> bool:
    """Whether an added token is markup. Runs of spaces and Gemma's HTML tags are ordinary text."""
    if _HTML_TAG.fullmatch(spelling):
        return spelling.replace("/", "") in template.replace("/", "")
    return len(spelling) > 1 and bool(_BRACKET.search(spelling))
