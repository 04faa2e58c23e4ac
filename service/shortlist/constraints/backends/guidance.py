"""The adapter for llguidance, which serves JSON Schema, regex, choices, Lark and GBNF."""

import json
import re
from functools import lru_cache
from typing import Self

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from shortlist.errors import MaskError
from shortlist.model.vocabulary import Vocabulary

_LONGEST_FORCED_TEXT = 1 << 15
_LIMITS = LLParserLimits(max_items_in_row=20_000, step_max_items=300_000, verbose_errors=False)
# A grammar that is parsed a character at a time takes far more items for one mask.
_GRAMMAR_LIMITS = LLParserLimits(
    max_items_in_row=20_000, step_max_items=5_000_000, verbose_errors=False
)


def lark_grammar(text: str) -> str:
    # Unwrapped, text that starts with a brace would be taken for llguidance's own JSON format.
    return json.dumps({"grammars": [{"lark_grammar": text}]})


def regex_grammar(pattern: str) -> str:
    return LLMatcher.grammar_from_regex(pattern)


def schema_grammar(schema: object, *, coerce_one_of: bool = False) -> str:
    # With free whitespace, a model that likes newlines never finishes, and nothing is forced.
    return LLMatcher.grammar_from_json_schema(
        json.dumps(schema),
        overrides={
            "item_separator": ", ",
            "key_separator": ": ",
            "whitespace_flexible": False,
            "coerce_one_of": coerce_one_of,
        },
    )


def compiles(grammar: str) -> bool:
    return not LLMatcher.validate_grammar_with_warnings(grammar, limits=_LIMITS)[0]


class GuidanceMatcher:
    """Raises what llguidance keeps as silent state."""

    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher
        self._raise_if_failed()

    def allowed(self) -> bytes:
        bits = self._matcher.compute_bitmask()
        self._raise_if_failed()
        return bits

    def forced(self) -> list[int]:
        if len(self._matcher.compute_ff_bytes()) > _LONGEST_FORCED_TEXT:
            raise MaskError("it forces text without end; does a rule or $ref never stop recurring?")
        tokens = self._matcher.compute_ff_tokens()
        self._raise_if_failed()
        return tokens

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._raise_if_failed()

    def is_complete(self) -> bool:
        return self._matcher.is_stopped()

    def copy(self) -> Self:
        return type(self)(self._matcher.deep_copy())

    def _raise_if_failed(self) -> None:
        if self._matcher.is_error():
            error = self._matcher.get_error().removesuffix("<non-verbose/>")
            if refusal := re.search(r"RefusedText\(.(.*?).\)", error):  # Inside a panic's text.
                raise MaskError(f"the text that it forces {refusal[1]}")
            if "NoExtension" in error:
                raise MaskError("no text matches it from here")
            raise MaskError(" ".join(error.partition("<backtrace>")[0].split()))


class Guidance:
    """llguidance's view of one vocabulary. It takes a few tenths of a second, so build it once."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._tokenizer = LLTokenizer(
            TokenizerWrapper(_Tokenizer(vocabulary)), eos_token=list(vocabulary.end_tokens)
        )

    def matcher(self, grammar: str, *, fine_grained: bool = False) -> GuidanceMatcher:
        limits = _GRAMMAR_LIMITS if fine_grained else _LIMITS
        return GuidanceMatcher(LLMatcher(self._tokenizer, grammar, log_level=0, limits=limits))

    def certain_tokens(self, start: bytes) -> list[int]:
        """The usual tokens for the start of a text, short of any that its rest could change."""
        return self._tokenizer.tokenize_partial(start)[0]


class _Tokenizer:
    """The shape that TokenizerWrapper wraps."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._spell = lru_cache(maxsize=256)(vocabulary.spell)  # Candidates force the same texts.
        self.eos_token_id = vocabulary.end_tokens[0]
        # llguidance keeps a token out of all text if it starts with 0xFF.
        self.tokens = [piece or b"\xff<[%d]>" % t for t, piece in enumerate(vocabulary.pieces)]

    def __call__(self, text: bytes) -> list[int]:
        return self._spell(text.decode())
