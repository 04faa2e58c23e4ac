"""Writes our events in OpenAI's shapes. What those have no place for goes under `shortlist`."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from shortlist.http.requests import Body, Completion
from shortlist.types.response import Candidate, Delta, Event, Result, Started, Token
from shortlist.wire.as_json import as_json
from shortlist.wire.responses import write_candidate, write_result


class Reply:
    def __init__(self, completion: Completion, request_id: str, model: str) -> None:
        self._completion = completion
        self._is_chat = is_chat = completion.is_chat
        chat_kind = "chat.completion.chunk" if completion.stream else "chat.completion"
        self._envelope: Body = {
            "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{request_id}",
            "object": chat_kind if is_chat else "text_completion",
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
            self._choice(place, "message", c.text, c.reasoning, role=True) | self._ending(c)
            for place, c in enumerate(chosen)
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
                for index in range(event.n if self._is_chat else 0):
                    yield self._chunk(self._choice(index, "delta", "", role=True))
            case Delta(index, text, reasoning):
                yield self._chunk(self._choice(index, "delta", text, reasoning))
            case Candidate():
                self._unfinished -= 1
                self._last = self._chunk(
                    self._choice(event.index, "delta", "") | self._ending(event)
                )
                if self._unfinished:
                    yield self._last
            case Result():
                yield self._last | {"shortlist": _summary(event)}
                if self._completion.stream_usage:
                    yield self._envelope | {"choices": [], "usage": _usage(event)}

    def _chunk(self, choice: Body) -> Body:
        return self._envelope | {"choices": [choice]}

    def _choice(
        self, index: int, key: str, text: str, reasoning: str = "", *, role: bool = False
    ) -> Body:
        thought = {"reasoning_content": reasoning} if reasoning else {}
        speaker = {"role": "assistant"} if role else {}
        said: Body = {key: {**speaker, "content": text, **thought}}
        if not self._is_chat:
            said = {"text": text, **thought}
        return {"index": index, **said, "logprobs": None, "finish_reason": None}

    def _ending(self, candidate: Candidate) -> Body:
        logprobs = None
        if self._completion.request.token_logprobs:
            tokens = [token for token in candidate.tokens if token.piece]
            logprobs = _chat_logprobs(tokens) if self._is_chat else _text_logprobs(tokens)
        return {
            "finish_reason": candidate.finish_reason.name.lower(),
            "logprobs": logprobs,
            "shortlist": _without_text(as_json(write_candidate(replace(candidate, tokens=())))),
        }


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


def _chat_logprobs(tokens: Sequence[Token]) -> Body:
    def entry(token: Token) -> Body:
        return {"token": _spelling(token), "logprob": token.logprob, "bytes": list(token.piece)}

    return {"content": [entry(t) | {"top_logprobs": [*map(entry, t.likeliest)]} for t in tokens]}


def _text_logprobs(tokens: Sequence[Token]) -> Body:
    characters = (sum(byte & 0xC0 != 0x80 for byte in token.piece) for token in tokens)
    return {
        "tokens": [_spelling(token) for token in tokens],
        "token_logprobs": [token.logprob for token in tokens],
        "top_logprobs": [{_spelling(t): t.logprob for t in (*s.likeliest, s)} for s in tokens],
        "text_offset": list(accumulate(characters, initial=0))[:-1],
    }


def _spelling(token: Token) -> str:
    return token.piece.decode(errors="backslashreplace")
