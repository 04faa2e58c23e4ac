"""Reads a model's vocabulary from llama.cpp, and guards llama.cpp's tokenizer.

All tokenizing goes through here, since some texts would crash that tokenizer or stall it.
"""

import ctypes
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import llama_cpp as llama
import numpy as np

from shortlist.limits import MAX_REGEX_STRETCHES, MAX_SPECIAL_COMPARISONS, MAX_SPECIAL_TOKENS
from shortlist.model.runs import limited_runs, longest_run
from shortlist.model.vocabulary import RefusedText, Spellings, Vocabulary

_HIDDEN = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN

_SHALLOW_RUN = 1024
"""A run of characters this short fits any thread's stack, and a text this short is fast."""
_DEEP_STACK_BYTES = 128 << 20  # Built by GCC 12, std::regex takes 21 MB for the longest run.
_SLICE = 1 << 14
_MARGIN = 2  # Cutting a text into slices changes its count of tokens by far less.
_NEED_EVERY_BYTE = (llama.LLAMA_VOCAB_TYPE_SPM, llama.LLAMA_VOCAB_TYPE_RWKV)
"""Given a byte with no token, SPM aborts the process and RWKV may never return."""

_changing_stack_size = threading.Lock()


def read_vocabulary(vocab: llama.llama_vocab_p, pre_tokenizer: str) -> Vocabulary:
    tokens = range(llama.llama_vocab_n_tokens(vocab))
    ends = tuple(token for token in tokens if llama.llama_vocab_is_eog(vocab, token))
    attributes = [llama.llama_vocab_get_attr(vocab, token) for token in tokens]
    controls = {token for token in tokens if attributes[token] & _HIDDEN} | {*ends}
    added = {t for t in tokens if attributes[t] & llama.LLAMA_TOKEN_ATTR_USER_DEFINED}
    buffer = ctypes.create_string_buffer(1 << 16)

    def piece(token: int) -> bytes:
        size = llama.llama_token_to_piece(vocab, token, buffer, len(buffer), 0, False)
        return ctypes.string_at(buffer, size)

    def by_spelling(some: set[int]) -> dict[str, int]:
        return {text: token for token in some if (text := spelling(vocab, token))}

    pieces = [b"" if token in controls else piece(token) for token in tokens]
    tokenizer = NativeTokenizer(vocab, pre_tokenizer, pieces, [*by_spelling(controls | added)])
    return Vocabulary(
        pieces=pieces,
        end_tokens=ends,
        tokenize=tokenizer,
        controls=by_spelling(controls),
        added=by_spelling(added - controls),
        suppressed=_suppressed(vocab),
        bos=llama.llama_vocab_bos(vocab) if llama.llama_vocab_get_add_bos(vocab) else None,
        screen=tokenizer.screen,
        overflow=tokenizer.overflow,
    )


def spelling(vocab: llama.llama_vocab_p, token: int) -> str:
    """A token's spelling in the vocabulary. It is empty for -1, which means no token."""
    return str(llama.llama_vocab_get_text(vocab, token), errors="replace") if token >= 0 else ""


def _suppressed(vocab: llama.llama_vocab_p) -> tuple[int, ...]:
    count = ctypes.c_int32()
    tokens = llama.llama_vocab_get_suppress_tokens(vocab, ctypes.pointer(count))
    return tuple(tokens[: count.value]) if tokens else ()


class NativeTokenizer:
    def __init__(
        self,
        vocab: llama.llama_vocab_p,
        pre_tokenizer: str,
        pieces: Sequence[bytes],
        special_spellings: Sequence[str],
    ) -> None:
        self._vocab = vocab
        kind = llama.llama_vocab_type(vocab)
        self._runs = limited_runs(pre_tokenizer) if kind == llama.LLAMA_VOCAB_TYPE_BPE else ()
        self._specials = Spellings(special_spellings)
        self._specials_by_first_byte = np.bincount(
            np.array([spelling.encode()[0] for spelling in special_spellings], np.uint8),
            minlength=256,
        )
        lacks_bytes = len({piece for piece in pieces if len(piece) == 1}) < 256
        self._pieces = frozenset(pieces) if lacks_bytes and kind in _NEED_EVERY_BYTE else None
        """All the pieces, if some bytes have no token and so some characters cannot be spelled."""

    def __call__(self, text: str, /, *, parse_control: bool = False) -> list[int]:
        if self.screen(text) > _SHALLOW_RUN:
            return _on_a_deep_stack(lambda: self._tokenize(text, parse_control))
        return self._tokenize(text, parse_control)

    def screen(self, text: str) -> int:
        """Raises RefusedText for an unsafe text. Returns the longest run that may need stack."""
        if self._pieces is not None:
            _require_spellable(text, self._pieces)
        if len(text) <= _SHALLOW_RUN:
            return 0
        longest = longest_run(text, self._runs) if self._runs else 0
        self._require_few_comparisons(text)
        self._require_few_specials(text)
        return longest

    def overflow(self, text: str, room: int) -> int | None:
        """See `Vocabulary.overflow`. Counting by slices stops early in a huge text."""
        if len(text) <= _SLICE:
            return None
        self.screen(text)
        count = 0
        for start in range(0, len(text), _SLICE):
            stretches = self._specials.split(text[start : start + _SLICE])
            count += len(self(" ".join(plain for plain, _ in stretches if plain)))
            if count > _MARGIN * room:
                return min(start + _SLICE, len(text))
        return None

    def _require_few_specials(self, text: str) -> None:
        """llama.cpp splits at special tokens in quadratic time, and compiles a regex per piece."""
        stretches = 0
        for specials, (plain, _) in enumerate(self._specials.split(text)):
            stretches += bool(plain)
            if specials > MAX_SPECIAL_TOKENS:
                raise RefusedText(f"has more special tokens than the limit of {MAX_SPECIAL_TOKENS}")
            if self._runs and stretches > MAX_REGEX_STRETCHES:
                raise RefusedText(
                    "has too many stretches of text between special tokens; "
                    f"this model's tokenizer takes at most {MAX_REGEX_STRETCHES}"
                )

    def _require_few_comparisons(self, text: str) -> None:
        """llama.cpp looks for each special token in turn, and stops wherever its first byte is."""
        data = np.frombuffer(text.encode(), np.uint8)
        if self._specials_by_first_byte.take(data).sum() > MAX_SPECIAL_COMPARISONS:
            raise RefusedText(
                "has too many characters that could start a special token: this model's "
                f"tokenizer may compare at most {MAX_SPECIAL_COMPARISONS}"
            )

    def _tokenize(self, text: str, parse_control: bool) -> list[int]:
        data = text.encode()
        room = len(data) + 8
        while True:
            tokens = np.empty(room, np.int32)
            pointer = tokens.ctypes.data_as(ctypes.POINTER(llama.llama_token))
            count = llama.llama_tokenize(
                self._vocab, data, len(data), pointer, room, False, parse_control
            )
            if count >= 0:
                return list(tokens[:count].tolist())
            room = -count  # The tokenizer added spaces, or normalised the text to a longer one.


def _require_spellable(text: str, pieces: frozenset[bytes]) -> None:
    for start in range(0, len(text), _SLICE):  # Lets other threads take the GIL.
        for character in dict.fromkeys(text[start : start + _SLICE]):
            data = character.encode()
            if data not in pieces and any(bytes([byte]) not in pieces for byte in data):
                raise RefusedText(f"has U+{ord(character):04X}, which this model has no token for")


def _on_a_deep_stack(call: Callable[[], list[int]]) -> list[int]:
    """Runs the call on a new thread. The caller's thread, such as Ray's, may have a small stack."""
    with ThreadPoolExecutor(1, "tokenizer") as thread:
        with _changing_stack_size:
            usual = threading.stack_size(_DEEP_STACK_BYTES)
            try:
                tokens = thread.submit(call)
            finally:
                threading.stack_size(usual)
        return tokens.result()
