"""Puts a text to a constraint's mask and to its verdict, on a vocabulary of bytes."""

import json

from harness.masks import can_write
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.kinds import JsonSchema
from shortlist.types.answer import Answer
from tests.support.scripted import PIECES, VOCABULARY

LIBRARIES = Libraries(VOCABULARY)


class Compiled:
    def __init__(self, constraint, source=""):
        if isinstance(constraint, dict | bool):
            constraint = JsonSchema(json.dumps(constraint))
        self.verify = constraint.verifier(source)
        self.mask = constraint.compile(LIBRARIES, source)

    def can_write(self, text):
        return can_write(self.mask.start, VOCABULARY, text)

    def write(self, chance):
        """A random text that the mask allows. It likes to close things, so that it ends."""
        matcher, text = self.mask.start.copy(), b""
        while not matcher.is_complete():
            bits = int.from_bytes(matcher.allowed(), "little")
            allowed = [t for t, piece in enumerate(PIECES) if bits >> t & 1 and piece.isascii()]
            weights = [30 if PIECES[token] in b'"]},' else 1 for token in allowed]
            matcher.advance(token := chance.choices(allowed, weights)[0])
            text += PIECES[token]
        return text.decode()

    def is_valid(self, text):
        return isinstance(self.verify(text), Answer)

    def accepts(self, text):
        """For a constraint that is wholly masked, on which the two must agree."""
        assert self.can_write(text) == self.is_valid(text), (text, self.verify(text))
        return self.is_valid(text)


def dumps(value):
    return json.dumps(value, ensure_ascii=False)
