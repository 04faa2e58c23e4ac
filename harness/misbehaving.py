"""Callers that would hurt others if they could. Each act is bounded, and checks how it is met."""

import http.client
import json
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any

import grpc

from harness.prompts import filler
from harness.sockets import GrpcCall, idle_connections, is_closed, post
from shortlist.limits import HEADER_SECONDS, MAX_REQUEST_BYTES
from shortlist_client import CallError, Client

GENERATE = "/shortlist.v1.ShortlistService/Generate"
HEALTH = "/grpc.health.v1.Health/Check"

SLOW_CHECK: dict[str, Any] = {
    "regex": "a",
    "checks": "[1, 2, 3, 4, 5, 6, 7, 8, 9].all(x, " * 4 + "!source.matches('a[bc]')" + ")" * 4,
    "source": "a" * 1_000_000,
}
"""It allocates nothing, or a fast machine would reach the limit on memory first."""
_SWITCHES = " | ".join(f"q::set_bit({bit})" for bit in range(40))
SLOW_MASK: dict[str, Any] = {
    "lark": f'start: /[xy]/ /[xy]/ p::0\np::_: "z" | {_SWITCHES}\nq::_: "w" | p::_'
}
"""It compiles at once, and a later mask would take minutes."""
_SLOT = {"text": {"stop": [""] * 1_000_000}}
MILLION_STOPS = json.dumps(
    {"prompt": "a", "template": "{a}", "slots": {"a": _SLOT}}, separators=(",", ":")
).encode()

_UPLOADS = 200
_numbers = count()


def slow_constraint(number: int) -> dict[str, Any]:
    """Each number gives another, so that no two compiles can be merged."""
    return {"kbnf": f"start ::= '{number}' #'[ab]*a[ab]{{30}}' | '(' start ')';"}


@cache
def gzip_bomb(megabytes: int) -> bytes:
    deflater = zlib.compressobj(wbits=16 + zlib.MAX_WBITS)
    return b"".join(deflater.compress(b" " * 2**20) for _ in range(megabytes)) + deflater.flush()


@dataclass(frozen=True)
class Misbehaver:
    grpc_address: str
    http_address: str
    token: str

    def acts(self) -> dict[str, Callable[[], None]]:
        return {
            "1,000 idle HTTP connections and 500 idle gRPC ones": self._idle,
            "200 uploads that stop short of 4 MB, on each port in turn": self._stop_short,
            "50 calls with no token": self._no_token,
            "1 MB that inflates to 1 GB, with a token and without": self._inflate,
            "A million `stop` items in a slot": lambda: self._post(400, MILLION_STOPS),
            "A prompt of 300,000 letters": lambda: self._refused({"prompt": "a" * 300_000}),
            "Four grammars at once that take too long to compile": self._compile,
            "A check that takes too long": lambda: self._refused(SLOW_CHECK),
            "A mask that would take minutes": lambda: self._refused(SLOW_MASK),
            "One verbatim schema with a new source": self._new_source,
        }

    def _idle(self) -> None:
        with (
            idle_connections(self.http_address, 1000) as over_http,
            idle_connections(self.grpc_address, 500) as over_grpc,
        ):
            time.sleep(HEADER_SECONDS + 2)
            assert all(map(is_closed, [*over_http, *over_grpc]))

    def _stop_short(self) -> None:
        size, bearer = MAX_REQUEST_BYTES, f"Bearer {self.token}"
        body = bytes(size - 1)
        with ExitStack() as stack:
            for _ in range(_UPLOADS):
                upload = post(self.http_address, body, content_length=size, authorization=bearer)
                stack.enter_context(upload)
                time.sleep(0.05)
        with ExitStack() as stack:
            calls = []
            for _ in range(_UPLOADS):
                call = GrpcCall(self.grpc_address, GENERATE, authorization=bearer)
                stack.enter_context(closing(call)).upload(size, size - 1)
                calls.append(call)
                time.sleep(0.05)
            assert b"still arriving" in calls[0].wait_for_trailers()

    def _no_token(self) -> None:
        with Client(self.grpc_address) as client:
            for _ in range(50):
                _require_status(grpc.StatusCode.UNAUTHENTICATED, client, {})

    def _inflate(self) -> None:
        self._post(400, gzip_bomb(1024), content_encoding="gzip")
        self._post(401, gzip_bomb(1024), content_encoding="gzip", authorization="none")

    def _compile(self) -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self._refused, [slow_constraint(next(_numbers)) for _ in range(4)]))

    def _new_source(self) -> None:
        schema = {"type": "string", "x-verbatim": True}
        with Client(self.grpc_address, token=self.token) as client:
            client.check_constraint(schema=schema, source=filler(200, next(_numbers)))

    def _refused(self, options: dict[str, Any]) -> None:
        with Client(self.grpc_address, token=self.token) as client:
            _require_status(grpc.StatusCode.INVALID_ARGUMENT, client, options)

    def _post(self, status: int, body: bytes, **more: str) -> None:
        headers = {"content_length": str(len(body)), "authorization": f"Bearer {self.token}"} | more
        with (
            post(self.http_address, body, **headers) as connection,
            closing(http.client.HTTPResponse(connection)) as response,
        ):
            response.begin()
            assert response.status == status, response.read()


def _require_status(code: grpc.StatusCode, client: Client, options: dict[str, Any]) -> None:
    options = {"prompt": "Go", "timeout": 300, **options}
    try:
        client.generate(**options)
    except CallError as error:
        assert error.code is code, error
    else:
        raise AssertionError(f"no {code.name} for {str(options)[:80]}")
