"""Callers that would hurt others if they could. Each act is bounded, and checks its own refusal."""

import json
import zlib
from functools import cache
from typing import Any

GENERATE = "/shortlist.v1.ShortlistService/Generate"
HEALTH = "/grpc.health.v1.Health/Check"

SLOW_CHECK: dict[str, Any] = {
    "regex": "a",
    "checks": "[1, 2, 3, 4, 5, 6, 7, 8, 9].all(x, " * 4 + "size(source + string(x)) > 0" + ")" * 4,
    "source": "a" * 1_000_000,
}
_SWITCHES = " | ".join(f"q::set_bit({bit})" for bit in range(40))
SLOW_MASK: dict[str, Any] = {
    "lark": f'start: /[xy]/ /[xy]/ p::0\np::_: "z" | {_SWITCHES}\nq::_: "w" | p::_'
}
"""It compiles at once, and its third mask would take minutes."""
_SLOT = {"text": {"stop": [""] * 1_000_000}}
MILLION_STOPS = json.dumps(
    {"prompt": "a", "template": "{a}", "slots": {"a": _SLOT}}, separators=(",", ":")
).encode()


def slow_constraint(number: int) -> dict[str, Any]:
    """Each number gives another, so that no two compiles can be merged."""
    return {"kbnf": f"start ::= '{number}' #'[ab]*a[ab]{{30}}';"}


@cache
def gzip_bomb(megabytes: int) -> bytes:
    deflater = zlib.compressobj(wbits=16 + zlib.MAX_WBITS)
    return b"".join(deflater.compress(b" " * 2**20) for _ in range(megabytes)) + deflater.flush()
