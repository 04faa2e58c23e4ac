"""What a judge is shown, and which tokens answer it.

The text is the user's turn, and the question starts the assistant's. So the judges of one text
share a prefix, and differ only at the end. With the question first, small models answer little
better than chance.
"""

from collections.abc import Sequence
from functools import cached_property

import regex

from shortlist.prompt.examples import with_examples
from shortlist.prompt.renderer import ChatRenderer, with_instructions
from shortlist.prompt.variables import date_variables
from shortlist.request import Message

INSTRUCTIONS = "The user gives a text. Ask a question about it, and answer with Yes or No."
_EXAMPLES = (
    ("The kitten chased a ball of wool.", "Is it about animals? Yes"),
    ("Stir the flour into the melted butter.", "Is it about sport? No"),
    ("Get out of my way, you fool.", "Is it polite? No"),
    ("She painted the old gate green.", "Does it mention a colour? Yes"),
)
_SHORT_CHARACTERS = 200
_QUESTION_MARKS = ("?", "\uff1f", "\u061f")
_BETWEEN_SENTENCES = regex.compile(r"(?<=\p{Ll}{3}\.|[!?]) |(?<=[\u3002\uff01\uff1f])|\n")


def wording(question: str, text: str) -> tuple[tuple[Message, ...], str]:
    """The conversation, and the start of the assistant's reply.

    A question that is long, or that does not end in a question mark, is put before every text.
    Only its last asking sentence then follows the text.
    """
    question, text = question.strip(), text.strip()
    point = question
    if len(question) > _SHORT_CHARACTERS or not question.endswith(_QUESTION_MARKS):
        sentences = list(filter(None, map(str.strip, _BETWEEN_SENTENCES.split(question))))
        asking = [each for each in sentences if each.endswith(_QUESTION_MARKS)]
        point = (asking or sentences)[-1][-_SHORT_CHARACTERS:]
    shown = text if point == question else f"{question}\n\nText: {text}"
    point = point if point.endswith(_QUESTION_MARKS) else f"{point.rstrip('.')}?"
    return with_examples([Message("user", shown)], _EXAMPLES), point


class JudgePrompts:
    def __init__(self, renderer: ChatRenderer) -> None:
        self._renderer = renderer
        self._vocabulary = renderer.vocabulary

    @cached_property
    def yes_and_no(self) -> tuple[Sequence[int], Sequence[int]]:
        return self._starts_of("Yes"), self._starts_of("No")

    def tokens(self, question: str, text: str, date: str = "") -> list[int]:
        """Raises RefusedText, or InvalidRequest if the model has no chat."""
        messages, point = wording(question, text)
        messages = (*with_instructions(messages, INSTRUCTIONS), Message("assistant", point))
        rendered = self._renderer.render(messages, continues=True, variables=date_variables(date))
        return self._renderer.tokenize(rendered).tokens

    def _starts_of(self, word: str) -> list[int]:
        """The tokens that spell the word in any case, and the first token of its usual spelling."""
        pieces, plain = enumerate(self._vocabulary.pieces), word.lower().encode()
        whole = (token for token, piece in pieces if piece.strip().lower() == plain)
        return sorted({*whole, self._vocabulary.spell(word)[0]})
