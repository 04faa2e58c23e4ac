"""What the replies of all routes share: errors, choices, logprobs, and our own extension.

Whatever has no place in OpenAI's shapes goes in a field named `shortlist`.
"""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from aiohttp import web

from shortlist import errors
from shortlist.api.http.body import Completion
from shortlist.api.http.fields import Body, warnings_of
from shortlist.api.responses import as_json, write, write_result
from shortlist.types.response import Candidate, Delta, Event, Finish, Partial, Result, Token
from shortlist.types.tools import ToolCallDelta
from shortlist_client.v1 import shortlist_pb2 as pb


class NoSuchRoute(errors.ShortlistError):
    """The server has no such path, or not for that method."""


class Forbidden(errors.ShortlistError):
    """The request comes from a web page that the operator has not allowed."""


_STATUSES: dict[type[errors.ShortlistError], tuple[int, str]] = {
    errors.UnknownModel: (404, "invalid_request_error"),
    errors.InvalidRequest: (400, "invalid_request_error"),
    errors.Unauthenticated: (401, "authentication_error"),
    Forbidden: (403, "permission_error"),
    NoSuchRoute: (404, "invalid_request_error"),
    errors.UploadFailed: (408, "invalid_request_error"),
    errors.Overloaded: (429, "rate_limit_error"),
    errors.Unavailable: (503, "server_error"),
    errors.ShortlistError: (500, "server_error"),
}


def error_response(error: errors.ShortlistError, headers: Body | None = None) -> web.Response:
    return web.json_response(error_body(error), status=_described(error)[0], headers=headers)


def error_body(error: errors.ShortlistError) -> Body:
    field = error.field if isinstance(error, errors.InvalidRequest) else None
    body = {"message": str(error), "type": _described(error)[1], "param": field, "code": None}
    if isinstance(error, errors.ContextExceeded):  # LangChain and LiteLLM look only in the message.
        code = "context_length_exceeded"
        body |= {"message": f"{error} ({code}: exceeds the available context size)", "code": code}
    if isinstance(error, errors.UnknownModel):
        body["code"] = "model_not_found"
    return {"error": body}


def not_http(complaint: str) -> errors.InvalidRequest:
    """Keeps the first line of the HTTP parser's complaint. The other lines quote the request."""
    cause = complaint.partition("\n")[0].rstrip(":")
    return errors.InvalidRequest("request", f"is not valid HTTP: {cause}")


def _described(error: errors.ShortlistError) -> tuple[int, str]:
    return next(status for kind, status in _STATUSES.items() if isinstance(error, kind))


class Reply(ABC):
    """Writes the reply to one call, either whole or as a stream."""

    def __init__(self, completion: Completion, request_id: str) -> None:
        self._completion, self._translation = completion, completion.translation
        self._request = completion.requests[0]
        self._id, self._created = request_id, int(time.time())

    @abstractmethod
    def whole(self, results: Sequence[Result]) -> Body:
        """The body of a reply that is not streamed. `results` has one result per prompt."""

    @abstractmethod
    def frames(self, event: Event) -> Iterator[str]:
        """The server-sent events for one of our events. Prompts are streamed one after another."""

    @abstractmethod
    def failure(self, error: errors.ShortlistError) -> str:
        """The last frame of a stream that has failed."""

    def dumps(self, body: Body) -> str:
        """Long lists of tokens use the Python encoder, because the C encoder holds the GIL."""
        if self._request.top_logprobs:
            return "".join(json.JSONEncoder().iterencode(body))
        return json.dumps(body)

    def _summary(self, results: Sequence[Result]) -> Body:
        each = [*map(_about_result, results)]
        summary = each[0] if len(each) == 1 else {"prompts": each}
        warnings = warnings_of(self._translation.ignored)
        warnings += [warning for result in results for warning in result.warnings]
        distinct = [*dict.fromkeys(warnings)]
        return summary | {"defaults": self._completion.defaults, "warnings": distinct}


def about_candidate(candidate: Candidate) -> Body:
    """A candidate's extension. An invalid candidate's text is here, since a reply may omit it."""
    about = _without_text(as_json(write(pb.Candidate, candidate, tokens=())))
    return about if candidate.valid else about | {"text": candidate.text}


def about_partial(partial: Partial) -> Body:
    value = json.loads(partial.json) if partial.json else partial.text
    return {"partial": {"index": partial.index, "text": partial.text, "value": value}}


def written_tokens(candidate: Candidate) -> list[Token]:
    """A candidate's tokens without the control token that ended it, as OpenAI lists them."""
    tokens = candidate.tokens
    if tokens and candidate.finish_reason is Finish.STOP and not tokens[-1].piece:
        tokens = tokens[:-1]
    return [token for token in tokens if token.piece or token.name]


def logprob_entries(candidate: Candidate) -> list[Body]:
    tokens = written_tokens(candidate)
    return [_entry(token) | {"top_logprobs": [*map(_entry, token.likeliest)]} for token in tokens]


def spelling(token: Token) -> str:
    return token.name or token.piece.decode(errors="backslashreplace")


def _entry(token: Token) -> Body:
    return {"token": spelling(token), "logprob": token.logprob, "bytes": list(token.piece)}


def _about_result(result: Result) -> Body:
    candidates = tuple(replace(candidate, tokens=()) for candidate in result.candidates)
    summary = as_json(write_result(replace(result, candidates=candidates)))
    summary.pop("best", None)
    return summary | {"candidates": [_without_text(c) for c in summary["candidates"]]}


def _without_text(candidate: Body) -> Body:
    return {
        key: value
        for key, value in candidate.items()
        if key not in ("text", "reasoning", "tokens", "tool_calls")
    }


class Choice(NamedTuple):
    place: int
    candidate: Candidate
    finish_reason: str


def choices_of(result: Result, completion: Completion) -> list[Choice]:
    """The candidates that a reply returns, best first."""
    chosen = [result.candidates[index] for index in result.ranking]
    if not completion.only_valid:
        rest = [c for c in result.candidates if c.index not in result.ranking]
        chosen += sorted(rest, key=lambda candidate: not candidate.valid)
    kept = enumerate(chosen[: completion.keep])
    return [_choice(place, each, has_winner=bool(result.ranking)) for place, each in kept]


def _choice(place: int, candidate: Candidate, *, has_winner: bool) -> Choice:
    """An invalid candidate must not look like a success, and must not spoil a valid candidate.

    OpenAI's SDKs raise on the whole reply if any choice ends in `length` or `content_filter`.
    """
    finish, reason = candidate.finish_reason, candidate.finish_reason.name.lower()
    if candidate.tool_calls:
        reason = "tool_calls"
    elif not candidate.valid and finish in (Finish.STOP, Finish.LENGTH) and has_winner:
        reason = "invalid"
    elif not candidate.valid and finish is Finish.STOP:
        reason = "content_filter"
    return Choice(place, candidate, reason)


class ChoiceStream:
    """Turns one request's events into deltas, and a Choice when each choice ends.

    A client may run a tool call as soon as its arguments parse, so a call's last brace is held
    back until the candidate is known to be valid.
    """

    def __init__(self, completion: Completion, n: int) -> None:
        self._completion = completion
        self.size = completion.keep or n
        # With `best_of` or `echo`, nothing can be sent before the result is known.
        self._is_live = self.size == n and not completion.requests[0].echo
        self._unfinished = n
        self._ended: list[Candidate] = []
        self._has_winner = False
        self._sent: int | None = None
        """Characters of arguments sent so far. Only a lone candidate's first call is streamed."""
        self._held = ""

    def add(self, event: Event) -> Iterator[Delta | Choice]:
        match event:
            case Delta() if self._is_live:
                calls = tuple(self._start_of_call(event)) if self.size == 1 else ()
                if calls or event.text or event.reasoning:
                    yield replace(event, tool_calls=calls)
            case Candidate() if self._is_live:
                yield from self._rest_of_calls(Delta(event.index), event)
                self._ended.append(event)
                self._has_winner |= event.valid
                self._unfinished -= 1
                if self._has_winner and self._unfinished:
                    yield from self._endings()
            case Result() if self._is_live:
                yield from self._endings()
            case Result():
                choices = choices_of(event, self._completion)
                for place, each, _ in choices:
                    said = Delta(place, each.text if each.valid else "", each.reasoning)
                    yield from self._rest_of_calls(said, each)
                yield from choices

    def _start_of_call(self, delta: Delta) -> Iterator[ToolCallDelta]:
        for call in (call for call in delta.tool_calls if call.index == 0):
            text = self._held + call.arguments
            self._held = text[len(text.removesuffix("}")) :]
            self._sent = (self._sent or 0) + len(text) - len(self._held)
            if call.name or text != self._held:
                yield replace(call, arguments=text.removesuffix("}"))

    def _rest_of_calls(self, delta: Delta, candidate: Candidate) -> Iterator[Delta]:
        calls = [ToolCallDelta(at, **vars(call)) for at, call in enumerate(candidate.tool_calls)]
        if calls and self._sent is not None:
            calls[0] = ToolCallDelta(0, arguments=calls[0].arguments[self._sent :])
        if delta.text or delta.reasoning:
            yield delta
        yield from (Delta(delta.index, tool_calls=(call,)) for call in calls)

    def _endings(self) -> Iterator[Choice]:
        ended, self._ended = self._ended, []
        return (_choice(each.index, each, has_winner=self._has_winner) for each in ended)
