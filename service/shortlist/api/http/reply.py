"""What every route's reply has. What OpenAI's shapes have no place for goes under `shortlist`."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shortlist.api.http.body import Completion
from shortlist.api.http.fields import Body
from shortlist.api.wire.as_json import as_json
from shortlist.api.wire.responses import write_candidate, write_result
from shortlist.errors import ShortlistError
from shortlist.types.response import Candidate, Event, Finish, Result, Token

_SAID_ELSEWHERE = ("text", "reasoning", "tokens", "tool_calls")


class Reply(ABC):
    def __init__(self, completion: Completion, request_id: str, model: str) -> None:
        self._completion = completion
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
        warnings = [*self._completion.warnings, *(w for each in results for w in each.warnings)]
        return summary | {
            "defaults": self._completion.defaults,
            "warnings": [*dict.fromkeys(warnings)],
        }


def about_candidate(candidate: Candidate) -> Body:
    """With the text of an invalid one, which a reply may leave out."""
    about = _without_text(as_json(write_candidate(replace(candidate, tokens=()))))
    return about if candidate.valid else about | {"text": candidate.text}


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
