"""The errors and warnings of a call."""

import warnings
from collections import Counter
from typing import Any, NoReturn, Self

import grpc
from google.rpc import error_details_pb2, status_pb2

from shortlist_client.v1 import shortlist_pb2 as pb


class ShortlistError(Exception):
    """The base of this package's errors."""


class CallError(ShortlistError):
    """The call failed with a gRPC status. For INVALID_ARGUMENT, `field` names the field at fault.

    For RESOURCE_EXHAUSTED, `reason` is "OUT_OF_MEMORY" if the call itself ran out of memory.
    """

    def __init__(
        self, code: grpc.StatusCode, message: str, field: str = "", reason: str = ""
    ) -> None:
        super().__init__(code, message, field, reason)
        self.code = code
        self.message = message
        self.field = field
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"

    @classmethod
    def _from_rpc(cls, error: Any) -> Self:
        details, info = error_details_pb2.BadRequest(), error_details_pb2.ErrorInfo()
        for key, value in error.trailing_metadata() or ():
            if key == "grpc-status-details-bin":
                for packed in status_pb2.Status.FromString(value).details:
                    packed.Unpack(details)
                    packed.Unpack(info)
        field = next((violation.field for violation in details.field_violations), "")
        return cls(error.code(), error.details() or "", field, info.reason)


class NoValidCandidate(ShortlistError):
    """The call succeeded, but every candidate was invalid."""

    def __init__(self, response: pb.GenerateResponse) -> None:
        super().__init__(response)
        self.response = response
        self.reasons = [candidate.invalid_reason for candidate in response.candidates]
        """Why each candidate is invalid, by index."""

    def __str__(self) -> str:
        counts = Counter(self.reasons).most_common()
        return "no candidate is valid: " + "; ".join(f"{why} (x{n})" for why, n in counts)


class Rejected(Exception):
    """Raise it in a key or a scorer to make an answer invalid. Its message becomes the reason."""


class ConstraintWarning(UserWarning):
    """A constraint is allowed, but is unlikely to be what was meant."""


class TaskWarning(UserWarning):
    """A task is used on another model, or with another `n`, than it was fitted for."""


class CutWarning(UserWarning):
    """The answer was changed by its constraint, or cut by a limit that the caller did not set."""


def refuse(field: str, problem: str) -> NoReturn:
    """Raises the error for an option that cannot be sent, in the form of the server's refusals."""
    field, problem = quotable(field), quotable(problem, 400)
    raise CallError(grpc.StatusCode.INVALID_ARGUMENT, f"{field}: {problem}", field)


def quotable(text: object, limit: int = 200) -> str:
    """Makes a caller's text fit for a message: short, and safe to encode."""
    return encodable(str(text)[:limit])


def encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def warn_of_cut(winner: pb.Candidate, request: pb.GenerateRequest) -> None:
    """Warns unless each of the winner's warnings is about a limit that the caller set.

    An answer that ends with LENGTH before the caller's `max_tokens` was cut for another reason:
    the context was full, or the answer looped.
    """
    is_cut = winner.finish_reason == pb.FINISH_REASON_LENGTH
    is_at_own_cap = is_cut and 0 < request.max_tokens <= winner.token_count
    is_at_own_budget = winner.reasoning_cut and request.reasoning.HasField("max_tokens")
    if len(winner.warnings) > is_at_own_cap + is_at_own_budget:
        warnings.warn("; ".join(winner.warnings), CutWarning, stacklevel=5)


def is_about_ranker(warning: str) -> bool:
    """Whether a response's warning says that a task did not run as it was fitted."""
    return warning.startswith("the ranker ")


def warn_of_ranker(response: pb.GenerateResponse) -> None:
    for warning in filter(is_about_ranker, response.warnings):
        warnings.warn(warning, TaskWarning, stacklevel=5)


def unmasked_keywords(response: pb.CheckConstraintResponse) -> list[str]:
    for warning in response.warnings:
        warnings.warn(warning, ConstraintWarning, stacklevel=3)
    return list(response.checked_afterwards)
