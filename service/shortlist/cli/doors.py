"""Where a server listens, and whom it lets in."""

import ipaddress
import logging
import os
import socket
from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from shortlist.access import Tls, Tokens
from shortlist.cli.files import read_lines
from shortlist.cli.groups import setting
from shortlist.errors import SetupError

if TYPE_CHECKING:
    from shortlist.pipeline.gate import Gate
    from shortlist.pipeline.monitor import Monitor
    from shortlist.rpc.server import RpcServer

_log = logging.getLogger(__name__)
_LAST_WORDS_SECONDS = 2.0  # For a finished call's response to leave.

DEFAULT_ADDRESS = "127.0.0.1:50051"


def _door(name: str, meaning: str) -> Any:
    return setting(name, meaning, "Network")


@dataclass(frozen=True)
class DoorOptions:
    listen: Annotated[str, _door("listen", "HOST:PORT for gRPC.")] = DEFAULT_ADDRESS
    http: Annotated[str | None, _door("http", "HOST:PORT for the OpenAI-style routes.")] = None
    metrics: Annotated[str | None, _door("metrics", "HOST:PORT for Prometheus.")] = None
    tls_cert: Annotated[Path | None, _door("tls-cert", "The server's certificate chain.")] = None
    tls_key: Annotated[Path | None, _door("tls-key", "Its private key.")] = None
    tls_client_ca: Annotated[
        Path | None, _door("tls-client-ca", "Require client certificates from this CA.")
    ] = None
    token_file: Annotated[
        Path | None, _door("token-file", "Bearer tokens, one a line. Or set SHORTLIST_TOKENS.")
    ] = None
    grace: Annotated[float, _door("grace", "Seconds for calls to finish after SIGTERM.")] = 30.0

    def tls(self) -> Tls | None:
        if not (self.tls_cert or self.tls_key or self.tls_client_ca):
            return None
        if not (self.tls_cert and self.tls_key):
            raise SetupError("TLS needs both --tls-cert and --tls-key")
        return Tls(self.tls_cert, self.tls_key, self.tls_client_ca)


def read_tokens(file: Path | None) -> Tokens:
    """A source that is named but empty is an error, since the server would be open to all."""
    tokens = []
    if file and not (tokens := [line for line in read_lines(file) if not line.startswith("#")]):
        raise SetupError(f"{file} holds no tokens")
    if (listed := os.environ.get("SHORTLIST_TOKENS")) is not None:
        if not (more := listed.replace(",", " ").split()):
            raise SetupError("SHORTLIST_TOKENS is set, but holds no tokens")
        tokens += more
    for place, token in enumerate(tokens, 1):
        if not (token.isascii() and token.isprintable()) or " " in token:
            raise SetupError(f"token {place} must be printable ASCII with no spaces")
    return Tokens(tokens)


async def open_doors(
    options: DoorOptions, gate: "Gate", monitor: "Monitor", closing: AsyncExitStack
) -> tuple["RpcServer", dict[str, str]]:
    """Returns the gRPC server, and the address of each door with its real port."""
    from prometheus_client import start_http_server

    from shortlist.rpc.server import RpcServer

    tls = options.tls()
    tls_context = tls.context() if tls else None
    host, port = _claim(options.listen)
    rpc = RpcServer(gate, _join(host, port), tls)
    await rpc.start()
    closing.push_async_callback(rpc.stop, _LAST_WORDS_SECONDS)
    doors = {"grpc": (host, rpc.port)}
    if options.http:
        from shortlist.http.server import HttpServer

        host, port = _claim(options.http)
        http = HttpServer(gate, _LAST_WORDS_SECONDS)
        doors["http"] = host, await http.start(host, port, tls_context)
        closing.push_async_callback(http.stop)
    if (exposed := exposed_addresses(doors.values())) and not (tls or gate.needs_token):
        warning = "listening beyond loopback with no TLS and no tokens: anyone there can call"
        _log.warning(warning, extra={"facts": {"addresses": exposed}})
    if options.metrics:
        host, port = _claim(options.metrics)
        doors["metrics"] = host, start_http_server(port, host, monitor.registry)[0].server_port
    return rpc, {name: _join(*at) for name, at in doors.items()}


def exposed_addresses(doors: Iterable[tuple[str, int]]) -> list[str]:
    return [_join(host, port) for host, port in doors if not ipaddress.ip_address(host).is_loopback]


def _claim(address: str) -> tuple[str, int]:
    """Resolves an address and tries it, since gRPC does not say why it cannot bind."""
    host, _, port = address.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 1 << 16):
        raise SetupError(f"{address!r} is not HOST:PORT")
    try:
        found = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)
        family, *_, resolved = min(found, key=lambda entry: entry[0])  # IPv4 first.
        with socket.socket(family) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind(resolved)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise SetupError(f"cannot listen on {address}: {cause}") from error
    return str(resolved[0]), int(port)


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
