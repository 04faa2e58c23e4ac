"""What the two clients share: credentials, headers, and when to try again."""

import hashlib
import random
import time
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import grpc

from shortlist_client._errors import CallError
from shortlist_client._request import ConstraintOptions, Schema, build_request
from shortlist_client.v1 import shortlist_pb2 as pb

DEFAULT_ADDRESS = "127.0.0.1:50051"
DEFAULT_RETRIES = 5
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0

CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    # By default a channel waits longer to reconnect than all our retries take.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files. With no `ca`, the usual roots; `cert` and `key` are for mutual TLS."""

    ca: str | PathLike[str] | None = None
    cert: str | PathLike[str] | None = None
    key: str | PathLike[str] | None = None


def credentials_for(tls: Tls) -> grpc.ChannelCredentials:
    if (tls.cert is None) != (tls.key is None):
        raise ValueError("mutual TLS needs both a certificate and its key")
    files = (tls.ca, tls.key, tls.cert)
    return grpc.ssl_channel_credentials(*(Path(f).read_bytes() if f else None for f in files))


def check_request(
    schema: Schema | None, **options: Unpack[ConstraintOptions]
) -> pb.CheckConstraintRequest:
    constraint = build_request("", schema=schema, **options).constraint
    return pb.CheckConstraintRequest(constraint=constraint, source=options.get("source"))


@dataclass(frozen=True)
class Policy:
    token: str | None
    timeout: float | None
    retries: int

    def __post_init__(self) -> None:
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise ValueError("a token must be printable ASCII")


class Attempts:
    """The attempts at one call, under one deadline."""

    def __init__(self, policy: Policy, timeout: float | None, prefix: str | None = None) -> None:
        timeout = policy.timeout if timeout is None else timeout
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._retries_left = policy.retries
        self._pause = _FIRST_PAUSE
        self._metadata = [("authorization", f"Bearer {policy.token}")] if policy.token else []
        if prefix:  # Hashed, so that any text is legal in a header and no prompt leaks into one.
            digest = hashlib.sha256(prefix.encode()).hexdigest()
            self._metadata.append(("x-shortlist-prefix", digest[:16]))

    def arguments(self) -> dict[str, Any]:
        return {"timeout": self._time_left(), "metadata": tuple(self._metadata)}

    def commit(self) -> None:
        """A message has arrived, so starting again would repeat it."""
        self._retries_left = 0

    def pause_after(self, failure: grpc.RpcError) -> float:
        """The seconds to wait before the next attempt. Raises if there is to be none."""
        error = CallError._from_rpc(failure)
        if error.code is not grpc.StatusCode.UNAVAILABLE or self._retries_left <= 0:
            raise error from None
        self._retries_left -= 1
        pause = self._pause * random.uniform(0.5, 1.0)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        left = self._time_left()
        return pause if left is None else min(pause, left)

    def _time_left(self) -> float | None:
        return None if self._deadline is None else max(0.0, self._deadline - time.monotonic())
