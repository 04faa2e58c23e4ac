"""Writes our events in OpenAI's shapes. What those have no place for goes under `shortlist`."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

from shortlist.http.body import Body, Completion
from shortlist.types.response import Candidate, Delta, Event, Result, Started, Token
from shortlist.wire.as_json import as_json
from shortlist.wire.responses import write_candidate, write_result


class Reply(ABC):
    """Each route says how it writes a choice."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, completion: Completion, request_id: str, model: str) -> None:
        self._completion = completion
        self._envelope: Body = {
            "id": f"{self.id_prefix}-{request_id}",
            "object": self.chunk_object if completion.stream else self.whole_object,
            "created": int(time.time()),
            "model": model,
        }
        self._unfinished = 0
        self._last: Body = {}

    def whole(self, result: Result) -> Body:
        chosen = [result.candidates[index] for index in result.ranking]
        if keep := self._completion.keep:
            chosen = chosen[:keep]
        else:
            rest = [c for c in result.candidates if c.index not in result.ranking]
            chosen += sorted(rest, key=lambda candidate: not candidate.valid)
        choices = [
            _choice(place, self._whole_text(c) | self._ending(c)) for place, c in enumerate(chosen)
        ]
        return self._envelope | {
            "system_fingerprint": result.fingerprint,
            "choices": choices,
            "usage": _usage(result),
            "shortlist": _summary(result),
        }

    def chunks(self, event: Event) -> Iterator[Body]:
        """The last candidate's ending is held back, to carry the ranking."""
        match event:
            case Started():
                self._envelope["system_fingerprint"] = event.fingerprint
                self._unfinished = event.n
                if opening := self._opening():
                    yield from (self._chunk(index, opening) for index in range(event.n))
            case Delta():
                yield self._chunk(event.index, self._more_text(event))
            case Candidate():
                self._unfinished -= 1
                self._last = self._chunk(
                    event.index, self._more_text(Delta(event.index)) | self._ending(event)
                )
                if self._unfinished:
                    yield self._last
            case Result():
                yield self._last | {"shortlist": _summary(event)}
                if self._completion.stream_usage:
                    yield self._envelope | {"choices": [], "usage": _usage(event)}

    def dumps(self, body: Body) -> str:
        """The encoder in C is faster, but would hold the GIL for all of a long list of tokens."""
        if self._completion.request.top_logprobs:
            return "".join(json.JSONEncoder().iterencode(body))
        return json.dumps(body)

    def _chunk(self, index: int, said: Body) -> Body:
        return self._envelope | {"choices": [_choice(index, said)]}

    @abstractmethod
    def _whole_text(self, candidate: Candidate) -> Body: ...

    @abstractmethod
    def _more_text(self, delta: Delta) -> Body: ...

    @abstractmethod
    def _logprobs(self, tokens: Sequence[Token]) -> Body: ...

    def _opening(self) -> Body | None:
        """What each streamed choice starts with."""
        return None

    def _ending(self, candidate: Candidate) -> Body:
        logprobs = None
        if self._completion.request.token_logprobs:
            logprobs = self._logprobs([token for token in candidate.tokens if token.piece])
        return {
            "finish_reason": candidate.finish_reason.name.lower(),
            "logprobs": logprobs,
            "shortlist": _without_text(as_json(write_candidate(replace(candidate, tokens=())))),
        }


def reasoning_field(reasoning: str) -> Body:
    return {"reasoning_content": reasoning} if reasoning else {}


def _choice(index: int, said: Body) -> Body:
    return {"index": index, "logprobs": None, "finish_reason": None, **said}


def _summary(result: Result) -> Body:
    candidates = tuple(replace(candidate, tokens=()) for candidate in result.candidates)
    summary = as_json(write_result(replace(result, candidates=candidates)))
    summary.pop("best", None)
    return summary | {"candidates": [_without_text(c) for c in summary["candidates"]]}


def _without_text(candidate: Body) -> Body:
    return {k: v for k, v in candidate.items() if k not in ("text", "reasoning", "tokens")}


def _usage(result: Result) -> Body:
    usage = result.usage
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_prompt_tokens},
    }


def spelling(token: Token) -> str:
    return token.piece.decode(errors="backslashreplace")
