"""The adapter for kbnf, Formatron's engine, which serves templates and KBNF.

kbnf finishes at its first chance, so `[0-9]+` would end after one digit. Every grammar here is
therefore closed by a sentinel byte that no token holds: an answer may end where that would fit.
"""

import copy
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import kbnf
import numpy as np

from shortlist.errors import MaskError
from shortlist.model.vocabulary import Vocabulary

SENTINEL = "\0"
_ROOT = "shortlist_root"
_MOST_TOKENS_FOR_A_LITERAL = 32
_LONGEST_FORCED_RUN = 256

logging.getLogger("kbnf").setLevel(logging.CRITICAL)  # It warns of each byte that has no token.


def literal(text: str) -> str:
    """Quotes any text, or with `#` in front any regex."""
    plain = (c if c.isascii() and c.isalnum() else f"\\u{{{ord(c):x}}}" for c in text)
    return f"'{''.join(plain)}'"


def engine_config() -> kbnf.Config:
    config = kbnf.Config()
    engine = config.engine_config
    engine.cache_enabled = False  # It grows without bound, and every fork would copy it.
    config.engine_config = engine
    compression = config.compression_config
    # Each list of literals that it made into a regex would cost a pass over the vocabulary.
    compression.min_terminals = 1 << 30
    config.compression_config = compression
    return config


@contextmanager
def catching_panics() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not isinstance(error, ValueError) and type(error).__name__ != "PanicException":
            raise
        raise MaskError(" ".join(str(error).split())) from None


class KbnfVocabulary:
    """kbnf's view of one vocabulary. It takes a few tenths of a second, so build it once."""

    def __init__(
        self, vocabulary: Vocabulary, certain_tokens: Callable[[bytes], list[int]]
    ) -> None:
        self.plain = vocabulary
        self.certain_tokens = certain_tokens
        usable = {t: p for t, p in enumerate(vocabulary.pieces) if p and SENTINEL.encode() not in p}
        self.native = kbnf.Vocabulary({token: kbnf.Token(p) for token, p in usable.items()}, {})

    def matcher(self, grammar: str) -> "KbnfMatcher":
        config = engine_config()
        config.start_nonterminal = _ROOT
        closed = f"{grammar}\n{_ROOT} ::= start {literal(SENTINEL)};"
        with catching_panics():
            return KbnfMatcher(kbnf.Engine(closed, self.native, config), self)


class KbnfMatcher:
    def __init__(self, engine: kbnf.Engine, vocabulary: KbnfVocabulary) -> None:
        self._engine = engine
        self._vocabulary = vocabulary
        self._bits: bytes | None = None
        """The tokens that may follow, end tokens aside. Finding forced tokens needs them first."""

    def allowed(self) -> bytes:
        bits = bytearray(self._text_tokens())
        if self.can_end():
            for token in self._vocabulary.plain.end_tokens:
                bits[token // 8] |= 1 << token % 8
        return bytes(bits)

    def forced(self) -> list[int]:
        self._text_tokens()
        scout, run = self.copy(), b""
        while len(run) < _LONGEST_FORCED_RUN and (byte := scout._only_next_byte()):
            scout.feed(byte)
            run += byte
        if not run:
            return []
        if scout.is_complete() and _is_whole_text(run):
            return self._vocabulary.plain.spell(run.decode())
        return self._vocabulary.certain_tokens(run)

    def advance(self, token: int) -> None:
        self.feed(self._vocabulary.plain.pieces[token])

    def feed(self, data: bytes) -> None:
        self._bits = None
        with catching_panics():
            self._engine.try_accept_new_bytes(data)

    def is_complete(self) -> bool:
        return self.can_end() and not any(self._text_tokens())

    def can_end(self) -> bool:
        scout = self.copy()
        try:
            scout.feed(SENTINEL.encode())
        except MaskError:
            return False
        return bool(scout._engine.is_finished())

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._engine = copy.copy(self._engine)
        return twin

    def _text_tokens(self) -> bytes:
        if self._bits is None:
            words = np.zeros(len(self._vocabulary.plain.pieces) // 64 + 2, np.uint64)
            with catching_panics():
                self._engine.compute_allowed_token_ids()
                self._engine.fill_torch_bitmask(words.ctypes.data)
            self._bits = words.tobytes()
        return self._bits

    def _only_next_byte(self) -> bytes | None:
        self._text_tokens()
        if self._engine.get_number_of_allowed_token_ids() > _MOST_TOKENS_FOR_A_LITERAL:
            return None
        pieces = self._vocabulary.plain.pieces
        firsts = {pieces[t][:1] for t in self._engine.get_allowed_token_ids_from_last_computation()}
        return firsts.pop() if len(firsts) == 1 and not self.can_end() else None


def _is_whole_text(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data
