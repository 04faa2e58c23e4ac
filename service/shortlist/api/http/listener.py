"""Serves an aiohttp application on a bounded number of connections.

aiohttp's own sites accept until the process has no descriptors left, and asyncio then logs a
traceback for every connection that waits.
"""

import asyncio
import logging
import socket
import ssl
from contextlib import suppress

from aiohttp import web
from aiohttp.web_protocol import _ErrInfo

from shortlist import limits
from shortlist.api.http.reply import error_response, not_http
from shortlist.log_budget import LogBudget

_log = logging.getLogger(__name__)

_BACKLOG = 1024
_IDLE_SECONDS = 75.0  # Proxies keep idle connections for less time, so they close first.
_MAX_HEADERS = 64
_BUFFER_BYTES = 1 << 14
_PAUSE_SECONDS = 0.1


def peer_certificate(request: web.BaseRequest) -> bytes | None:
    """The client's certificate in DER, if the TLS handshake asked for one and verified it."""
    session: ssl.SSLObject | None = request.get_extra_info("ssl_object")
    return session.getpeercert(binary_form=True) if session else None


class _Connection(web.RequestHandler):
    """Tracks whether a connection is idle. aiohttp has no hooks for it, so this uses internals."""

    def __init__(self, server: web.Server) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            keepalive_timeout=_IDLE_SECONDS,
            max_headers=_MAX_HEADERS,
            read_bufsize=_BUFFER_BYTES,
            auto_decompress=False,  # aiohttp would inflate even a refused body, on the event loop.
        )
        self.has_asked = asyncio.Event()
        self.is_gone = asyncio.Event()
        self.last_heard = self._loop.time()

    @property
    def is_busy(self) -> bool:
        """Whether a request is in progress. Waiting for the peer to read does not count."""
        return (self._request_in_progress or bool(self._messages)) and not self.writing_paused

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if not self._messages:
            return
        self.has_asked.set()
        self.last_heard = self._loop.time()
        if isinstance(error := self._messages[-1][0], _ErrInfo):
            # aiohttp queues a broken body as a new request, and its real request would wait on.
            bodies = [body for _, body in self._messages]
            bodies += [self._current_request.content] if self._current_request else []
            for body in bodies:
                if not body.is_eof():
                    body.set_exception(error.exc)

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self.has_asked.set()
        self.is_gone.set()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        plain = super().handle_error(request, status, exc, message)
        if status != web.HTTPBadRequest.status_code:
            return plain
        response = error_response(not_http(message or ""))
        response.force_close()
        return response


class Listener:
    """At the limit, a new connection replaces the one that has been idle for longest."""

    def __init__(self, app: web.Application, max_connections: int, grace: float) -> None:
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=grace)
        self._limit = max_connections
        self._connections: dict[_Connection, asyncio.Task[None]] = {}
        self._warnings = LogBudget(lines=1, seconds=60)

    async def start(self, host: str, port: int, tls: ssl.SSLContext | None = None) -> int:
        await self._runner.setup()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.create_server((host, port), family=family, backlog=_BACKLOG)
        self._socket.setblocking(False)
        self._accepting = asyncio.create_task(self._accept(tls))
        return int(self._socket.getsockname()[1])

    async def stop(self) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        self._socket.close()
        await self._runner.cleanup()

    async def _accept(self, tls: ssl.SSLContext | None) -> None:
        assert self._runner.server is not None
        while True:
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(self._socket)
            except OSError as error:
                self._warn("cannot accept a connection", cause=error.strerror)
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            if len(self._connections) < self._limit or self._close_one():
                connection = _Connection(self._runner.server)
                task = asyncio.create_task(self._serve(connection, accepted, tls))
                self._connections[connection] = task
            else:
                accepted.close()
            await asyncio.sleep(0)  # sock_accept does not yield while connections are waiting.

    def _close_one(self) -> bool:
        self._warn("at the limit of connections", limit=self._limit)
        if not (idle := [connection for connection in self._connections if not connection.is_busy]):
            return False
        self._connections.pop(min(idle, key=lambda connection: connection.last_heard)).cancel()
        return True

    async def _serve(
        self, connection: _Connection, accepted: socket.socket, tls: ssl.SSLContext | None
    ) -> None:
        loop, transport = asyncio.get_running_loop(), None
        try:
            with suppress(OSError):  # A timeout, or a handshake that failed.
                async with asyncio.timeout(limits.HEADER_SECONDS):
                    transport, _ = await loop.connect_accepted_socket(
                        lambda: connection, accepted, ssl=tls
                    )
                    await connection.has_asked.wait()
                await connection.is_gone.wait()
        finally:
            self._connections.pop(connection, None)
            if transport:
                transport.abort()

    def _warn(self, event: str, **facts: object) -> None:
        if (skipped := self._warnings.take()) is not None:
            port = self._socket.getsockname()[1]
            _log.warning(event, extra={"facts": {"port": port, **facts, **skipped}})
