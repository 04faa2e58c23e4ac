"""POST /v1/responses: its reply, whole or as events."""

import time
from collections.abc import Iterator, Sequence
from itertools import count

from shortlist.api.http.body import Completion
from shortlist.api.http.choices import ChoiceStream, choices_of
from shortlist.api.http.errors import error_body
from shortlist.api.http.fields import Body
from shortlist.api.http.reply import Reply, about_candidate, logprob_entries
from shortlist.api.http.response_items import (
    REASONING,
    REFUSAL,
    SUMMARY,
    TEXT,
    CallItem,
    Item,
    Output,
    Step,
    TextItem,
)
from shortlist.errors import ShortlistError
from shortlist.types.response import Candidate, Delta, Event, Finish, Result, Started


class ResponseReply(Reply):
    """An invalid answer is only a refusal. What was streamed of it is never said to be done."""

    def __init__(self, completion: Completion, request_id: str, model: str) -> None:
        super().__init__(completion, request_id, model)
        self._output = Output()
        self._calls: dict[int, CallItem] = {}
        self._numbers = count()

    def whole(self, results: Sequence[Result]) -> Body:
        (result,) = results
        return self._ended(result, [item.body(status) for item, status in self._items(result)])

    def frames(self, event: Event) -> Iterator[str]:
        return (self._frame(f"response.{name}", fields) for name, fields in self._steps(event))

    def failure(self, error: ShortlistError) -> str:
        """The API's reference has these fields at the top, and its SDKs look under `error`."""
        body = error_body(error)
        described = body["error"] | {"code": body["error"]["code"] or body["error"]["type"]}
        return self._frame("error", described | {"error": described})

    def _ended(self, result: Result, output: list[Body]) -> Body:
        candidate = self._best(result)
        reason = (
            "max_output_tokens" if candidate.finish_reason is Finish.LENGTH else "content_filter"
        )
        is_complete = _status(candidate) == "completed"
        return self._response(_status(candidate)) | {
            "completed_at": int(time.time()) if is_complete else None,
            "incomplete_details": None if is_complete else {"reason": reason},
            "output": output,
            "usage": _usage(result),
            "shortlist": self._summary([result]) | {"answer": about_candidate(candidate)},
        }

    def _steps(self, event: Event) -> Iterator[Step]:
        if isinstance(event, Started):
            self._stream = ChoiceStream(self._completion, event.n)
            response = {"response": self._response("in_progress")}
            yield from (("created", response), ("in_progress", response))
        for delta in self._stream.add(event):
            if isinstance(delta, Delta):
                yield from self._growth(delta)
        if isinstance(event, Result):
            for item, status in self._items(event):
                yield from self._output.end(item, status)
            ended = self._ended(event, self._output.bodies())
            yield ended["status"], {"response": ended}

    def _growth(self, delta: Delta) -> Iterator[Step]:
        output, reasoning = self._output, self._reasoning()
        if delta.reasoning:
            yield from output.grow(reasoning, delta.reasoning)
        if (delta.text or delta.tool_calls) and reasoning.id in output.open:
            yield from output.end(output.open[reasoning.id], "completed")
        if delta.text:
            yield from output.grow(self._message(), delta.text)
        for call in delta.tool_calls:
            item = self._calls.setdefault(call.index, CallItem(call, self._completion.namespaces))
            yield from output.grow(item, call.arguments)

    def _items(self, result: Result) -> Iterator[tuple[Item, str]]:
        """Each with its status."""
        candidate = self._best(result)
        if candidate.reasoning:
            yield self._reasoning(candidate.reasoning), "completed"
        if not candidate.valid:
            yield TextItem(f"msg_{self._id}r", REFUSAL, candidate.invalid_reason), "incomplete"
        elif candidate.text or not candidate.tool_calls:
            message = self._message(candidate.text)
            message.logprobs = logprob_entries(candidate)
            yield message, "completed" if candidate.ended_by_itself else "incomplete"
        for call in candidate.tool_calls:
            yield CallItem(call, self._completion.namespaces, call.arguments), "completed"

    def _best(self, result: Result) -> Candidate:
        return choices_of(result, self._completion)[0].candidate

    def _reasoning(self, text: str = "") -> TextItem:
        asks_for_summary = (self._completion.repeated["reasoning"] or {}).get("summary")
        return TextItem(f"rs_{self._id}", SUMMARY if asks_for_summary else REASONING, text)

    def _message(self, text: str = "") -> TextItem:
        return TextItem(f"msg_{self._id}", TEXT, text)

    def _response(self, status: str) -> Body:
        return {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created,
            "model": self._model,
            "status": status,
            "output": [],
            **dict.fromkeys(("error", "incomplete_details", "previous_response_id", "usage")),
            **self._completion.repeated,
            "store": False,
            "truncation": "disabled",
        }

    def _frame(self, name: str, fields: Body) -> str:
        data = self.dumps(fields | {"type": name, "sequence_number": next(self._numbers)})
        return f"event: {name}\ndata: {data}\n\n"


def _status(candidate: Candidate) -> str:
    is_whole = candidate.valid and candidate.finish_reason is Finish.STOP
    return "completed" if is_whole else "incomplete"


def _usage(result: Result) -> Body:
    usage = result.usage
    cached = {"cached_tokens": usage.cached_prompt_tokens, "cache_write_tokens": 0}
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": cached,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
