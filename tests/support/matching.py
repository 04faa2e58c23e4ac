"""Puts a text to a constraint's mask and to its verdict, on a vocabulary of bytes."""

import json

from benchmarks.schemas import can_write
from shortlist.constraints.masks import Masks
from shortlist.constraints.verdict import judge_for
from shortlist.types.answer import Answer
from shortlist.types.constraint import JsonSchema
from tests.support.scripted import VOCABULARY

MASKS = Masks(VOCABULARY)


class Compiled:
    def __init__(self, constraint, source=""):
        if isinstance(constraint, dict | bool):
            constraint = JsonSchema(json.dumps(constraint))
        self.judge = judge_for(constraint, source)
        self.mask = MASKS.compile(constraint, source)

    def can_write(self, text):
        return can_write(self.mask.start, VOCABULARY, text)

    def is_valid(self, text):
        return isinstance(self.judge(text), Answer)

    def accepts(self, text):
        """For a constraint that is wholly masked, on which the two must agree."""
        assert self.can_write(text) == self.is_valid(text), (text, self.judge(text))
        return self.is_valid(text)


def dumps(value):
    return json.dumps(value, ensure_ascii=False)
