"""The failures that callers and operators are told about."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class ShortlistError(Exception):
    """A failure whose message is written for the user."""

    outcome = "internal"
    """The name of this kind of failure in logs and metrics."""


class InvalidRequest(ShortlistError):
    """A request that is not worth sending again. `field` is its path in the proto."""

    outcome = "invalid"

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(field, problem)
        self.field = field
        # A status travels in HTTP/2 trailers, which clients cap at a few kilobytes.
        clipped = problem.encode(errors="replace")[:600].decode(errors="ignore")
        self.problem = clipped if len(clipped) == len(problem) else f"{clipped}..."

    def __str__(self) -> str:
        return f"{self.field}: {self.problem}"


class ContextExceeded(InvalidRequest):
    """The prompt leaves no room in the context for an answer."""


class TemplateFailed(InvalidRequest):
    """The model's chat template could not render the conversation."""


class UnknownModel(InvalidRequest):
    """The server has no such model, of the kind that the field needs."""


class Unauthenticated(ShortlistError):
    """The call carries no token that the server knows."""

    outcome = "unauthenticated"


class Overloaded(ShortlistError):
    """The server has no room for the call: in its queue, among its uploads, or in memory."""

    outcome = "overloaded"


class OutOfMemory(Overloaded):
    """The call's own work found no memory. Unlike a full queue, that may never pass."""


class UploadFailed(ShortlistError):
    """The request did not arrive whole, or not in time."""

    outcome = "cancelled"


class Unavailable(ShortlistError):
    """The server is loading, draining, or has lost its engine."""

    outcome = "unavailable"


class InternalError(ShortlistError):
    """A fault of our own ended one call."""


class SetupError(ShortlistError):
    """A model, file or option that the command cannot start with."""


class BadLabels(SetupError):
    """Every fault in some labels, so that they can all be mended at one sitting."""

    def __init__(self, faults: Sequence[str]) -> None:
        self.faults = faults
        self.lines = [f"{len(faults)} labels need mending:", *faults] if faults[1:] else faults
        super().__init__("\n".join(self.lines))


class MaskError(ShortlistError):
    """A constraint cannot say which tokens come next. It ends one branch of one request."""


class LimitExceeded(Exception):
    """A caller's work broke a limit on CPU time or memory. `as_refusal` completes the message."""


@contextmanager
def as_refusal(field: str, work: str, hint: str = "") -> Iterator[None]:
    """Refuses the whole call if its work breaks a limit on CPU time or memory.

    The same work may pass on another try. If that only made a candidate invalid, one seed could
    have two results.
    """
    try:
        yield
    except LimitExceeded as error:
        raise InvalidRequest(field, f"{work} {error}{hint}") from None


@contextmanager
def naming_file(verb: str, name: object) -> Iterator[None]:
    """Adds the file's name to an OSError. A failed write, as on a full disk, lacks it."""
    try:
        yield
    except BrokenPipeError:
        raise  # The reader of the pipe has closed it, which needs no message.
    except OSError as error:
        raise SetupError(f"cannot {verb} {name}: {error.strerror or error}") from error


def safe_traceback(error: BaseException) -> str:
    """A traceback that is safe to log: it leaves out the message, which may quote a caller."""
    notes = getattr(error, "__notes__", [])
    return "".join([*traceback.format_tb(error.__traceback__), f"{type(error).__name__}\n", *notes])


def shorten(text: str, limit: int = 80) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."
