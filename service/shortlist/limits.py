"""The most that a request may ask, what it gets by default, and the checks that hold it to that.

A refusal gives the field, its value and its limit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from shortlist.errors import InvalidRequest

MAX_N = 128
MAX_REQUEST_BYTES = 4 << 20
MAX_MESSAGES = 2048
MAX_PROMPTS = 128
MAX_STOPS = 16
MAX_STOP_BYTES = 256
MAX_CHOICES = 1024
MAX_TOOLS = 256
MAX_TOOL_NAME = 128
MAX_CHECKS = 32
MAX_EXPRESSION_BYTES = 4096
MAX_CONSTRAINT_BYTES = 1 << 20
MAX_CONSTRAINT_DEPTH = 100
MAX_CONSTRAINT_RULES = 1500
MAX_SOURCE_BYTES = 1 << 20
MAX_DOCUMENT_BYTES = 3 << 20
MAX_SPANS = 1000
MAX_TOP_LOGPROBS = 20
MAX_LISTED_TOKENS = 1 << 18
MAX_EXAMPLES = 10_000
MAX_SHOTS = 64
MAX_RANKER_WEIGHTS = 4096
MAX_WEIGHT = 1000
MAX_READER_BYTES = 2 << 20
MAX_READER_FIELDS = 64
MAX_TASK_BYTES = MAX_REQUEST_BYTES - (256 << 10)  # The rest is for the message.
MAX_JUDGES = 8
MAX_QUESTION_BYTES = 8192
MAX_JUDGE_NAME_BYTES = 64
MAX_TIME_BUDGET = 3600
MAX_MODELS = 16
MAX_MODEL_NAME = 128
MAX_TEXTS = 2048
MAX_ENCODED_TOKENS = 2048  # An encoder reads a text in one step, for which all other calls wait.
MAX_CHARACTERS_PER_TOKEN = 32  # Times an encoder's tokens, this bounds the tokenizer's work.
STATE_WINDOW_TOKENS = 256  # A reader's text is read in windows, each in one step.
CHECK_ITERATIONS = 10_000  # CEL's library fixes it.

# What llama.cpp's tokenizer may be given in one text.
MAX_RUN = 1 << 16
MAX_RESCANNED_RUN = 4096
MAX_SPECIAL_TOKENS = 1 << 15
MAX_REGEX_STRETCHES = 5000  # Above two for each of MAX_MESSAGES.
MAX_SPECIAL_COMPARISONS = 1 << 28

# Seconds of CPU time, so that load on the machine hardly counts.
READ_SECONDS = 5.0
INDEX_SECONDS = 10.0
COMPILE_SECONDS = 5.0
KBNF_COMPILE_SECONDS = 1.0
MASK_SECONDS = 0.5
DRAW_SECONDS = 2.0  # For the masks of all the branches that one token starts.
VERDICT_SECONDS = 1.0
SANDBOX_BYTES = 2 << 30
EMBEDDING_CACHE_BYTES = 64 << 20
CONSTRAINT_CACHE_BYTES = 256 << 20
EXAMPLE_CACHE_BYTES = 128 << 20

HEADER_SECONDS = 10.0
UPLOAD_SECONDS = 30.0

NO_ENCODER = "none"
"""As a request's `encoder`, it turns down the default."""
DEFAULT_N = 1
FALLBACK_SAMPLES = 4
"""What a plain call samples if its likeliest answer is invalid."""
DEFAULT_TEMPERATURE = 0.8
"""0.5 picks as good a winner, but leaves fewer right answers in the pool for checks to find."""
DEFAULT_REASONING_TOKENS = 256
DEFAULT_SHOTS = 6
DEFAULT_PIECE_N = 16
DEFAULT_PIECE_TOKENS = 256
DEFAULT_PIECE_TEMPERATURE = 1.0
FEWEST_PIECE_TOKENS = 16
USUAL_ANSWER_TOKENS = 512
"""The room that a prompt's optional parts and the reasoning leave for an answer, if they can."""

# How many labels a fit generates for.
FEWEST_LABELS = 10
DEFAULT_FITTED_LABELS = 200


@dataclass(frozen=True)
class Range:
    """Annotates a numeric field. With `above`, `low` itself is out of range."""

    low: float
    high: float = math.inf
    above: bool = False

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high and not (self.above and value == self.low)

    def require(self, field: str, value: float) -> None:
        if value not in self:
            floor = "above" if self.above else "at least"
            ceiling = f" and at most {self.high}" if self.high < math.inf else ""
            raise InvalidRequest(field, f"is {value}; it must be {floor} {self.low}{ceiling}")


MAX_TEMPERATURE = 100
TOP_P_RANGE = Range(0, 1, above=True)
MIN_P_RANGE = Range(0, 1)
REPEAT_PENALTY_RANGE = Range(0.01, 100)


def require_ranges(message: Any, path: str = "") -> None:
    """Checks each field of a dataclass that has a Range, and those of the dataclasses in it."""
    for field in fields(message):
        value = getattr(message, field.name)
        if is_dataclass(value):
            require_ranges(value, f"{path}{field.name}.")
        elif value is not None:
            for bounds in getattr(field.type, "__metadata__", ()):
                bounds.require(path + field.name, value)


def require_at_most(field: str, value: int, limit: int, unit: str) -> None:
    if value > limit:
        raise InvalidRequest(field, f"has {value} {unit}; the limit is {limit}")


def require_size(field: str, text: str, limit: int) -> None:
    require_at_most(field, len(text.encode()), limit, "bytes")


def require_text(field: str, text: str) -> None:
    if not text:
        raise InvalidRequest(field, "is empty")


def require_stops(field: str, stops: Sequence[str]) -> None:
    require_at_most(field, len(stops), MAX_STOPS, "strings")
    for place, stop in enumerate(stops):
        require_text(f"{field}[{place}]", stop)
        require_size(f"{field}[{place}]", stop, MAX_STOP_BYTES)


def is_deeper_than(value: object, levels: int) -> bool:
    """Whether parsed JSON has a value inside so many nested arrays and objects."""
    level = [value]
    for _ in range(levels):
        containers = (each for each in level if isinstance(each, dict | list))
        level = [part for c in containers for part in (c.values() if isinstance(c, dict) else c)]
    return bool(level)
