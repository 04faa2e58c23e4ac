"""A server from start to stop: listen, load, serve, drain. It may run in the caller's process."""

import asyncio
import atexit
import gc
import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import Any, Self

from shortlist.access import Tokens, read_tokens
from shortlist.api.grpc.server import RpcServer
from shortlist.errors import ShortlistError
from shortlist.runtime.admission import Admission
from shortlist.runtime.metrics import Metrics
from shortlist.runtime.registry import Registry
from shortlist.server.listeners import open_listeners
from shortlist.server.parts import load_registry
from shortlist.server.process import returning_memory
from shortlist.server.settings import CapacitySettings, ModelSettings, NetworkSettings
from shortlist.types.response import ModelInfo
from shortlist_client import Client

_log = logging.getLogger(__name__)

_REFUSING_SECONDS = 0.1
"""The pause before GOAWAY, in which new calls get UNAVAILABLE. Later, gRPC cancels them."""

Build = Callable[[Callable[[], object]], Registry]
"""Loads the models to serve, given what to call if their engine dies."""


class Server:
    def __init__(self, build: Build, network: NetworkSettings, tokens: Tokens) -> None:
        self.addresses: Future[dict[str, str]] = Future()
        """Each listener's address, set once the server is serving."""
        self.loaded: Future[Registry] = Future()
        """Set when the models have loaded, which may be after a stop."""
        self._build = build
        self._network = network
        self._tokens = tokens
        self._metrics = Metrics()
        self._admission = Admission(tokens, self._metrics)
        self._stop: Future[None] = Future()
        self._engine_died = False

    @classmethod
    def of(cls, model: ModelSettings, capacity: CapacitySettings, network: NetworkSettings) -> Self:
        build = partial(load_registry, model, capacity, ExitStack())  # Freed only at exit.
        return cls(build, network, read_tokens(network.token_file))

    def stop(self) -> None:
        """Starts the drain. Any thread may call it."""
        if not self._stop.done():
            self._stop.set_result(None)

    async def run(self) -> None:
        stopping: asyncio.Future[Any] = asyncio.shield(asyncio.wrap_future(self._stop))
        async with AsyncExitStack() as closing:
            rpc, addresses = await open_listeners(
                self._network, self._tokens, self._admission, self._metrics, closing
            )
            loading = self._load()
            await asyncio.wait([loading, stopping], return_when=asyncio.FIRST_COMPLETED)
            if not loading.done():
                return
            models = loading.result()
            # Runs before the listeners close, so that calls which outlast the grace are told why.
            closing.push_async_callback(_close, models)
            self._admission.open(models)
            await rpc.report(serving=True)
            facts = _about(models.find("").info) | {
                "models": [_about(m.info) for m in models.models]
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

    def _load(self) -> asyncio.Future[Registry]:
        """Loads the models on a daemon thread, so that a stop need not wait for a download."""

        def load() -> None:
            try:
                self.loaded.set_result(self._build(self._on_death))
            except BaseException as error:
                self.loaded.set_exception(error)

        threading.Thread(target=load, name="loader", daemon=True).start()
        return asyncio.wrap_future(self.loaded)

    def _on_death(self) -> None:
        self._engine_died = True
        self.stop()


def _about(info: ModelInfo) -> dict[str, object]:
    facts = {"model": info.name, "fingerprint": info.fingerprint, "replay": info.replay.name}
    return facts | {"kernels": asdict(info.kernels)}


async def _close(models: Registry) -> None:
    try:
        await asyncio.to_thread(models.close)
    except RuntimeError:  # The embedding program is exiting, so no thread can start.
        models.close()


@contextmanager
def in_background(
    server: Server, release: Callable[[], object] = lambda: None
) -> Iterator[dict[str, str]]:
    """Runs the server on a thread of its own, and yields its addresses.

    `release` is called once nothing uses the model. After Ctrl-C during loading, that happens on
    the loader's thread, when loading ends.
    """

    def run() -> None:
        try:
            asyncio.run(server.run())
        except Exception as error:
            if not server.addresses.done():  # After start-up, calls report their own errors.
                server.addresses.set_exception(error)
        server.loaded.add_done_callback(lambda _: release())

    thread = threading.Thread(target=run, name="server", daemon=True)
    thread.start()
    try:
        yield server.addresses.result()
    finally:
        server.stop()
        thread.join()


@contextmanager
def private_client(
    model: ModelSettings, capacity: CapacitySettings, timeout: float | None
) -> Iterator[Client]:
    """Starts a server for this process alone. Leaving the block frees all that the server held."""
    token = secrets.token_hex()  # Loopback is open to the machine's other users.
    with ExitStack() as stack:
        # If the block is never left, it must close before Python stops the threads, or it hangs.
        atexit.register(stack.close)
        stack.callback(atexit.unregister, stack.close)
        stack.enter_context(returning_memory())
        stack.callback(gc.collect)  # Cycles hold the prefix cache and the vocabulary.
        address = stack.enter_context(_private_server(model, capacity, token))["grpc"]
        yield stack.enter_context(Client(address, token=token, timeout=timeout, retries=0))


def _private_server(
    model: ModelSettings, capacity: CapacitySettings, token: str
) -> AbstractContextManager[dict[str, str]]:
    """A function of its own, so that no live frame refers to the server when garbage is freed."""
    build = partial(load_registry, model, capacity, owned := ExitStack())
    server = Server(build, NetworkSettings(listen="127.0.0.1:0", grace=0), Tokens([token]))
    return in_background(server, owned.close)
