"""The most that a request may ask, and what it gets when it does not ask."""

from dataclasses import dataclass

MAX_N = 128
MAX_REQUEST_BYTES = 4 << 20
MAX_MESSAGES = 2048
MAX_STOPS = 16
MAX_STOP_BYTES = 256
MAX_CHOICES = 1024
MAX_CHECKS = 32
MAX_EXPRESSION_BYTES = 4096
MAX_CONSTRAINT_BYTES = 1 << 20
MAX_CONSTRAINT_DEPTH = 100
MAX_CONSTRAINT_RULES = 1500
MAX_SOURCE_BYTES = 1 << 20
MAX_TOP_LOGPROBS = 20
MAX_LISTED_TOKENS = 1 << 18

# Seconds of CPU time, so that load on the machine does not change the outcome.
COMPILE_SECONDS = 5.0
KBNF_COMPILE_SECONDS = 1.0  # kbnf holds the GIL while it compiles, and so holds up every caller.
MASK_SECONDS = 0.5
VERDICT_SECONDS = 1.0
SANDBOX_BYTES = 2 << 30

DEFAULT_N = 1
DEFAULT_MAX_TOKENS = 512
DEFAULT_TEMPERATURE = 0.8
DEFAULT_REASONING_TOKENS = 256


@dataclass(frozen=True)
class Capacity:
    """The limits that an operator chooses."""

    context_tokens: int
    max_running: int
    max_queued: int
