"""The most that a request may ask, and what it gets when it does not ask."""

from dataclasses import dataclass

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
MAX_SPANS = 1000
MAX_TOP_LOGPROBS = 20
MAX_LISTED_TOKENS = 1 << 18
MAX_EXAMPLES = 10_000
MAX_SHOTS = 64
MAX_RANKER_WEIGHTS = 4096
MAX_WEIGHT = 1000
MAX_JUDGES = 8
MAX_QUESTION_BYTES = 8192
MAX_JUDGE_NAME_BYTES = 64
MAX_TIME_BUDGET = 3600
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
CONSTRAINT_CACHE_BYTES = 256 << 20
EXAMPLE_CACHE_BYTES = 128 << 20

HEADER_SECONDS = 10.0
UPLOAD_SECONDS = 30.0

DEFAULT_N = 1
DEFAULT_TEMPERATURE = 0.8
DEFAULT_REASONING_TOKENS = 256
DEFAULT_SHOTS = 6
USUAL_ANSWER_TOKENS = 512
"""The room that a prompt's optional parts and the reasoning leave for an answer, if they can."""

# How many labels a fit generates for.
FEWEST_LABELS = 10
DEFAULT_FITTED_LABELS = 200


@dataclass(frozen=True)
class Capacity:
    """The limits that an operator chooses."""

    context_tokens: int
    max_running: int
    max_queued: int

    @property
    def places(self) -> int:
        return self.max_running + self.max_queued
