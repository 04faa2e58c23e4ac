"""A worker's process. It runs calls from a socket until the server closes it."""

import resource
import signal
import sys
import time
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection

from shortlist.constraints.backends.libraries import Libraries
from shortlist.errors import ShortlistError, safe_traceback
from shortlist.sandbox.calls import SandboxCall

OUT_OF_MEMORY = 12
"""An exit status."""
_PEAK_UNIT = 1 if sys.platform == "darwin" else 1024


@cache
def warm_up(call: SandboxCall[object] | None, libraries: Libraries) -> None:
    if call:
        call.run(libraries)


def serve(connection: Connection, libraries: Libraries) -> None:
    with suppress(EOFError, ConnectionError):
        while True:
            call, seconds = connection.recv()
            warm_up(call.warm_up, libraries)  # Not on the caller's clock.
            signal.setitimer(signal.ITIMER_PROF, seconds)  # Its signal ends even native code.
            started = time.process_time()
            outcome = _outcome(call, libraries)
            signal.setitimer(signal.ITIMER_PROF, 0)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _PEAK_UNIT
            connection.send((outcome, time.process_time() - started, peak))


def _outcome(call: SandboxCall[object], libraries: Libraries) -> object:
    try:
        return call.run(libraries)
    except ShortlistError as error:
        return error
    except MemoryError:
        raise SystemExit(OUT_OF_MEMORY) from None
    except BaseException as error:  # A panic in Rust is no Exception.
        fault = RuntimeError()
        fault.add_note(safe_traceback(error))
        return fault
