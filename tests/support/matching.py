"""Puts a text to a constraint's mask and to its verdict, on a vocabulary of bytes."""

import json

from harness.masks import can_write
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.kinds import JsonSchema
from shortlist.types.answer import Answer
from tests.support.scripted import VOCABULARY

LIBRARIES = Libraries(VOCABULARY)


class Compiled:
    def __init__(self, constraint, source=""):
        if isinstance(constraint, dict | bool):
            constraint = JsonSchema(json.dumps(constraint))
        self.verify = constraint.verifier(source)
        self.mask = constraint.compile(LIBRARIES, source)

    def can_write(self, text):
        return can_write(self.mask.start, VOCABULARY, text)

    def is_valid(self, text):
        return isinstance(self.verify(text), Answer)

    def accepts(self, text):
        """For a constraint that is wholly masked, on which the two must agree."""
        assert self.can_write(text) == self.is_valid(text), (text, self.verify(text))
        return self.is_valid(text)


def dumps(value):
    return json.dumps(value, ensure_ascii=False)
