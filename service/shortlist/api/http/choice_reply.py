"""The replies of /v1/chat/completions and /v1/completions, which are lists of choices."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import ClassVar, NamedTuple

from shortlist.api.http import reply
from shortlist.api.http.body import Completion
from shortlist.api.http.fields import Body
from shortlist.api.http.reply import Choice, ChoiceStream, Reply, choices_of, error_body, spelling
from shortlist.errors import ShortlistError
from shortlist.types import response
from shortlist.types.response import Candidate, Delta, Event, Partial, Result, Started, Token
from shortlist.types.tools import ToolCall, ToolCallDelta


class Echo(NamedTuple):
    """The prompt, as each choice repeats it. Without `echo`, both fields are empty."""

    tokens: Sequence[Token] = ()
    text: str = ""


class ChoiceReply(Reply):
    """The envelope that both routes share. A subclass writes the inside of a choice."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, completion: Completion, request_id: str) -> None:
        super().__init__(completion, request_id)
        self._envelope: Body = {
            "id": f"{self.id_prefix}-{request_id}",
            "object": self.chunk_object if self._translation.stream else self.whole_object,
            "created": self._created,
        }
        self._envelope |= {"usage": None} if self._translation.stream_usage else {}
        self._results: list[Result] = []

    def whole(self, results: Sequence[Result]) -> Body:
        choices = []
        for prompt, result in enumerate(results):
            first = self._first_index(prompt, len(result.candidates))
            echo = self._echo(prompt, result)
            for choice in choices_of(result, self._completion):
                said = self._whole_text(choice.candidate, echo) | self._ending(choice, echo)
                choices.append(_listed(first + choice.place, said))
        return self._envelope | {
            "model": results[0].model,
            "system_fingerprint": results[0].fingerprint,
            "choices": choices,
            "usage": _usage(results),
            "shortlist": self._summary(results),
        }

    def frames(self, event: Event) -> Iterator[str]:
        chunks = list(self._chunks(event))
        if isinstance(event, Result):
            self._results.append(event)
        if is_last := len(self._results) == len(self._completion.requests):
            chunks[-1]["shortlist"] = self._summary(self._results)
        if is_last and self._translation.stream_usage:
            chunks.append(self._envelope | {"choices": [], "usage": _usage(self._results)})
        yield from (f"data: {self.dumps(chunk)}\n\n" for chunk in chunks)
        if is_last:
            yield "data: [DONE]\n\n"

    def failure(self, error: ShortlistError) -> str:
        return f"data: {json.dumps(error_body(error))}\n\n"

    def _chunks(self, event: Event) -> Iterator[Body]:
        if isinstance(event, Started):
            self._envelope |= {"model": event.model, "system_fingerprint": event.fingerprint}
            self._stream = ChoiceStream(self._completion, event.n)
        if isinstance(event, Partial):
            yield self._envelope | {"choices": [], "shortlist": reply.about_partial(event)}
        echo = self._echo(len(self._results), event)
        is_first = isinstance(event, Result if self._request.echo else Started)
        if is_first and (opening := self._opening(echo)):
            yield from (self._chunk(place, opening) for place in range(self._stream.size))
        for each in self._stream.add(event):
            if isinstance(each, Delta):
                yield self._chunk(each.index, self._more_text(each))
            else:
                said = self._last_text(each.candidate) | self._ending(each, echo)
                yield self._chunk(each.place, said)

    def _chunk(self, place: int, said: Body) -> Body:
        first = self._first_index(len(self._results), self._stream.size)
        return self._envelope | {"choices": [_listed(first + place, said)]}

    def _first_index(self, prompt: int, n: int) -> int:
        """The index of a prompt's first choice."""
        return prompt * (self._completion.keep or n)

    def _echo(self, prompt: int, event: Event) -> Echo:
        """The prompt to repeat. Its tokens are only known once `event` is the result."""
        if not self._translation.echo:
            return Echo()
        tokens = event.prompt if isinstance(event, Result) else ()
        spelled = b"".join(token.piece or token.name.encode() for token in tokens)
        text = self._completion.requests[prompt].prompt
        assert isinstance(text, str)
        return Echo(tokens, text or spelled.decode(errors="replace"))

    def _ending(self, choice: Choice, echo: Echo) -> Body:
        lists_tokens = self._request.token_logprobs
        return {
            "finish_reason": choice.finish_reason,
            "logprobs": self._logprobs(choice.candidate, echo) if lists_tokens else None,
            "shortlist": reply.about_candidate(choice.candidate),
        }

    @abstractmethod
    def _whole_text(self, candidate: Candidate, echo: Echo) -> Body: ...

    @abstractmethod
    def _more_text(self, delta: Delta) -> Body: ...

    @abstractmethod
    def _logprobs(self, candidate: Candidate, echo: Echo) -> Body: ...

    @abstractmethod
    def _opening(self, echo: Echo) -> Body | None:
        """The first chunk of each streamed choice, if the route has one."""

    def _last_text(self, candidate: Candidate) -> Body:
        return self._more_text(Delta(candidate.index))


def _reasoning(reasoning: str) -> Body:
    return {"reasoning_content": reasoning} if reasoning else {}


def _listed(index: int, said: Body) -> Body:
    return {"index": index, "logprobs": None, "finish_reason": None, **said}


def _usage(results: Sequence[Result]) -> Body:
    usage = response.total_usage(results)
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_prompt_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


class ChatReply(ChoiceReply):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def _opening(self, echo: Echo) -> Body:
        return {"delta": {"role": "assistant", "content": ""}}

    def _whole_text(self, candidate: Candidate, echo: Echo) -> Body:
        content: str | None = candidate.text
        if self._request.tools and not (content and candidate.valid):
            content = None
        message = {"role": "assistant", "content": content, "refusal": None}
        message |= _refusal(candidate) | _calls(candidate.tool_calls)
        return {"message": message | _reasoning(candidate.reasoning)}

    def _more_text(self, delta: Delta) -> Body:
        said = {"content": delta.text, **_reasoning(delta.reasoning)}
        return {"delta": said | _calls(delta.tool_calls)}

    def _last_text(self, candidate: Candidate) -> Body:
        return {"delta": {"content": "", **_refusal(candidate)}}

    def _logprobs(self, candidate: Candidate, echo: Echo) -> Body:
        return {"content": reply.logprob_entries(candidate)}


def _refusal(candidate: Candidate) -> Body:
    return {} if candidate.valid else {"refusal": candidate.invalid_reason}


def _calls(calls: Sequence[ToolCall | ToolCallDelta]) -> Body:
    return {"tool_calls": [*map(_call, calls)]} if calls else {}


def _call(call: ToolCall | ToolCallDelta) -> Body:
    written: Body = {"index": call.index} if isinstance(call, ToolCallDelta) else {}
    if not call.name:
        return written | {"function": {"arguments": call.arguments}}
    function = {"name": call.name, "arguments": call.arguments}
    return written | {"id": call.id, "type": "function", "function": function}


class TextReply(ChoiceReply):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def _opening(self, echo: Echo) -> Body | None:
        return {"text": echo.text} if echo.text else None

    def _whole_text(self, candidate: Candidate, echo: Echo) -> Body:
        return {"text": echo.text + candidate.text, **_reasoning(candidate.reasoning)}

    def _more_text(self, delta: Delta) -> Body:
        return {"text": delta.text, **_reasoning(delta.reasoning)}

    def _logprobs(self, candidate: Candidate, echo: Echo) -> Body:
        """With `echo`, an end token is listed too: graders ask for one token and drop it."""
        answer = candidate.tokens if echo.tokens else reply.written_tokens(candidate)
        tokens, unscored = [*echo.tokens, *answer], [None] if echo.tokens else []
        scored = tokens[len(unscored) :]  # Nothing predicts a prompt's first token.
        lengths = [_characters(token.piece or token.name.encode()) for token in echo.tokens]
        start = len(echo.text) - sum(lengths)  # A tokenizer may put BOS or a space before the text.
        lengths += [_characters(token.piece) for token in answer]
        return {
            "tokens": [*map(spelling, tokens)],
            "token_logprobs": [*unscored, *(token.logprob for token in scored)],
            "top_logprobs": [*unscored, *map(_likeliest, scored)],
            "text_offset": [max(offset, 0) for offset in accumulate(lengths, initial=start)][:-1],
        }


def _characters(piece: bytes) -> int:
    """Counts the UTF-8 characters that start in a token's bytes."""
    return sum(byte & 0xC0 != 0x80 for byte in piece)


def _likeliest(token: Token) -> dict[str, float]:
    """A token's alternatives, and the token. If two are spelled alike, the likelier is kept."""
    listed: dict[str, float] = {}
    for each in (*token.likeliest, token):
        listed.setdefault(spelling(each), each.logprob)
    return listed
