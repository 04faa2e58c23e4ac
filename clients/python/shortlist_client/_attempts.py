"""Where a call goes, and when it is tried again."""

import copy
import hashlib
import random
import time
from dataclasses import dataclass
from typing import Any, Self

import grpc

from shortlist_client._channels import Channels
from shortlist_client._errors import CallError
from shortlist_client._metadata import PREFIX_KEY, Pairs

DEFAULT_RETRIES = 5
CONNECTING_PAUSE = 0.005
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0


@dataclass(frozen=True)
class Policy:
    channels: Channels
    metadata: Pairs
    timeout: float | None
    retries: int


class Attempts:
    """The attempts at one call, under one deadline. A retry is a new round of the addresses."""

    def __init__(self, policy: Policy, timeout: float | None, prefix: str | None = None) -> None:
        timeout = policy.timeout if timeout is None else timeout
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._channels = policy.channels
        self._round = policy.channels.new_round()
        self._retries = self._retries_left = policy.retries
        self._pause = _FIRST_PAUSE
        self._metadata = policy.metadata
        if prefix:  # Hashed, so that any text is legal in a header and no prompt leaks into one.
            digest = hashlib.sha256(prefix.encode(errors="replace")).hexdigest()
            self._metadata += ((PREFIX_KEY, digest[:16]),)

    def renewed(self) -> Self:
        """For a further request of the same call: every retry again, and the same deadline."""
        renewed = copy.copy(self)
        renewed._round = self._channels.new_round()
        renewed._retries_left, renewed._pause = self._retries, _FIRST_PAUSE
        return renewed

    def must_wait(self) -> bool:
        """While it is true, pause for CONNECTING_PAUSE rather than start."""
        return self._time_left() != 0 and self._round.must_wait()

    def start(self, method: str, request: object) -> Any:
        """Returns what the stub's method does."""
        call = getattr(self._round.take_stub(), method)
        return call(request, timeout=self._time_left(), metadata=self._metadata)

    def commit(self) -> None:
        """A message has arrived, so starting again would repeat it."""
        self._round.untried.clear()
        self._retries_left = 0

    def pause_after(self, failure: grpc.RpcError) -> float:
        """The seconds to wait before the next attempt. Raises if there is to be none."""
        error = CallError._from_rpc(failure)
        if error.code is grpc.StatusCode.CANCELLED and not self._channels.are_closed:
            # A stopping gRPC server does this to the calls that it has not yet taken up.
            error = CallError(grpc.StatusCode.UNAVAILABLE, "the server cancelled the call")
        if error.code is not grpc.StatusCode.UNAVAILABLE:
            raise error from None
        if self._round.untried:
            return 0.0
        if self._retries_left <= 0:
            raise error from None
        self._retries_left -= 1
        self._round = self._channels.new_round()
        pause = self._pause * random.uniform(0.5, 1.0)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        left = self._time_left()
        return pause if left is None else min(pause, left)

    def _time_left(self) -> float | None:
        return None if self._deadline is None else max(0.0, self._deadline - time.monotonic())
