"""Decides whether the model's threads spin or sleep while they wait for one another.

The threads meet hundreds of times per decode step. On cores of their own, spinning is up to twice
as fast. On shared cores, a spinning thread blocks the one that it waits for, and a step can take
seconds.
"""

import ctypes
import os
import sys
import threading
import time
from ctypes import c_uint, c_void_p

import llama_cpp as llama
import psutil

_WINDOW_SECONDS = 0.15  # Linux counts CPU time in hundredths of a second.
_PAUSE_SECONDS = 0.1
_CROWDED_CORES = 0.35


class Crowding:
    """Watches whether other work is running on the cores that the model needs. Linux only."""

    def __init__(self, threads: int) -> None:
        self._cpus = os.sched_getaffinity(0) if sys.platform == "linux" and threads > 1 else set()
        self._spare = len(self._cpus) - threads
        self._started_at = self._decoded_at = self._decoding = self._others_before = 0.0
        self._team: _IdleTeam | None = None

    @property
    def is_crowded(self) -> bool:
        return self._team is not None

    def before_decode(self) -> None:
        """Ends the window after a pause. The caller often ran then, so a pause never crowds."""
        if self._cpus and time.perf_counter() > self._decoded_at + _PAUSE_SECONDS:
            is_whole, was_crowded = self._window_is_over(), self._end_window()
            if is_whole and not was_crowded:
                self.close()

    def after_decode(self, seconds: float) -> None:
        self._decoded_at = time.perf_counter()
        self._decoding += seconds
        if self._cpus and self._window_is_over():
            if not self._end_window():
                self.close()
            elif self._team is None:
                self._team = _IdleTeam(max(self._spare, 0) + 2)

    def close(self) -> None:
        if self._team:
            self._team.disband()
            self._team = None

    def _window_is_over(self) -> bool:
        return time.perf_counter() > self._started_at + _WINDOW_SECONDS

    def _end_window(self) -> bool:
        """Starts the next window, and returns whether the cores were crowded in the last one."""
        now, others = time.perf_counter(), self._others()
        seconds = now - self._started_at
        free = min(seconds - self._decoding, self._decoding)  # One core for mask workers.
        cores = (others - self._others_before - free) / (seconds - free)
        self._started_at, self._decoding, self._others_before = now, 0.0, others
        return cores > self._spare + _CROWDED_CORES

    def _others(self) -> float:
        """The CPU seconds of all other work on our cores, including the event loop."""
        times = [
            each for cpu, each in enumerate(psutil.cpu_times(percpu=True)) if cpu in self._cpus
        ]
        others = sum(each.user + each.nice + each.system for each in times) - time.process_time()
        if (main := threading.main_thread().ident) and main != threading.get_ident():
            others += time.clock_gettime(time.pthread_getcpuclockid(main))
        return others


class _IdleTeam:
    """Sleeping OpenMP threads, which make ggml's threads stop spinning.

    GNU OpenMP reads its spin count only once, as it loads. But it almost stops spinning while it
    has more threads than there are CPUs.
    """

    def __init__(self, size: int) -> None:
        self._disbanded = threading.Event()
        if hasattr(llama.llama_cpp._lib, "GOMP_parallel"):
            threading.Thread(target=self._lead, args=[size], name="idle", daemon=True).start()

    def disband(self) -> None:
        self._disbanded.set()

    def _lead(self, size: int) -> None:
        signature = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_uint, c_uint)
        in_parallel = signature(("GOMP_parallel", llama.llama_cpp._lib))
        in_parallel(ctypes.CDLL(None).free, None, size, 0)  # Each thread calls free(NULL).
        self._disbanded.wait()  # A team lasts as long as the thread that started it.
