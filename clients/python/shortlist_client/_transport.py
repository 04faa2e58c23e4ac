"""Connects to the servers of an address, chooses one for each call, and retries.

Each entry of the address has a gRPC channel of its own. gRPC resolves the entry's name, balances
over its records and reconnects. Moving between entries and retrying are done here, because gRPC's
retry policy cannot give the behaviour that docs/clients.md describes.
"""

import hashlib
import itertools
import json
import random
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import grpc

from shortlist_client._errors import CallError
from shortlist_client.v1.shortlist_pb2_grpc import ShortlistServiceStub

ChannelOptions = Mapping[str, int | str] | Iterable[tuple[str, int | str]]
Metadata = tuple[tuple[str, str], ...]

POLL_SECONDS = 0.005
_FIRST_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 2.0

_DEFAULT_OPTIONS: dict[str, int | str] = {
    "grpc.max_receive_message_length": -1,
    # By default a channel waits longer to reconnect than all our retries take.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.service_config": json.dumps({"loadBalancingConfig": [{"round_robin": {}}]}),
    # A server with gRPC's defaults, such as Ray's proxy, hangs up at the fourth ping in one
    # silence, so pings must not be more frequent than this.
    "grpc.keepalive_time_ms": 60_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.http2.max_pings_without_data": 0,  # Otherwise pings would stop during a long call.
}
_STATES = {state.value[0]: state for state in grpc.ChannelConnectivity}
_READY = grpc.ChannelConnectivity.READY
_PENDING = {grpc.ChannelConnectivity.IDLE, grpc.ChannelConnectivity.CONNECTING}

_SOCKET_SCHEMES = ("unix:", "unix-abstract:")
_HOST_SCHEME = re.compile(r"^(dns|ipv4|ipv6):(//[^/]*/|/)?")

_PREFIX_KEY = "x-shortlist-prefix"
_LEGAL_KEY = re.compile(r"[0-9A-Za-z_.-]+")
_PRINTABLE = re.compile(r"[ -~]*")
# Keys that gRPC, HTTP/2 or this client sets or forbids, and the keys of binary values.
_RESERVED_KEY = re.compile(
    r"grpc-.*|.*-bin|content-(type|length)|te|user-agent|host|(proxy-)?connection|keep-alive"
    rf"|transfer-encoding|upgrade|http2-settings|{_PREFIX_KEY}"
)


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files. `ca` replaces the usual roots; `cert` and `key` are for mutual TLS."""

    ca: str | PathLike[str] | None = None
    cert: str | PathLike[str] | None = None
    key: str | PathLike[str] | None = None


class Channels:
    """One channel per entry of an address. `api` is the module `grpc` or `grpc.aio`."""

    def __init__(
        self, api: Any, address: str, tls: Tls | None, options: ChannelOptions | None
    ) -> None:
        self.targets, given = _targets(address), dict(options or {})
        self.opened = [
            api.secure_channel(target, _credentials(tls), _options(target, given))
            if tls
            else api.insecure_channel(target, _options(target, given))
            for target in self.targets
        ]
        self.stubs = {channel: ShortlistServiceStub(channel) for channel in self.opened}
        self.are_closed = False
        # A random start spreads out programs that make one call each.
        self.turns = itertools.count(random.SystemRandom().randrange(len(self.opened)))

    def close(self) -> list[Any]:
        """Under `grpc.aio`, the caller must await what this returns."""
        self.are_closed = True
        return [channel.close() for channel in self.opened]


@dataclass(frozen=True)
class Route:
    """What all the requests of one call share."""

    channels: Channels
    metadata: Metadata
    retries: int
    deadline: float | None

    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())


class Attempts:
    """The attempts at sending one request. The caller does the waiting, blocking or not.

    A round tries each entry once, connected ones first. A retry is a new round.
    """

    def __init__(self, route: Route) -> None:
        self._route = route
        self._retries_left = route.retries
        self._backoff = _FIRST_BACKOFF_SECONDS
        self._begin_round()

    def must_wait(self) -> bool:
        """Whether it is too early to choose an entry: none is connected, and one may yet be."""
        states = self._states().values()
        is_connecting = _READY not in states and not _PENDING.isdisjoint(states)
        return is_connecting and self._route.seconds_left() != 0

    def start(self, method: str, request: object) -> Any:
        """Calls the method at the next entry, and returns what the stub does."""
        ready = [channel for channel, state in self._states().items() if state is _READY]
        choices = ready or list(self._untried)
        call = getattr(self._untried.pop(choices[self._turn % len(choices)]), method)
        return call(request, timeout=self._route.seconds_left(), metadata=self._route.metadata)

    def commit(self) -> None:
        """Forbids further attempts, which would repeat a message that has already arrived."""
        self._untried.clear()
        self._retries_left = 0

    def backoff_after(self, failure: grpc.RpcError) -> float:
        """Returns the seconds to wait before the next attempt, or raises CallError."""
        error = CallError._from_rpc(failure)
        if error.code is grpc.StatusCode.CANCELLED and not self._route.channels.are_closed:
            # A stopping gRPC server cancels the calls that it has not yet taken up.
            error = CallError(grpc.StatusCode.UNAVAILABLE, "the server cancelled the call")
        if error.code is not grpc.StatusCode.UNAVAILABLE:
            raise error from None
        if self._untried:
            return 0.0
        if self._retries_left <= 0:
            raise error from None
        self._retries_left -= 1
        self._begin_round()
        seconds, left = self._backoff * random.uniform(0.5, 1.0), self._route.seconds_left()
        self._backoff = min(2 * self._backoff, _MAX_BACKOFF_SECONDS)
        return seconds if left is None else min(seconds, left)

    def _begin_round(self) -> None:
        self._untried = dict(self._route.channels.stubs)
        self._turn = next(self._route.channels.turns)

    def _states(self) -> dict[Any, grpc.ChannelConnectivity]:
        """Empty if only one entry is left, since gRPC then waits for the connection itself."""
        return {each: _state(each) for each in self._untried} if len(self._untried) > 1 else {}


def fixed_metadata(token: str | None, metadata: Mapping[str, str] | None) -> Metadata:
    """The metadata for every call. Its ValueError never quotes a value, which may be a secret."""
    if not isinstance(metadata, Mapping | None):
        raise ValueError("metadata must be a mapping from keys to values")
    pairs = dict(_checked_pair(key, value) for key, value in (metadata or {}).items())
    if token:
        if not _PRINTABLE.fullmatch(token):
            raise ValueError("a token must be printable ASCII")
        if "authorization" in pairs:
            raise ValueError("metadata key 'authorization' cannot be given beside a token")
        pairs["authorization"] = f"Bearer {token}"
    return tuple(pairs.items())


def prefix_metadata(prefix: str | None) -> Metadata:
    """The prefix is hashed, so that any text is legal in a header and no prompt leaks into one."""
    if not prefix:
        return ()
    return ((_PREFIX_KEY, hashlib.sha256(prefix.encode(errors="replace")).hexdigest()[:16]),)


def _checked_pair(key: object, value: object) -> tuple[str, str]:
    if not (isinstance(key, str) and _LEGAL_KEY.fullmatch(key)):
        raise ValueError(f"metadata key {key!r} must be ASCII letters, digits, '_', '.' or '-'")
    if _RESERVED_KEY.fullmatch(key.lower()):
        raise ValueError(f"metadata key {key!r} is reserved")
    if not (isinstance(value, str) and _PRINTABLE.fullmatch(value) and value == value.strip()):
        raise ValueError(
            f"metadata key {key!r} needs a value of printable ASCII, with no space at either end"
        )
    return key.lower(), value


def _state(channel: Any) -> grpc.ChannelConnectivity:
    """Reads a channel's state, and starts to connect the channel if it is idle."""
    if isinstance(channel, grpc.aio.Channel):
        return channel.get_state(try_to_connect=True)
    # The public way, `subscribe`, takes a thread per channel, which races with `close`.
    return _STATES[channel._channel.check_connectivity_state(True)]


def _options(target: str, given: dict[str, int | str]) -> list[tuple[str, int | str]]:
    options = _DEFAULT_OPTIONS | given
    # gRPC core applies this timeout to a keepalive ping.
    options.setdefault("grpc.http2.ping_timeout_ms", options["grpc.keepalive_timeout_ms"])
    if _is_local(target) and "grpc.http_proxy" not in options:
        options.setdefault("grpc.enable_http_proxy", 0)
    return list(options.items())


def _credentials(tls: Tls) -> grpc.ChannelCredentials:
    if (tls.cert is None) != (tls.key is None):
        raise ValueError("mutual TLS needs both a certificate and its key")
    files = (tls.ca, tls.key, tls.cert)
    return grpc.ssl_channel_credentials(*(Path(f).read_bytes() if f else None for f in files))


def _targets(address: str) -> list[str]:
    # In these schemes of gRPC's, a comma is part of the target.
    if "," not in address or address.startswith((*_SOCKET_SCHEMES, "ipv4:", "ipv6:")):
        return [address]
    targets = [target.strip() for target in address.split(",")]
    if "" in targets:
        raise ValueError(f"the list of addresses {address!r} has an empty entry")
    return targets


def _is_local(target: str) -> bool:
    endpoints = unquote(_HOST_SCHEME.sub("", target)).split(",")
    return target.startswith(_SOCKET_SCHEMES) or any(map(_is_local_endpoint, endpoints))


def _is_local_endpoint(endpoint: str) -> bool:
    if endpoint.startswith("["):
        host = endpoint[1:].partition("]")[0]
    else:
        host = endpoint.partition(":")[0] if endpoint.count(":") == 1 else endpoint
    try:
        ip = ip_address(host)
    except ValueError:
        return f".{host}".lower().removesuffix(".").endswith(".localhost")
    if isinstance(ip, IPv6Address):
        ip = ip.ipv4_mapped or ip
    return ip.is_loopback or ip.is_unspecified
