"""Opens a channel to each address, and chooses among them for each call.

gRPC core takes a list only of IP addresses. With a channel for each entry, each host has its own
DNS look-ups, its own name checked under TLS, and its own choice of proxy.
"""

import itertools
import json
import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import grpc

from shortlist_client._addresses import is_local, targets_of
from shortlist_client.v1.shortlist_pb2_grpc import ShortlistServiceStub

ChannelOptions = Mapping[str, int | str] | Iterable[tuple[str, int | str]]

_DEFAULT_OPTIONS: dict[str, int | str] = {
    "grpc.max_receive_message_length": -1,
    # By default a channel waits longer to reconnect than all our retries take.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.service_config": json.dumps({"loadBalancingConfig": [{"round_robin": {}}]}),
    # No shorter, since a server with gRPC's defaults, such as Ray's proxy, hangs up at the fourth
    # ping in one silence.
    "grpc.keepalive_time_ms": 60_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.http2.max_pings_without_data": 0,  # Or pings would be held back in a long call.
}
_STATES = {state.value[0]: state for state in grpc.ChannelConnectivity}
_READY = grpc.ChannelConnectivity.READY
_PENDING = {grpc.ChannelConnectivity.IDLE, grpc.ChannelConnectivity.CONNECTING}


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files. With no `ca`, the usual roots; `cert` and `key` are for mutual TLS."""

    ca: str | PathLike[str] | None = None
    cert: str | PathLike[str] | None = None
    key: str | PathLike[str] | None = None


class Channels:
    def __init__(
        self, api: Any, address: str, tls: Tls | None, options: ChannelOptions | None
    ) -> None:
        """`api` is the module `grpc` or `grpc.aio`."""
        self.targets, given = targets_of(address), dict(options or {})
        self.opened = [
            api.secure_channel(target, _credentials(tls), _options(target, given))
            if tls
            else api.insecure_channel(target, _options(target, given))
            for target in self.targets
        ]
        self.are_closed = False
        self._stubs = {channel: ShortlistServiceStub(channel) for channel in self.opened}
        # From a random start, so that programs which make one call each are spread too.
        self._turns = itertools.count(random.SystemRandom().randrange(len(self.opened)))

    def close(self) -> list[Any]:
        """Returns what there is to await, for `grpc.aio`."""
        self.are_closed = True
        return [channel.close() for channel in self.opened]

    def new_round(self) -> "Round":
        return Round(dict(self._stubs), next(self._turns))


@dataclass(frozen=True)
class Round:
    """Gives each address once, connected ones first."""

    untried: dict[Any, Any]
    """The stub of each channel."""
    turn: int

    def must_wait(self) -> bool:
        """Whether it is too early to choose: none is connected, and one may yet be."""
        states = self._states().values()
        return _READY not in states and not _PENDING.isdisjoint(states)

    def take_stub(self) -> Any:
        ready = [channel for channel, state in self._states().items() if state is _READY]
        choices = ready or list(self.untried)
        return self.untried.pop(choices[self.turn % len(choices)])

    def _states(self) -> dict[Any, grpc.ChannelConnectivity]:
        """Empty if there is nothing to choose: then gRPC does the waiting."""
        return {each: _state(each) for each in self.untried} if len(self.untried) > 1 else {}


def _state(channel: Any) -> grpc.ChannelConnectivity:
    """Also starts to connect an idle channel."""
    if isinstance(channel, grpc.aio.Channel):
        return channel.get_state(try_to_connect=True)
    # The public way, `subscribe`, takes a thread for each channel, which races with `close`.
    return _STATES[channel._channel.check_connectivity_state(True)]


def _options(target: str, given: dict[str, int | str]) -> list[tuple[str, int | str]]:
    options = _DEFAULT_OPTIONS | given
    # This is the timeout that gRPC core applies to a keepalive ping.
    options.setdefault("grpc.http2.ping_timeout_ms", options["grpc.keepalive_timeout_ms"])
    if is_local(target) and "grpc.http_proxy" not in options:
        options.setdefault("grpc.enable_http_proxy", 0)
    return list(options.items())


def _credentials(tls: Tls) -> grpc.ChannelCredentials:
    if (tls.cert is None) != (tls.key is None):
        raise ValueError("mutual TLS needs both a certificate and its key")
    files = (tls.ca, tls.key, tls.cert)
    return grpc.ssl_channel_credentials(*(Path(f).read_bytes() if f else None for f in files))
