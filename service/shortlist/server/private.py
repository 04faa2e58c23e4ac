"""A server inside the caller's process, for that process alone."""

import asyncio
import atexit
import gc
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial

from shortlist.access import Tokens
from shortlist.server.allocator import returning_memory
from shortlist.server.lifecycle import Server
from shortlist.server.parts import build_pipeline
from shortlist.server.settings import CapacitySettings, ModelSettings, NetworkSettings
from shortlist_client import Client


@contextmanager
def in_background(
    server: Server, release: Callable[[], object] = lambda: None
) -> Iterator[dict[str, str]]:
    """Runs it on a thread of its own, and gives its addresses.

    `release` is called once nothing uses what was built. After Ctrl-C, that may be on the loader's
    thread, when it ends.
    """

    def run() -> None:
        try:
            asyncio.run(server.run())
        except Exception as error:
            if not server.addresses.done():  # Later, its callers have been told.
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
    """Leaving it frees all that the server held."""
    token = secrets.token_hex()  # Loopback is open to the machine's other users.
    with ExitStack() as stack:
        # A block may never be left. Once Python has stopped the threads, leaving it would hang.
        atexit.register(stack.close)
        stack.callback(atexit.unregister, stack.close)
        stack.enter_context(returning_memory())
        stack.callback(gc.collect)  # Cycles hold the prefix cache and the vocabulary.
        address = stack.enter_context(_private_server(model, capacity, token))["grpc"]
        yield stack.enter_context(Client(address, token=token, timeout=timeout, retries=0))


def _private_server(
    model: ModelSettings, capacity: CapacitySettings, token: str
) -> AbstractContextManager[dict[str, str]]:
    build = partial(build_pipeline, model, capacity, owned := ExitStack())
    server = Server(build, NetworkSettings(listen="127.0.0.1:0", grace=0), Tokens([token]))
    return in_background(server, owned.close)
