"""The adapter for llguidance, which serves JSON Schema, regex, choices, Lark and GBNF."""

import copy
import json
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Self

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper, regex_to_lark

from shortlist.errors import MaskError
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.constraint import RESERVED

_DEAD_END = "no text matches it from here"
_LONGEST_FORCED_TEXT = 1 << 15
_LIMITS = LLParserLimits(max_items_in_row=20_000, step_max_items=300_000, verbose_errors=False)
# A grammar that is parsed a character at a time takes far more items for one mask.
_GRAMMAR_LIMITS = LLParserLimits(
    max_items_in_row=20_000, step_max_items=5_000_000, verbose_errors=False
)
# If any text that matches a slice may follow, llguidance allows the slice's tokens without trying
# each. Its default lengths, 10 and 30, leave many more to try near the end of a `maxLength`.
_SLICES = [
    r"[\x20\x0A\x0D\x09]+",
    *(rf'[^"\\\x00-\x1F\x7F]{length}' for length in ("{1,6}", "{1,10}", "{1,16}", "+")),
]
_JSON_OPTIONS = {
    # With free whitespace, a model that likes newlines would never finish.
    "whitespace_flexible": False,
    # Without this, a model that has begun to write é as \u00e9 must end it as a control character.
    "json_allow_general_unicode_escapes": True,
}


def lark_grammar(text: str) -> str:
    # Unwrapped, text that starts with a brace would be taken for llguidance's own JSON format.
    return json.dumps({"grammars": [{"lark_grammar": text}]})


def regex_grammar(pattern: str) -> str:
    return LLMatcher.grammar_from_regex(pattern)


def lark_regex(pattern: str) -> str:
    return f"/{regex_to_lark(pattern, '')}/"


def lark_schema(schema: Mapping[str, object]) -> str:
    """A Lark item that has llguidance compile the schema of one scalar."""
    return f"%json {json.dumps({**schema, 'x-guidance': _JSON_OPTIONS})}"


class GuidanceMatcher:
    """Raises MaskError where llguidance would only record an error."""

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
        """Its time grows with the length of an open JSON array."""
        twin = copy.copy(self)
        twin._matcher = self._matcher.deep_copy()
        return twin

    def _raise_if_failed(self) -> None:
        if self._matcher.is_error():
            raise _complaint(self._matcher.get_error())


class GuidanceFrame(GuidanceMatcher):
    """The matcher for a grammar with holes, each of which starts with the reserved character."""

    def __init__(
        self,
        matcher: LLMatcher,
        byte_tokens: Mapping[int, int],
        certain: Callable[[bytes], list[int]],
    ) -> None:
        super().__init__(matcher)
        self._byte_tokens = byte_tokens
        self._certain_tokens = certain

    def forced(self) -> list[int]:
        """Before a hole, even an optional one, llguidance cannot tell which tokens may grow."""
        text, hole, _ = self._matcher.compute_ff_bytes().partition(RESERVED.encode())
        may_open = bool(hole) or self.takes(text + RESERVED.encode())
        return self._certain_tokens(text) if may_open else super().forced()

    def takes(self, data: bytes) -> bool:
        tokens = [self._byte_tokens[byte] for byte in data if byte in self._byte_tokens]
        return not self.is_complete() and self._matcher.validate_tokens(tokens) == len(data)

    def feed(self, data: bytes) -> None:
        for byte in data:
            self.advance(self._byte_tokens[byte])


class GrammarError(MaskError):
    """An error with a line and column, which mean something only to a caller who wrote the Lark."""

    def __init__(self, problem: str, place: str) -> None:
        super().__init__(problem)
        self.place = place


@lru_cache(1024)
def is_satisfiable(item: str) -> bool:
    """Whether any value satisfies a `lark_schema`. Raises MaskError if it does not compile."""
    if (error := LLMatcher.validate_grammar(f"start: {item}")) and "Unsatisfiable" not in error:
        raise _complaint(error)
    return not error


def _complaint(error: str) -> MaskError:
    if refusal := re.search(r"RefusedText\(.(.*?).\)", error):  # Inside a panic's text.
        return MaskError(f"the text that it forces {refusal[1]}")
    if "NoExtension" in error:
        return MaskError(_DEAD_END)
    error = error.removesuffix("<non-verbose/>").partition("<backtrace>")[0]
    error = re.split(r"\n +\d+ \| ", error)[0]  # An excerpt follows, drawn for a terminal.
    error = re.sub(r"(?s)regex parse error:.*\nerror: | \(in regex\)| \(at \".*\)$", "", error)
    error = " ".join(re.sub("lexer error$", "a stray character or an open string", error).split())
    if placed := re.fullmatch(r"(?:at )?(\d+)\((\d+)\): (.*)", error):
        return GrammarError(placed[3], f"line {placed[1]}, column {placed[2]}")
    return MaskError(error)


class Guidance:
    """llguidance's view of one vocabulary. It takes a few tenths of a second, so build it once."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._tokenizer = LLTokenizer(
            TokenizerWrapper(_Tokenizer(vocabulary)),
            eos_token=list(vocabulary.end_tokens),
            slices=_SLICES,
        )
        self._vocabulary = vocabulary
        self.frame = lru_cache(4)(self._frame)
        """Most sources give one schema the same frame. It is shared, so never advance it."""

    def matcher(self, grammar: str, *, fine_grained: bool = False) -> GuidanceMatcher:
        limits = _GRAMMAR_LIMITS if fine_grained else _LIMITS
        return GuidanceMatcher(LLMatcher(self._tokenizer, grammar, log_level=0, limits=limits))

    def _frame(self, grammar: str) -> GuidanceFrame:
        self._vocabulary.require_writable(RESERVED)
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0, limits=_LIMITS)
        return GuidanceFrame(matcher, self._vocabulary.byte_tokens, self.certain_tokens)

    def can_match(self, terminal: str) -> bool:
        """Whether any text matches. Raises MaskError if it does not compile."""
        try:
            return any(self.matcher(lark_grammar(f"start: T\nT: {terminal}")).allowed())
        except MaskError as error:
            if str(error) == _DEAD_END:
                return False
            raise

    def certain_tokens(self, start: bytes) -> list[int]:
        """The usual tokens for the start of a text, without any that later text could change."""
        return self._tokenizer.tokenize_partial(start)[0]


class _Tokenizer:
    """A vocabulary with the attributes that TokenizerWrapper expects."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._spell = lru_cache(maxsize=256)(vocabulary.spell)  # Candidates force the same texts.
        self.eos_token_id = vocabulary.end_tokens[0]
        # llguidance keeps a token out of all text if it starts with 0xFF.
        self.tokens = [piece or b"\xff<[%d]>" % t for t, piece in enumerate(vocabulary.pieces)]

    def __call__(self, text: bytes) -> list[int]:
        return self._spell(text.decode())
