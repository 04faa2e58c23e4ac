"""`shortlist serve`."""

import asyncio
import gc
import os
import signal

from shortlist.server.process import allow_descriptors, log_as_json, return_large_blocks
from shortlist.server.settings import CapacitySettings, ModelSettings, NetworkSettings


def serve(model: ModelSettings, capacity: CapacitySettings, network: NetworkSettings) -> None:
    """Serve a model until SIGTERM or Ctrl-C."""
    from shortlist.server.lifecycle import Server  # The other commands start faster without it.

    log_as_json()
    return_large_blocks()
    allow_descriptors(network.max_connections)
    server = Server.of(model, capacity, network)
    server.addresses.add_done_callback(lambda _: _set_aside_what_is_loaded())

    async def run() -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, server.stop)
        await server.run()

    asyncio.run(run())
    if not server.addresses.done():
        os._exit(0)  # The loader is still at work, and an orderly exit would wait for it.


def _set_aside_what_is_loaded() -> None:
    """Or every full collection would walk it, and stop all calls for a tenth of a second."""
    gc.collect()
    gc.freeze()
