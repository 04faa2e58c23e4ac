"""What a call can raise, or warn of."""

import warnings
from collections import Counter
from typing import Any, Self

import grpc
from google.rpc import error_details_pb2, status_pb2

from shortlist_client.v1.shortlist_pb2 import CheckConstraintResponse, GenerateResponse


class ShortlistError(Exception):
    """The base of this package's errors."""


class CallError(ShortlistError):
    """A status other than OK. For INVALID_ARGUMENT, `field` names the field at fault."""

    def __init__(self, code: grpc.StatusCode, message: str, field: str = "") -> None:
        super().__init__(code, message, field)
        self.code = code
        self.message = message
        self.field = field

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"

    @classmethod
    def _from_rpc(cls, error: Any) -> Self:
        details = error_details_pb2.BadRequest()
        for key, value in error.trailing_metadata() or ():
            if key == "grpc-status-details-bin":
                for packed in status_pb2.Status.FromString(value).details:
                    packed.Unpack(details)
        field = next((violation.field for violation in details.field_violations), "")
        return cls(error.code(), error.details() or "", field)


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


def warn_of_ranker(response: GenerateResponse) -> None:
    for warning in response.warnings:
        if warning.startswith("the ranker "):
            warnings.warn(warning, TaskWarning, stacklevel=5)


def unmasked_keywords(response: CheckConstraintResponse) -> list[str]:
    for warning in response.warnings:
        warnings.warn(warning, ConstraintWarning, stacklevel=3)
    return list(response.checked_afterwards)
