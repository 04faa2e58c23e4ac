"""What a judge is shown, and which tokens answer it."""

from collections.abc import Sequence
from functools import cached_property

from shortlist.chat.renderer import ChatRenderer
from shortlist.types.request import Message

_WORDING = "{question} Answer Yes or No.\n\nText: {text}"
"""The question comes first, so that its rows serve every text."""


class JudgePrompts:
    def __init__(self, renderer: ChatRenderer) -> None:
        self._renderer = renderer
        self._vocabulary = renderer.vocabulary

    @cached_property
    def yes_and_no(self) -> tuple[Sequence[int], Sequence[int]]:
        return self._starts_of("Yes"), self._starts_of("No")

    def tokens(self, question: str, text: str) -> list[int]:
        """Raises RefusedText, or InvalidRequest if the model has no chat."""
        content = _WORDING.format(question=question.strip(), text=text.strip())
        return self._renderer.tokens([Message("user", content)], reasoning=False)

    def _starts_of(self, word: str) -> list[int]:
        """The tokens that are the word in any case, and the one that it starts with."""
        pieces, plain = enumerate(self._vocabulary.pieces), word.lower().encode()
        whole = (token for token, piece in pieces if piece.strip().lower() == plain)
        return sorted({*whole, self._vocabulary.spell(word)[0]})
