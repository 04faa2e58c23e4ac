"""Puts a text to a constraint's mask and to its verdict, on a vocabulary of bytes."""

import json

from harness.masks import can_write
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.kinds import JsonSchema
from shortlist.types.answer import Answer
from tests.support.scripted import END, PIECES, VOCABULARY

LIBRARIES = Libraries(VOCABULARY)
_WEIGHTS = [30 if piece in b'"]},.@' else 1 if piece.isascii() else 0.02 for piece in PIECES]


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
            allowed = _tokens(matcher, text)
            weights = [_WEIGHTS[token] for token in allowed]
            if not PIECES[token := chance.choices(allowed, weights)[0]]:
                break
            matcher.advance(token)
            text += PIECES[token]
        return text.decode()

    def everything(self):
        """All the texts that the mask allows, if they are few."""
        texts, pending = set(), [(self.mask.start, b"")]
        for matcher, text in pending:
            for token in _tokens(matcher, text):
                if token < END:
                    pending.append((onward := matcher.copy(), text + PIECES[token]))
                    onward.advance(token)
                elif token == END:
                    texts.add(text.decode())
        return texts

    def is_valid(self, text):
        return isinstance(self.verify(text), Answer)

    def accepts(self, text):
        """For a constraint that is wholly masked, on which the two must agree."""
        assert self.can_write(text) == self.is_valid(text), (text, self.verify(text))
        return self.is_valid(text)


def _tokens(matcher, text):
    bits = int.from_bytes(matcher.allowed(), "little")
    tokens = [token for token in range(len(PIECES)) if bits >> token & 1]
    assert tokens, f"a dead end after {text}"
    return tokens


def dumps(value):
    return json.dumps(value, ensure_ascii=False)
