"""Bounds the log lines that callers can cause without being served."""

import math
import time


class LogBudget:
    def __init__(self, lines: int, seconds: float) -> None:
        self._lines = lines
        self._seconds = seconds
        self._renewal = -math.inf
        self._left = self._skipped = 0

    def take(self) -> dict[str, int] | None:
        """None if the line is to be skipped. Otherwise, as facts, how many were before it."""
        if (now := time.monotonic()) >= self._renewal:
            self._renewal, self._left = now + self._seconds, self._lines
        if not self._left:
            self._skipped += 1
            return None
        skipped, self._skipped, self._left = self._skipped, 0, self._left - 1
        return {"skipped": skipped} if skipped else {}
