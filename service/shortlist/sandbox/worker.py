"""The sandbox's process. It runs calls from a socket until the server closes it."""

import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from shortlist.constraints.backends.libraries import Libraries
from shortlist.errors import InvalidRequest, safe_traceback
from shortlist.limits import SANDBOX_BYTES
from shortlist.model.vocabulary import longest_match_vocabulary
from shortlist.sandbox.calls import TryConstraint


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A draining server still needs its verdicts.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS has no such cap, and a container may have a lower one.
        resource.setrlimit(resource.RLIMIT_AS, (SANDBOX_BYTES, SANDBOX_BYTES))
    libraries = Libraries(longest_match_vocabulary(*connection.recv()))
    connection.send("ready")
    with suppress(EOFError, ConnectionError):
        while True:
            call, seconds = connection.recv()
            if isinstance(call, TryConstraint):
                call.constraint.warm_up(libraries)  # Not on the caller's clock.
            signal.setitimer(signal.ITIMER_PROF, seconds)  # Its signal ends even native code.
            try:
                outcome = call.run(libraries)
            except InvalidRequest as error:
                outcome = error
            except Exception as error:
                outcome = RuntimeError()
                outcome.add_note(safe_traceback(error))
            signal.setitimer(signal.ITIMER_PROF, 0)
            connection.send(outcome)


if __name__ == "__main__":
    main()
