"""What a call can raise, or warn of."""

import warnings
from collections import Counter
from typing import Any, Self

import grpc
from google.rpc import error_details_pb2, status_pb2

from shortlist_client.v1.shortlist_pb2 import (
    FINISH_REASON_LENGTH,
    Candidate,
    CheckConstraintResponse,
    GenerateRequest,
    GenerateResponse,
)


class ShortlistError(Exception):
    """The base of this package's errors."""


class CallError(ShortlistError):
    """A status other than OK. For INVALID_ARGUMENT, `field` names the field at fault.

    For RESOURCE_EXHAUSTED, `reason` is "OUT_OF_MEMORY" if the call itself found no memory.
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
    """The call succeeded, and every candidate was invalid."""

    def __init__(self, response: GenerateResponse) -> None:
        super().__init__(response)
        self.response = response
        self.reasons = [candidate.invalid_reason for candidate in response.candidates]
        """Each candidate's, by index."""

    def __str__(self) -> str:
        counts = Counter(self.reasons).most_common()
        return "no candidate is valid: " + "; ".join(f"{why} (x{n})" for why, n in counts)


class ConstraintWarning(UserWarning):
    """A constraint is allowed, and unlikely to be what was meant."""


class TaskWarning(UserWarning):
    """A task is used on another model, or with another `n`, than it was fitted for."""


class CutWarning(UserWarning):
    """The answer was changed by its constraint, or cut by a limit that the caller did not set."""


def warn_of_cut(winner: Candidate, request: GenerateRequest) -> None:
    """Each cut has one sentence. Those at a limit that the caller set are no surprise."""
    is_cut = winner.finish_reason == FINISH_REASON_LENGTH and request.HasField("max_tokens")
    is_hurried = winner.reasoning_cut and request.reasoning.HasField("max_tokens")
    if len(winner.warnings) > is_cut + is_hurried:
        warnings.warn("; ".join(winner.warnings), CutWarning, stacklevel=5)


def warn_of_ranker(response: GenerateResponse) -> None:
    for warning in response.warnings:
        if warning.startswith("the ranker "):
            warnings.warn(warning, TaskWarning, stacklevel=5)


def unmasked_keywords(response: CheckConstraintResponse) -> list[str]:
    for warning in response.warnings:
        warnings.warn(warning, ConstraintWarning, stacklevel=3)
    return list(response.checked_afterwards)
