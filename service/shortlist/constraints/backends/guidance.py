"""The adapter for llguidance, which serves JSON Schema, regex, choices, Lark and GBNF."""

import json
from dataclasses import dataclass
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


@dataclass(frozen=True)
class GuidanceGrammar:
    """All that llguidance needs to build a matcher, in any process."""

    text: str
    fine_grained: bool = False


def lark_grammar(text: str, *, fine_grained: bool = False) -> GuidanceGrammar:
    # Unwrapped, text that starts with a brace would be taken for llguidance's own JSON format.
    return GuidanceGrammar(json.dumps({"grammars": [{"lark_grammar": text}]}), fine_grained)


def regex_grammar(pattern: str) -> GuidanceGrammar:
    return GuidanceGrammar(LLMatcher.grammar_from_regex(pattern))


def schema_grammar(schema: object, *, coerce_one_of: bool = False) -> GuidanceGrammar:
    # With free whitespace, a model that likes newlines never finishes, and nothing is forced.
    text = LLMatcher.grammar_from_json_schema(
        json.dumps(schema),
        overrides={
            "item_separator": ", ",
            "key_separator": ": ",
            "whitespace_flexible": False,
            "coerce_one_of": coerce_one_of,
        },
    )
    return GuidanceGrammar(text)


def compiles(grammar: GuidanceGrammar) -> bool:
    return not LLMatcher.validate_grammar_with_warnings(grammar.text, limits=_LIMITS)[0]


class GuidanceMatcher:
    """Raises what llguidance keeps as silent state."""

    def __init__(self, matcher: LLMatcher, grammar: GuidanceGrammar) -> None:
        self.grammars = (grammar,)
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
        return type(self)(self._matcher.deep_copy(), *self.grammars)

    def _raise_if_failed(self) -> None:
        if self._matcher.is_error():
            error = self._matcher.get_error().removesuffix("<non-verbose/>")
            if "NoExtension" in error:
                raise MaskError("no text matches it from here")
            raise MaskError(" ".join(error.partition("<backtrace>")[0].split()))


class Intersection:
    """The texts that two matchers allow. The first says what is forced and when it is whole."""

    def __init__(self, lead: GuidanceMatcher, other: GuidanceMatcher) -> None:
        self.grammars = (*lead.grammars, *other.grammars)
        self._lead = lead
        self._other = other

    def allowed(self) -> bytes:
        lead, other = self._lead.allowed(), self._other.allowed()
        return (int.from_bytes(lead) & int.from_bytes(other)).to_bytes(len(lead))

    def forced(self) -> list[int]:
        return self._lead.forced()

    def advance(self, token: int) -> None:
        self._lead.advance(token)
        self._other.advance(token)

    def is_complete(self) -> bool:
        return self._lead.is_complete()

    def copy(self) -> Self:
        return type(self)(self._lead.copy(), self._other.copy())


class Guidance:
    """llguidance's view of one vocabulary. It takes a few tenths of a second, so build it once."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._tokenizer = LLTokenizer(
            TokenizerWrapper(_Tokenizer(vocabulary)), eos_token=list(vocabulary.end_tokens)
        )

    def matcher(self, grammar: GuidanceGrammar) -> GuidanceMatcher:
        """Frees the GIL while it compiles."""
        limits = _GRAMMAR_LIMITS if grammar.fine_grained else _LIMITS
        native = LLMatcher(self._tokenizer, grammar.text, log_level=0, limits=limits)
        return GuidanceMatcher(native, grammar)

    def certain_tokens(self, start: bytes, is_all: bool) -> list[int]:
        """The usual tokens for the start of a text, short of any that its rest could change."""
        if is_all:
            return self._vocabulary.spell(start.decode())
        return self._tokenizer.tokenize_partial(start)[0] if start else []


class _Tokenizer:
    """The shape that TokenizerWrapper wraps."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._spell = lru_cache(maxsize=32)(vocabulary.spell)  # Candidates force the same texts.
        self.eos_token_id = vocabulary.end_tokens[0]
        # llguidance keeps a token out of all text if it starts with 0xFF.
        self.tokens = [piece or b"\xff<[%d]>" % t for t, piece in enumerate(vocabulary.pieces)]

    def __call__(self, text: bytes) -> list[int]:
        return self._spell(text.decode())
