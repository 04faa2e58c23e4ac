"""Puts a whole text to a mask."""

from shortlist.errors import MaskError
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.matcher import Matcher


def can_write(start: Matcher, vocabulary: Vocabulary, text: str) -> bool:
    matcher = start.copy()
    try:
        for token in vocabulary.spell(text):
            matcher.advance(token)
        end = vocabulary.end_tokens[0]
        return bool(matcher.allowed()[end // 8] >> end % 8 & 1)
    except MaskError:
        return False
