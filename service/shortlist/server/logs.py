"""The server's log: a line of JSON for each event."""

import json
import logging
import sys
from datetime import UTC, datetime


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
