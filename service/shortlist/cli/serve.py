"""`shortlist serve`."""

import asyncio
import json
import logging
import os
import signal
import sys
from datetime import UTC, datetime
from functools import partial

from shortlist.cli.doors import DoorOptions, read_tokens
from shortlist.cli.wiring import CapacityOptions, ModelOptions, build_pipeline


def serve(model: ModelOptions, capacity: CapacityOptions, doors: DoorOptions) -> None:
    """Serve a model until SIGTERM or Ctrl-C."""
    from shortlist.cli.lifecycle import Server

    log_as_json()
    server = Server(partial(build_pipeline, model, capacity), doors, read_tokens(doors.token_file))

    async def run() -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, server.stop)
        await server.run()

    asyncio.run(run())
    if not server.addresses.done():
        os._exit(0)  # The loader is still at work, and an orderly exit would wait for it.


def log_as_json() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines())
    logger = logging.getLogger("shortlist")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # aiohttp logs the bytes of a malformed request, and those may hold a token.
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "facts", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)
