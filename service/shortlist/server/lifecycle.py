"""A server from start to stop: listen, load, serve, drain."""

import asyncio
import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import Any, Self

from shortlist.access import Tokens, read_tokens
from shortlist.errors import ShortlistError
from shortlist.pipeline.admission import Admission
from shortlist.pipeline.metrics import Metrics
from shortlist.pipeline.pipeline import Pipeline
from shortlist.rpc.server import RpcServer
from shortlist.server.listeners import open_listeners
from shortlist.server.parts import build_pipeline
from shortlist.server.settings import CapacitySettings, ModelSettings, NetworkSettings

_log = logging.getLogger(__name__)

_REFUSING_SECONDS = 0.1
"""Before GOAWAY, calls that have arrived get UNAVAILABLE from us. After it, gRPC cancels them."""

Build = Callable[[Callable[[], object]], Pipeline]
"""Makes a pipeline, given what to call if its engine dies."""


class Server:
    def __init__(self, build: Build, network: NetworkSettings, tokens: Tokens) -> None:
        self.addresses: Future[dict[str, str]] = Future()
        """Set once it is serving."""
        self._build = build
        self._network = network
        self._metrics = Metrics()
        self._admission = Admission(tokens, self._metrics)
        self._stop: Future[None] = Future()
        self._engine_died = False

    @classmethod
    def of(cls, model: ModelSettings, capacity: CapacitySettings, network: NetworkSettings) -> Self:
        build = partial(build_pipeline, model, capacity)
        return cls(build, network, read_tokens(network.token_file))

    def stop(self) -> None:
        """Starts the drain. Any thread may call it."""
        if not self._stop.done():
            self._stop.set_result(None)

    async def run(self) -> None:
        stopping: asyncio.Future[Any] = asyncio.shield(asyncio.wrap_future(self._stop))
        async with AsyncExitStack() as closing:
            rpc, addresses = await open_listeners(
                self._network, self._admission, self._metrics, closing
            )
            loading = self._load()
            await asyncio.wait([loading, stopping], return_when=asyncio.FIRST_COMPLETED)
            if not loading.done():
                return
            pipeline = loading.result()
            # Runs before the listeners close, so that calls which outlast the grace are told why.
            closing.push_async_callback(asyncio.to_thread, pipeline.close)
            self._admission.open(pipeline)
            await rpc.report(serving=True)
            info = pipeline.info
            facts = {
                "model": info.model,
                "fingerprint": info.fingerprint,
                "replay": info.replay.name,
                "kernels": asdict(info.kernels),
            }
            _log.info("ready", extra={"facts": addresses | facts})
            self.addresses.set_result(addresses)
            await stopping
            await self._drain(rpc)
        if self._engine_died:
            raise ShortlistError("the engine died; the log has the cause")

    async def _drain(self, rpc: RpcServer) -> None:
        _log.info("draining")
        self._admission.close()
        await rpc.report(serving=False)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._network.grace):
                await asyncio.sleep(_REFUSING_SECONDS)
                rpc.go_away()
                await self._admission.emptied()

    def _load(self) -> asyncio.Future[Pipeline]:
        """On a daemon thread, so that a stop need not wait for a download."""
        loaded: Future[Pipeline] = Future()

        def load() -> None:
            try:
                loaded.set_result(self._build(self._on_death))
            except BaseException as error:
                loaded.set_exception(error)

        threading.Thread(target=load, name="loader", daemon=True).start()
        return asyncio.wrap_future(loaded)

    def _on_death(self) -> None:
        self._engine_died = True
        self.stop()


class BackgroundServer:
    """A Server on a thread of its own, as a context manager that gives its addresses."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._thread = threading.Thread(target=self._run, name="server", daemon=True)

    def __enter__(self) -> dict[str, str]:
        self._thread.start()
        return self._server.addresses.result()

    def __exit__(self, *exception: object) -> None:
        self._server.stop()
        self._thread.join()

    def _run(self) -> None:
        try:
            asyncio.run(self._server.run())
        except Exception as error:
            if not self._server.addresses.done():  # Later, its callers have been told.
                self._server.addresses.set_exception(error)


@contextmanager
def private_server(model: ModelSettings) -> Iterator[tuple[str, str]]:
    """A server for this process alone. Gives its address and its token."""
    token = secrets.token_hex()  # Loopback is open to the machine's other users.
    build = partial(build_pipeline, model, CapacitySettings())
    server = Server(build, NetworkSettings(listen="127.0.0.1:0", grace=0), Tokens([token]))
    with BackgroundServer(server) as addresses:
        yield addresses["grpc"], token
