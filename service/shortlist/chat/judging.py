"""What a judge is shown, and which tokens answer it."""

import re
from collections.abc import Sequence
from functools import cached_property

from shortlist.chat.renderer import ChatRenderer
from shortlist.types.request import Message

_ROLE = "You judge texts, and answer Yes or No."
_SHORT_CHARACTERS = 200
_BETWEEN_SENTENCES = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n")
_QUESTION_MARKS = ("?", "\uff1f", "\u061f")


def wording(question: str, text: str) -> tuple[str, str]:
    """The instructions, and the user's message.

    A question must follow its text: before it, small models answer little better than chance.
    So a long one is read once, as a prefix of all the texts, and only its point is put again.
    """
    instructions, question = _ROLE, question.strip()
    if len(question) > _SHORT_CHARACTERS:
        instructions = f"{_ROLE}\n\n{question}"
        sentences = [each.strip() for each in _BETWEEN_SENTENCES.split(question) if each]
        asking = [each for each in sentences if each.endswith(_QUESTION_MARKS)]
        question = (asking or sentences)[-1][-_SHORT_CHARACTERS:]
    return instructions, f'Text: "{text.strip()}"\n\n{question}'


class JudgePrompts:
    def __init__(self, renderer: ChatRenderer) -> None:
        self._renderer = renderer
        self._vocabulary = renderer.vocabulary

    @cached_property
    def yes_and_no(self) -> tuple[Sequence[int], Sequence[int]]:
        return self._starts_of("Yes"), self._starts_of("No")

    def tokens(self, question: str, text: str) -> list[int]:
        """Raises RefusedText, or InvalidRequest if the model has no chat."""
        instructions, asked = wording(question, text)
        messages = self._renderer.with_instructions([Message("user", asked)], instructions)
        return self._renderer.tokens(messages, reasoning=False)

    def _starts_of(self, word: str) -> list[int]:
        """The tokens that are the word in any case, and the one that it starts with."""
        pieces, plain = enumerate(self._vocabulary.pieces), word.lower().encode()
        whole = (token for token, piece in pieces if piece.strip().lower() == plain)
        return sorted({*whole, self._vocabulary.spell(word)[0]})
