"""What every route's reply has. What OpenAI's shapes have no place for goes under `shortlist`."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from shortlist.api.http.body import Completion
from shortlist.api.http.fields import Body
from shortlist.api.responses import as_json, write, write_result
from shortlist.errors import (
    ContextExceeded,
    InvalidRequest,
    Overloaded,
    ShortlistError,
    Unauthenticated,
    Unavailable,
    UploadFailed,
)
from shortlist.types.response import Candidate, Delta, Event, Finish, Partial, Result, Token
from shortlist.types.tools import ToolCallDelta
from shortlist_client.v1 import shortlist_pb2 as pb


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


_SAID_ELSEWHERE = ("text", "reasoning", "tokens", "tool_calls")


class Reply(ABC):
    def __init__(self, completion: Completion, request_id: str, model: str) -> None:
        self._completion, self._asked = completion, completion.translation
        self._request = completion.requests[0]
        self._id, self._model, self._created = request_id, model, int(time.time())

    @abstractmethod
    def whole(self, results: Sequence[Result]) -> Body:
        """For one result a prompt."""

    @abstractmethod
    def frames(self, event: Event) -> Iterator[str]:
        """Server-sent events. It gets all of one prompt's events before the next one's."""

    @abstractmethod
    def failure(self, error: ShortlistError) -> str:
        """The last frame of a stream that has failed."""

    def dumps(self, body: Body) -> str:
        """The encoder in C is faster, but would hold the GIL for all of a long list of tokens."""
        if self._request.top_logprobs:
            return "".join(json.JSONEncoder().iterencode(body))
        return json.dumps(body)

    def _summary(self, results: Sequence[Result]) -> Body:
        each = [*map(_about_result, results)]
        summary = each[0] if len(each) == 1 else {"prompts": each}
        warnings = [f"ignored {field}: it {why}" for field, why in self._asked.ignored.values()]
        warnings += [warning for result in results for warning in result.warnings]
        return summary | {
            "defaults": self._completion.defaults,
            "warnings": [*dict.fromkeys(warnings)],
        }


def about_candidate(candidate: Candidate) -> Body:
    """With the text of an invalid one, which a reply may leave out."""
    about = _without_text(as_json(write(pb.Candidate, candidate, tokens=())))
    return about if candidate.valid else about | {"text": candidate.text}


def about_partial(partial: Partial) -> Body:
    value = json.loads(partial.json) if partial.json else partial.text
    return {"partial": {"index": partial.index, "text": partial.text, "value": value}}


def written_tokens(candidate: Candidate) -> list[Token]:
    """Its tokens, less the control token that ended it, which OpenAI does not list either."""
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
    return {key: value for key, value in candidate.items() if key not in _SAID_ELSEWHERE}


class Choice(NamedTuple):
    place: int
    candidate: Candidate
    finish_reason: str


def choices_of(result: Result, completion: Completion) -> list[Choice]:
    """The best first."""
    chosen = [result.candidates[index] for index in result.ranking]
    if not completion.only_valid:
        rest = [c for c in result.candidates if c.index not in result.ranking]
        chosen += sorted(rest, key=lambda candidate: not candidate.valid)
    kept = enumerate(chosen[: completion.keep])
    return [_choice(place, each, has_winner=bool(result.ranking)) for place, each in kept]


def _choice(place: int, candidate: Candidate, *, has_winner: bool) -> Choice:
    finish, reason = candidate.finish_reason, candidate.finish_reason.name.lower()
    if candidate.tool_calls:
        reason = "tool_calls"
    elif not candidate.valid and finish in (Finish.STOP, Finish.LENGTH) and has_winner:
        reason = "invalid"
    elif not candidate.valid and finish is Finish.STOP:
        reason = "content_filter"
    return Choice(place, candidate, reason)


class ChoiceStream:
    """Turns one request's events into deltas by place, and endings. The last ends with the result.

    A client may run a call as soon as it parses, so none is whole before its candidate is valid.
    """

    def __init__(self, completion: Completion, n: int) -> None:
        self._completion = completion
        self.size = completion.keep or n
        # An echo's tokens come first, and only the result has them.
        self._is_live = self.size == n and not completion.requests[0].echo
        self._unfinished = n
        self._ended: list[Candidate] = []
        self._has_winner = False
        self._sent: int | None = None
        """Of the arguments of the one call that is streamed: a lone candidate's first."""
        self._held = ""

    def add(self, event: Event) -> Iterator[Delta | Choice]:
        match event:
            case Delta() if self._is_live:
                calls = tuple(self._begun(event)) if self.size == 1 else ()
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

    def _begun(self, delta: Delta) -> Iterator[ToolCallDelta]:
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
