"""Failures in OpenAI's shape."""

from shortlist.api.http.fields import Body
from shortlist.errors import (
    ContextExceeded,
    InvalidRequest,
    Overloaded,
    ShortlistError,
    Unauthenticated,
    Unavailable,
    UploadFailed,
)


class NoSuchRoute(ShortlistError):
    pass


class Forbidden(ShortlistError):
    pass


_STATUSES: dict[type[ShortlistError], tuple[int, str]] = {
    InvalidRequest: (400, "invalid_request_error"),
    Unauthenticated: (401, "authentication_error"),
    Forbidden: (403, "permission_error"),
    NoSuchRoute: (404, "invalid_request_error"),
    UploadFailed: (408, "invalid_request_error"),
    Overloaded: (429, "rate_limit_error"),
    Unavailable: (503, "server_error"),
    ShortlistError: (500, "server_error"),
}


def error_status(error: ShortlistError) -> int:
    return _described(error)[0]


def error_body(error: ShortlistError) -> Body:
    field = error.field if isinstance(error, InvalidRequest) else None
    body = {"message": str(error), "type": _described(error)[1], "param": field, "code": None}
    if isinstance(error, ContextExceeded):  # LangChain and LiteLLM look only in the message.
        code = "context_length_exceeded"
        body |= {"message": f"{error} ({code}: exceeds the available context size)", "code": code}
    return {"error": body}


def not_http(complaint: str) -> InvalidRequest:
    """Of the parser's complaint, it leaves out the lines that quote the request."""
    cause = complaint.partition("\n")[0].rstrip(":")
    return InvalidRequest("request", f"is not valid HTTP: {cause}")


def _described(error: ShortlistError) -> tuple[int, str]:
    return next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
