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
MAX_SEED = 2**32 - 1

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
