"""Puts a whole text to a mask."""

from shortlist.errors import MaskError
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.constraint import Matcher, allows


def can_write(start: Matcher, vocabulary: Vocabulary, text: str) -> bool:
    matcher = start.copy()
    try:
        for token in vocabulary.spell(text):
            matcher.advance(token)
        return allows(matcher.allowed(), vocabulary.end_tokens[0])
    except MaskError:
        return False
