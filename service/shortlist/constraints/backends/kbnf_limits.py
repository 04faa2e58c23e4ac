"""What kbnf compiles quickly. These count work and not time, so a grammar always has one engine."""

MOST_OPTIONAL = 3
"""Each part of a rule that may be empty doubles that rule."""

_BYTES_TIMES_TOKENS = 800_000_000
_MOST_BYTES = 64_000


class TooLarge(Exception):
    """kbnf would be slow to compile it."""


def automaton_budget(tokens: int) -> int:
    """In bytes. kbnf puts each token to each state of each regex: so many take about 0.1 s."""
    return min(_BYTES_TIMES_TOKENS // tokens, _MOST_BYTES)
