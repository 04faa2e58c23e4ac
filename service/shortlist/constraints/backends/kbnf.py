"""The adapter for kbnf, Formatron's engine, which serves templates and KBNF.

kbnf finishes at its first chance, so `[0-9]+` would end after one digit. Every grammar here is
therefore closed by the reserved byte, which no token holds: an answer may end where that would fit.
"""

import copy
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import kbnf
import numpy as np

from shortlist.constraints.backends.libraries import TooLarge
from shortlist.errors import MaskError
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.constraint import RESERVED

_ROOT = "shortlist_root"
_MOST_TOKENS_FOR_A_LITERAL = 32
_LONGEST_FORCED_RUN = 256
_BYTES_TIMES_TOKENS = 800_000_000
"""kbnf tries each token in each state of each regex. This much work takes about 0.1 s."""
_MOST_REGEX_BYTES = 64_000
_UNREAD = re.compile(r'VerboseError \{ errors: \[\("((?:\\.|[^"\\])*+)"')
"""A syntax error is a dump of the parser's stack, which starts with the rest of the grammar."""

logging.getLogger("kbnf").setLevel(logging.CRITICAL)  # It warns of each byte that has no token.


def literal(text: str) -> str:
    """A KBNF string for any text. With `#` in front, it is a regex."""
    plain = (c if c.isascii() and c.isalnum() else f"\\u{{{ord(c):x}}}" for c in text)
    return f"'{''.join(plain)}'"


@contextmanager
def catching_panics() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not isinstance(error, ValueError) and type(error).__name__ != "PanicException":
            raise
        if "exceeded size limit" in str(error):
            raise TooLarge from None
        raise MaskError(" ".join(str(error).split())) from None


class KbnfVocabulary:
    """kbnf's view of one vocabulary. It takes a few tenths of a second, so build it once."""

    def __init__(
        self, vocabulary: Vocabulary, certain_tokens: Callable[[bytes], list[int]]
    ) -> None:
        self.plain = vocabulary
        self.certain_tokens = certain_tokens
        usable = {t: p for t, p in enumerate(vocabulary.pieces) if p and RESERVED.encode() not in p}
        self.native = kbnf.Vocabulary({token: kbnf.Token(p) for token, p in usable.items()}, {})

    def config(self, regexes: int | None) -> kbnf.Config:
        """`regexes` is how many share the size budget. None lifts it, and makes each mask slow."""
        config = kbnf.Config()
        engine, regex = config.engine_config, config.regex_config
        compression = config.compression_config
        engine.cache_enabled = False  # The cache has no bound, and every copy would copy it.
        # Compressing a list of literals into a regex would cost a pass over the vocabulary.
        compression.min_terminals = 1 << 30
        if regexes is None:
            regex.min_tokens_required_for_eager_regex_cache = None
            engine.rejected_token_prefix_cache_enabled = False  # It seldom hits.
        else:
            budget = min(_BYTES_TIMES_TOKENS // len(self.plain.pieces), _MOST_REGEX_BYTES)
            regex.max_memory_usage = budget // max(regexes, 1)
            regex.min_tokens_required_for_eager_regex_cache = 0  # Otherwise each use recomputes.
        config.engine_config, config.regex_config = engine, regex
        config.compression_config = compression
        return config

    def matcher(self, grammar: str, regexes: int | None) -> "KbnfMatcher":
        config = self.config(regexes)
        config.start_nonterminal = _ROOT
        closed = f"{grammar}\n{_ROOT} ::= start {literal(RESERVED)};"
        try:
            with catching_panics():
                return KbnfMatcher(kbnf.Engine(closed, self.native, config), self)
        except MaskError as error:
            if not (unread := _UNREAD.search(str(error))):
                raise
            line = closed.count("\n") + 1 - re.findall(r"\\.", unread[1]).count(r"\n")
            hint = "is a `;` missing, or is there a lone backslash?"
            raise MaskError(f"at line {line}: it cannot be read from here; {hint}") from None


class KbnfMatcher:
    def __init__(self, engine: kbnf.Engine, vocabulary: KbnfVocabulary) -> None:
        self._engine = engine
        self._vocabulary = vocabulary
        self._bits: bytes | None = None
        """The mask without end tokens, once computed. Finding forced tokens needs it first."""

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
        if scout.is_complete() and run.decode(errors="ignore").encode() == run:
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

    def takes(self, data: bytes) -> bool:
        return self._after(data) is not None

    def can_end(self) -> bool:
        scout = self._after(RESERVED.encode())
        return bool(scout and scout._engine.is_finished())

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._engine = copy.copy(self._engine)
        return twin

    def _after(self, data: bytes) -> Self | None:
        scout = self.copy()
        try:
            scout.feed(data)
        except MaskError:
            return None
        return scout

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
        return firsts.pop() if len(firsts) == 1 and not self.takes(RESERVED.encode()) else None
