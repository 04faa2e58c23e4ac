"""Lets the first draw replace a prompt's last token, which may be the start of a longer one.

This is token healing. The text of that last token is the stub. The model reads the prompt without
it, and draws among the tokens that start with the stub. If it draws the original token, the prompt
stands as it was. Otherwise the rest of the drawn token, after the stub, begins the answer.
"""

from bisect import bisect_right
from contextlib import suppress
from functools import lru_cache
from itertools import islice, takewhile

import numpy as np
from numpy.typing import NDArray

from shortlist.errors import MaskError
from shortlist.model.protocol import Logits
from shortlist.model.vocabulary import RefusedText, Vocabulary
from shortlist.types.constraint import RESERVED, Matcher

_MOST_TRIALS = 32
_FEW_TOKENS = 32
_NEGLIGIBLE = 10.0
"""A token whose logit is this far below an allowed token's is not worth trying on the matcher."""


class Healing:
    def __init__(self, vocabulary: Vocabulary, token: int, heads: dict[int, int]) -> None:
        """`heads` maps each longer token to the longest token that its rest starts with."""
        self.token = token
        self.stub = vocabulary.pieces[token]
        self.tokens = np.array(sorted([token, *heads]))
        """The tokens that the first draw may give."""
        self._vocabulary = vocabulary
        self._first_before = lru_cache(maxsize=8 * _FEW_TOKENS)(self._first_of_spelling)
        self._longer, self._heads = np.array([*heads]), np.array([*heads.values()])
        self._first_bytes = np.array([self.rest(each)[0] for each in heads], np.uint8)
        self._is_whole = np.array([self.rest(t) == vocabulary.pieces[h] for t, h in heads.items()])

    def rest(self, token: int) -> bytes:
        return self._vocabulary.pieces[token][len(self.stub) :]

    def steps(self, token: int) -> list[int]:
        """The byte tokens that advance a matcher past a token's rest."""
        return [self._vocabulary.byte_tokens[byte] for byte in self.rest(token)]

    def spell(self, text: str) -> list[int]:
        """An answer's tokens, the first of which starts with the stub. Raises RefusedText."""
        tokens = self._vocabulary.spell(self.stub.decode() + text)
        if tokens[0] in self.tokens:
            return tokens
        return [self.token, *self._vocabulary.spell(text)]

    def allowed(self, matcher: Matcher | None, logits: Logits) -> bytes:
        """The first draw's mask, in the form of `Matcher.allowed`."""
        flags = np.zeros(len(logits), np.bool_)
        flags[self._taken_by(matcher, logits) if matcher else self.tokens] = True
        return np.packbits(flags, bitorder="little").tobytes()

    def _taken_by(self, matcher: Matcher, logits: Logits) -> NDArray[np.intp]:
        """The mask decides for a rest that is one token. The likeliest other rests are tried."""
        bits = np.frombuffer(matcher.allowed(), np.uint8)
        mask = np.unpackbits(bits, count=len(logits), bitorder="little").view(np.bool_)
        is_possible = mask[self._heads]
        is_sure = is_possible & self._is_whole
        if mask.sum() == 1:  # A forced text, of which the mask allows one spelling only.
            start = self._vocabulary.pieces[int(mask.argmax())][:1]
            is_possible = np.isin(self._first_bytes, list(start))
        allowed = np.append(self._longer[is_sure], self._usual_firsts(np.flatnonzero(mask)))
        doubtful = self._longer[is_possible & ~is_sure]
        doubtful = doubtful[logits[doubtful] > logits[allowed].max(initial=-np.inf) - _NEGLIGIBLE]
        likeliest = doubtful[np.argsort(-logits[doubtful], kind="stable")[:_MOST_TRIALS]]
        passed = likeliest[[self._takes(matcher, token) for token in likeliest]]
        return np.append(allowed, passed)

    def _usual_firsts(self, allowed: NDArray[np.intp]) -> NDArray[np.intp]:
        """The first token of the stub followed by each allowed token, as tokenized.

        The prompt's own token is allowed only in this way. A lone space is likely before digits,
        and must not bring that probability to a choice between words.
        """
        if len(allowed) > _FEW_TOKENS:
            return np.array([self.token])
        return np.array([self._first_before(token) for token in allowed.tolist()], np.intp)

    def _first_of_spelling(self, token: int) -> int:
        try:
            return self.spell(self._vocabulary.pieces[token].decode())[0]
        except (UnicodeDecodeError, RefusedText):
            return self.token

    def _takes(self, matcher: Matcher, token: int) -> bool:
        with suppress(MaskError):
            scout = matcher.copy()
            for step in self.steps(token):
                scout.advance(step)
            return scout.is_complete() or any(scout.allowed())
        return False


class Healer:
    """Finds a token's Healing, and caches it. Any thread may use it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._token_of = {piece: token for token, piece in enumerate(vocabulary.pieces) if piece}
        self._pieces = sorted(self._token_of)
        self.of = lru_cache(maxsize=1024)(self._of)

    def _of(self, token: int) -> Healing | None:
        """None if no longer token starts with this one, or if it is not whole characters."""
        stub = self._vocabulary.pieces[token]
        if not stub or stub.decode(errors="ignore").encode() != stub:
            return None
        later = islice(self._pieces, bisect_right(self._pieces, stub), None)
        rests = (piece[len(stub) :] for piece in takewhile(lambda p: p.startswith(stub), later))
        heads = {self._token_of[stub + r]: self._head(r) for r in rests if self._is_feedable(r)}
        return Healing(self._vocabulary, token, heads) if heads else None

    def _is_feedable(self, rest: bytes) -> bool:
        return RESERVED.encode() not in rest and self._vocabulary.byte_tokens.keys() >= set(rest)

    def _head(self, text: bytes) -> int:
        while text not in self._token_of:
            text = text[:-1]
        return self._token_of[text]
