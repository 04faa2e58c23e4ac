"""The sandbox's process. It runs errands from a socket until the server closes it."""

import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from shortlist.constraints.masks import Masks
from shortlist.errors import InvalidRequest, whereabouts
from shortlist.limits import SANDBOX_BYTES
from shortlist.model.vocabulary import longest_match_vocabulary
from shortlist.sandbox.errands import TryConstraint


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A draining server still needs its verdicts.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS has no such cap, and a container may have a lower one.
        resource.setrlimit(resource.RLIMIT_AS, (SANDBOX_BYTES, SANDBOX_BYTES))
    masks = Masks(longest_match_vocabulary(*connection.recv()))
    connection.send("ready")
    with suppress(EOFError, ConnectionError):
        while True:
            errand, seconds = connection.recv()
            if isinstance(errand, TryConstraint):
                masks.prepare_for(errand.constraint)  # Set-up is not on the caller's clock.
            signal.setitimer(signal.ITIMER_PROF, seconds)  # Its signal ends even native code.
            try:
                outcome = errand.run(masks)
            except InvalidRequest as error:
                outcome = error
            except Exception as error:
                outcome = RuntimeError()
                outcome.add_note(whereabouts(error))
            signal.setitimer(signal.ITIMER_PROF, 0)
            connection.send(outcome)


if __name__ == "__main__":
    main()
