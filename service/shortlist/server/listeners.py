"""Opens the ports: gRPC, HTTP and metrics."""

import ipaddress
import logging
import socket
from collections.abc import Iterable
from contextlib import AsyncExitStack
from ssl import SSLContext
from typing import TYPE_CHECKING

from shortlist.access import Tls
from shortlist.errors import SetupError
from shortlist.http.defaults import Defaults
from shortlist.pipeline.admission import Admission
from shortlist.pipeline.metrics import Metrics
from shortlist.rpc.server import RpcServer
from shortlist.server.descriptors import ConnectionLimits
from shortlist.server.settings import NetworkSettings

if TYPE_CHECKING:
    from aiohttp.web import Application

_log = logging.getLogger(__name__)
_LAST_WORDS_SECONDS = 2.0  # For a finished call's response to leave.


async def open_listeners(
    network: NetworkSettings, admission: Admission, metrics: Metrics, closing: AsyncExitStack
) -> tuple[RpcServer, dict[str, str]]:
    """Returns the gRPC server, and the address of each listener with its real port."""
    defaults = Defaults(
        network.default_best_of, network.default_temperature, network.default_max_tokens
    )
    if not network.http and (network.cors_origin or defaults != Defaults()):
        raise SetupError("--cors-origin and the --default options are for --http, which is off")
    tls = _tls(network)
    tls_context = tls.context() if tls else None
    host, port = _claim(network.listen)
    limits = ConnectionLimits.fitting(network.max_connections, ports=2 if network.http else 1)
    rpc = RpcServer(admission, _join(host, port), tls, limits.each_port)
    await rpc.start()
    closing.push_async_callback(rpc.stop, _LAST_WORDS_SECONDS)
    bound = {"grpc": (host, rpc.port)}
    if network.http:
        from shortlist.http.routes import Routes  # Not every server has to pay for aiohttp.

        app = Routes(admission, defaults, network.cors_origin or ()).app
        bound["http"] = await _serve(app, network.http, limits.each_port, tls_context, closing)
    if (exposed := exposed_addresses(bound.values())) and not (tls or admission.needs_token):
        warning = "listening beyond loopback with no TLS and no tokens: anyone there can call"
        _log.warning(warning, extra={"facts": {"addresses": exposed}})
    if network.metrics:
        from shortlist.http.metrics import metrics_app

        app = metrics_app(metrics)
        bound["metrics"] = await _serve(app, network.metrics, limits.metrics, None, closing)
    if limits.each_port < network.max_connections:
        warning = "too few file descriptors for --max-connections"
        _log.warning(warning, extra={"facts": {"max_connections": limits.each_port}})
    return rpc, {name: _join(*at) for name, at in bound.items()}


async def _serve(
    app: "Application", address: str, most: int, tls: SSLContext | None, closing: AsyncExitStack
) -> tuple[str, int]:
    from shortlist.http.listener import Listener

    host, port = _claim(address)
    listener = Listener(app, most, _LAST_WORDS_SECONDS)
    port = await listener.start(host, port, tls)
    closing.push_async_callback(listener.stop)
    return host, port


def exposed_addresses(bound: Iterable[tuple[str, int]]) -> list[str]:
    return [_join(host, port) for host, port in bound if not ipaddress.ip_address(host).is_loopback]


def _tls(network: NetworkSettings) -> Tls | None:
    if not (network.tls_cert or network.tls_key or network.tls_client_ca):
        return None
    if not (network.tls_cert and network.tls_key):
        raise SetupError("TLS needs both --tls-cert and --tls-key")
    return Tls(network.tls_cert, network.tls_key, network.tls_client_ca)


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
