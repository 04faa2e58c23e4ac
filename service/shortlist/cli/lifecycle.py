"""A server from start to stop: listen, load, serve, drain."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from dataclasses import asdict
from typing import Any

from shortlist.access import Tokens
from shortlist.cli.doors import DoorOptions, open_doors
from shortlist.errors import ShortlistError
from shortlist.pipeline.gate import Gate
from shortlist.pipeline.monitor import Monitor
from shortlist.pipeline.pipeline import Pipeline

_log = logging.getLogger(__name__)

Build = Callable[[Callable[[], object]], Pipeline]
"""Makes a pipeline, given what to call if its engine dies."""


class Server:
    def __init__(self, build: Build, doors: DoorOptions, tokens: Tokens) -> None:
        self.addresses: Future[dict[str, str]] = Future()
        """Set once it is serving."""
        self._build = build
        self._doors = doors
        self._monitor = Monitor()
        self._gate = Gate(tokens, self._monitor)
        self._stop: Future[None] = Future()
        self._engine_died = False

    def stop(self) -> None:
        """Starts the drain. Any thread may call it."""
        if not self._stop.done():
            self._stop.set_result(None)

    async def run(self) -> None:
        stopping: asyncio.Future[Any] = asyncio.shield(asyncio.wrap_future(self._stop))
        async with AsyncExitStack() as closing:
            rpc, addresses = await open_doors(self._doors, self._gate, self._monitor, closing)
            loading = self._load()
            await asyncio.wait([loading, stopping], return_when=asyncio.FIRST_COMPLETED)
            if not loading.done():
                return
            pipeline = loading.result()
            # Runs before the doors close, so that calls which outlast the grace are told why.
            closing.push_async_callback(asyncio.to_thread, pipeline.close)
            self._gate.open(pipeline)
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
            _log.info("draining")
            await rpc.report(serving=False)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._gate.drain(), self._doors.grace)
        if self._engine_died:
            raise ShortlistError("the engine died; the log has the cause")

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
