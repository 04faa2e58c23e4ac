"""Opens the ports: gRPC, HTTP and metrics."""

import ipaddress
import logging
import socket
from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from ssl import SSLContext
from typing import TYPE_CHECKING, Self

from shortlist.access import Tls, Tokens
from shortlist.api.grpc.server import RpcServer
from shortlist.api.http.body import Defaults
from shortlist.errors import SetupError
from shortlist.runtime.admission import Admission
from shortlist.runtime.metrics import Metrics
from shortlist.server.process import METRICS_CONNECTIONS, connections_per_port
from shortlist.server.settings import NetworkSettings

if TYPE_CHECKING:
    from aiohttp.web import Application

_log = logging.getLogger(__name__)
_FLUSH_SECONDS = 2.0  # At shutdown, the time for a finished call's response to be sent.


@dataclass(frozen=True)
class _Address:
    given: str
    """HOST:PORT, as the operator wrote it."""
    ip: str
    port: int

    @classmethod
    def resolve(cls, given: str) -> Self:
        host, _, port = given.rpartition(":")
        if not (host and port.isascii() and port.isdigit() and int(port) < 1 << 16):
            raise SetupError(f"{given!r} is not HOST:PORT")
        with _naming_address(given):
            found = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)
        *_, resolved = min(found, key=lambda entry: entry[0])  # IPv4 first.
        return cls(given, str(resolved[0]), int(port))

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.ip).is_loopback

    def with_port(self, port: int) -> str:
        return f"[{self.ip}]:{port}" if ":" in self.ip else f"{self.ip}:{port}"

    def require_free(self) -> None:
        """Binds the address once as a trial, because gRPC does not say why a bind fails."""
        family = socket.AF_INET6 if ":" in self.ip else socket.AF_INET
        with _naming_address(self.given), socket.socket(family) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((self.ip, self.port))


async def open_listeners(
    network: NetworkSettings,
    tokens: Tokens,
    admission: Admission,
    metrics: Metrics,
    closing: AsyncExitStack,
) -> tuple[RpcServer, dict[str, str]]:
    """Returns the gRPC server, and the address of each listener with its real port."""
    defaults = Defaults(
        network.default_best_of, network.default_temperature, network.default_max_tokens
    )
    if not network.http and (network.cors_origin or defaults != Defaults()):
        raise SetupError("--cors-origin and the --default options are for --http, which is off")
    tls = _tls(network)
    tls_context = tls.context() if tls else None
    optional = {"http": network.http, "metrics": network.metrics}
    wanted = {"grpc": _Address.resolve(network.listen)}
    wanted |= {name: _Address.resolve(given) for name, given in optional.items() if given}
    if not (tokens or network.tls_client_ca):
        _require_loopback_or_consent(wanted.values(), network)
    per_port = connections_per_port(network.max_connections, ports=2 if network.http else 1)
    (grpc := wanted["grpc"]).require_free()
    rpc = RpcServer(admission, grpc.with_port(grpc.port), tls, per_port)
    await rpc.start()
    closing.push_async_callback(rpc.stop, _FLUSH_SECONDS)
    bound = {"grpc": grpc.with_port(rpc.port)}
    if address := wanted.get("http"):
        from shortlist.api.http.cors import Cors  # aiohttp is slow to import.
        from shortlist.api.http.routes import HEALTH_PATHS, Routes

        app = Routes(admission, defaults).app
        # DNS rebinding gains a page nothing if calls need a token or our certificate.
        own_host = None if tokens or tls or network.allow_anyone else address.given
        Cors(network.cors_origin or (), own_host=own_host).guard(app, HEALTH_PATHS)
        bound["http"] = await _serve(app, address, per_port, tls_context, closing)
    if address := wanted.get("metrics"):
        from shortlist.api.http.cors import Cors
        from shortlist.api.http.routes import metrics_app

        # On loopback any local user may read the metrics. Elsewhere they need a caller's token.
        is_local = address.is_loopback
        app = metrics_app(metrics, Tokens() if is_local else tokens)
        own_host = address.given if is_local and not network.allow_anyone else None
        Cors((), own_host=own_host).guard(app)
        secured = None if is_local else tls_context
        bound["metrics"] = await _serve(app, address, METRICS_CONNECTIONS, secured, closing)
    if per_port < network.max_connections:
        warning = "too few file descriptors for --max-connections"
        _log.warning(warning, extra={"facts": {"max_connections": per_port}})
    return rpc, bound


async def _serve(
    app: "Application",
    address: _Address,
    max_connections: int,
    tls: SSLContext | None,
    closing: AsyncExitStack,
) -> str:
    from shortlist.api.http.listener import Listener

    address.require_free()
    listener = Listener(app, max_connections, _FLUSH_SECONDS)
    port = await listener.start(address.ip, address.port, tls)
    closing.push_async_callback(listener.stop)
    return address.with_port(port)


def _require_loopback_or_consent(addresses: Iterable[_Address], network: NetworkSettings) -> None:
    """Guards a server that authenticates nobody. TLS alone identifies only the server."""
    if not (exposed := [address.given for address in addresses if not address.is_loopback]):
        return
    if not network.allow_anyone:
        raise SetupError(
            f"anyone who can reach {' or '.join(exposed)} could call this server. Require tokens "
            "with --token-file or SHORTLIST_TOKENS, or client certificates with --tls-client-ca. "
            "To go without, pass --allow-anyone or set SHORTLIST_ALLOW_ANYONE=1"
        )
    warning = "anyone who can reach these addresses may call"
    _log.warning(warning, extra={"facts": {"addresses": exposed}})


def _tls(network: NetworkSettings) -> Tls | None:
    if not (network.tls_cert or network.tls_key or network.tls_client_ca):
        return None
    if not (network.tls_cert and network.tls_key):
        raise SetupError("TLS needs both --tls-cert and --tls-key")
    return Tls(network.tls_cert, network.tls_key, network.tls_client_ca)


@contextmanager
def _naming_address(address: str) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise SetupError(f"cannot listen on {address}: {cause}") from error
