"""The server's handles on the fork server and on its workers."""

import os
import select
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from typing import Any, TypeVar, cast

from shortlist.constraints.timed import clock
from shortlist.errors import LimitExceeded, Unavailable
from shortlist.limits import SANDBOX_BYTES
from shortlist.model.vocabulary import RefusedText, Vocabulary
from shortlist.sandbox.calls import SandboxCall

_Outcome = TypeVar("_Outcome")

OUT_OF_MEMORY = 12
"""A worker's exit status after a MemoryError."""
_CRASHES = {OUT_OF_MEMORY, -signal.SIGSEGV, -signal.SIGBUS, -signal.SIGABRT, -signal.SIGILL}
_WAIT_PER_CPU_SECOND = 20  # A busy machine is slow to give CPU time.
_LEAST_WAIT_SECONDS = 10
_LONGEST_SET_UP_SECONDS = 120


class WorkerLost(Unavailable):
    """A worker died or failed to start, through no fault of its call."""

    def __init__(self) -> None:
        super().__init__("the server lost a worker process; try again")


@dataclass(frozen=True)
class _Tokenize:
    text: str


@dataclass
class RemoteTokenizer:
    """Only the server has the model's tokenizer, so a worker asks it in the middle of a call."""

    connection: Connection

    def __call__(self, text: str, /, *, parse_control: bool = False) -> list[int]:
        assert not parse_control
        self.connection.send(_Tokenize(text))
        answer: list[int] | RefusedText = self.connection.recv()
        if isinstance(answer, RefusedText):
            raise answer
        return answer


class Worker:
    """A worker process, for one thread at a time. It ends when this is closed or collected."""

    def __init__(
        self, pid: int, calls: Connection, status: Connection, vocabulary: Vocabulary
    ) -> None:
        self.size = 0
        """The bytes of memory that only this process held after its last call."""
        self._vocabulary = vocabulary
        self._pid = pid
        self._calls = calls
        self._status = status

    @property
    def is_closed(self) -> bool:
        return self._calls.closed

    @property
    def has_ended(self) -> bool:
        return self.is_closed or self._status.poll()

    def run(self, call: SandboxCall[_Outcome], seconds: float) -> _Outcome:
        """Raises what the call raised. If the process dies, raises LimitExceeded or WorkerLost."""
        try:
            self._calls.send((call, seconds))
            wait = _LEAST_WAIT_SECONDS + _WAIT_PER_CPU_SECOND * seconds
            reply = _reply(self._calls, self._vocabulary, wait)
        except TimeoutError:  # The process is stopped or stuck, so its pid is not reused.
            os.kill(self._pid, signal.SIGKILL)
            self.close()
            raise WorkerLost from None
        except (EOFError, OSError):
            self.close()
            raise self._cause_of_death(seconds) from None
        outcome, spent, self.size = reply
        clock.elsewhere += spent
        if isinstance(outcome, Exception):
            try:
                raise outcome
            finally:
                del outcome, reply  # A cycle through the traceback would keep this worker alive.
        return cast(_Outcome, outcome)

    def close(self) -> None:
        self._calls.close()

    def _cause_of_death(self, seconds: float) -> Exception:
        code = None
        with suppress(EOFError, OSError):
            code = self._status.recv() if self._status.poll(_LEAST_WAIT_SECONDS) else None
        if code == -signal.SIGPROF:
            return LimitExceeded(f"takes more than the limit of {seconds:g} s")
        if code in _CRASHES:
            limit = f"the limit of {SANDBOX_BYTES >> 20} MiB of memory"
            return LimitExceeded(f"overflows the stack, or {limit}")
        return WorkerLost()


class ForkServerProcess:
    """The fork server's process. It starts at once, and does its imports while the model loads."""

    def __init__(self) -> None:
        self.control, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "shortlist.sandbox.fork_server", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # A native library's last words quote the caller's text.
                process_group=0,  # Out of the reach of Ctrl-C.
                # Each thread's arena would count against the cap on address space.
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"},
            )

    @property
    def has_ended(self) -> bool:
        """Between requests the process sends nothing, so a readable pipe means that it died."""
        return self.control.closed or self.control.poll()

    def close(self) -> None:
        if self.process.returncode is None:  # Until it is waited for, the group's id is ours.
            with suppress(ProcessLookupError, PermissionError):  # The whole group has ended.
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.control.close()


class ForkServer:
    """Starts workers. Thread-safe. If the fork server has died, the next fork starts another."""

    def __init__(self, vocabulary: Vocabulary, started: ForkServerProcess | None = None) -> None:
        self._vocabulary = vocabulary
        self._lock = threading.Lock()
        self._closed = False
        self._server = started or ForkServerProcess()
        self._give_vocabulary()

    def fork(self, warm_up: SandboxCall[object] | None, niceness: int) -> Worker:
        with self._lock:
            if self._closed:
                raise Unavailable("the server is shutting down")
            try:
                (calls, their_calls), (status, their_status) = Pipe(), Pipe()
            except OSError:
                raise WorkerLost from None
            try:
                if self._server.has_ended:
                    self._server.close()
                    self._server = ForkServerProcess()
                    self._give_vocabulary()
                self._server.control.send((warm_up, niceness))
                for end in (their_calls, their_status):
                    with end:
                        send_handle(self._server.control, end.fileno(), self._server.process.pid)
                pid = self._control_reply()
            except (EOFError, OSError):
                self._server.close()
                raise WorkerLost from None
        if pid is None:
            raise WorkerLost
        return Worker(pid, calls, status, self._vocabulary)

    def close(self) -> None:
        """Ends every worker too, busy or not."""
        with self._lock:
            self._closed = True
            self._server.close()

    def _give_vocabulary(self) -> None:
        vocabulary = self._vocabulary
        self._server.control.send((vocabulary.pieces, vocabulary.end_tokens, vocabulary.controls))
        self._control_reply()

    def _control_reply(self) -> Any:
        return _reply(self._server.control, self._vocabulary, _LONGEST_SET_UP_SECONDS)


def _reply(connection: Connection, vocabulary: Vocabulary, wait: float) -> Any:
    """Waits for a process's reply, and meanwhile answers its requests to tokenize."""
    arrival = select.poll()  # Connection.poll takes many times as long.
    arrival.register(connection, select.POLLIN)
    while arrival.poll(1000 * wait):
        if not isinstance(message := connection.recv(), _Tokenize):
            return message
        try:
            connection.send(vocabulary.tokenize(message.text))
        except RefusedText as refusal:
            connection.send(refusal)
    raise TimeoutError
