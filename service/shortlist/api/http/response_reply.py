"""The reply of /v1/responses: a list of output items, sent whole or as events while they grow."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from shortlist.api.http import reply
from shortlist.api.http.body import Completion
from shortlist.api.http.fields import Body
from shortlist.api.http.reply import ChoiceStream, Reply, choices_of, error_body
from shortlist.errors import ShortlistError
from shortlist.types.response import Candidate, Delta, Event, Finish, Partial, Result, Started
from shortlist.types.tools import ToolCall, ToolCallDelta

Step = tuple[str, Body]
"""One streamed event: its type without the prefix "response.", and its fields."""


class PartKind(NamedTuple):
    """The names that OpenAI uses for one kind of text in an item."""

    type: str
    stem: str
    """The start of the types of its events, before ".delta" or ".done"."""
    text_key: str = "text"
    list_key: str = "content"
    part_stem: str = "content_part"


TEXT = PartKind("output_text", "output_text")
REFUSAL = PartKind("refusal", "refusal", text_key="refusal")
REASONING = PartKind("reasoning_text", "reasoning_text")
SUMMARY = PartKind(
    "summary_text", "reasoning_summary_text", "text", "summary", "reasoning_summary_part"
)


@dataclass
class TextItem:
    """An output item that is a message or reasoning. It always has one part."""

    id: str
    kind: PartKind
    text: str = ""
    logprobs: list[Body] = field(default_factory=list)

    def body(self, status: str) -> Body:
        """Reasoning gets no status, because a stream ends it before we know if it was cut."""
        own: Body = {"type": "message", "role": "assistant", "status": status}
        if self.kind in (REASONING, SUMMARY):
            own = {"type": "reasoning", "summary": []}
        return {"id": self.id, **own, self.kind.list_key: [self._part()]}

    def withdrawn(self) -> Body:
        """The item without its text, which a client would take for a valid answer."""
        return replace(self, text="").body("incomplete")

    def start(self) -> Iterator[Step]:
        yield "output_item.added", {"item": self.body("in_progress") | {self.kind.list_key: []}}
        yield f"{self.kind.part_stem}.added", self._at(part=self._part())

    def grow(self, text: str) -> Step:
        self.text += text
        return f"{self.kind.stem}.delta", self._at(delta=text) | self._if_text(logprobs=[])

    def end(self, status: str) -> Iterator[Step]:
        whole = self._at(**{self.kind.text_key: self.text})
        yield f"{self.kind.stem}.done", whole | self._if_text(logprobs=self.logprobs)
        yield f"{self.kind.part_stem}.done", self._at(part=self._part())
        yield "output_item.done", {"item": self.body(status)}

    def _part(self) -> Body:
        part = {"type": self.kind.type, self.kind.text_key: self.text}
        return part | self._if_text(annotations=[], logprobs=self.logprobs)

    def _at(self, **fields: object) -> Body:
        return {"item_id": self.id, f"{self.kind.list_key}_index": 0, **fields}

    def _if_text(self, **fields: object) -> Body:
        return fields if self.kind is TEXT else {}


@dataclass
class CallItem:
    """An output item that is a tool call. `text` is its arguments so far."""

    call: ToolCall | ToolCallDelta
    namespaces: Mapping[str, tuple[str, str]]
    text: str = ""

    @property
    def id(self) -> str:
        return self.call.id.replace("call_", "fc_")

    def body(self, status: str) -> Body:
        call = {"call_id": self.call.id, **self._named(), "arguments": self.text}
        return {"id": self.id, "status": status, "type": "function_call", **call}

    def withdrawn(self) -> Body:
        """The call with arguments that do not parse, so that no client can run it."""
        return replace(self, text=self.text or "{").body("incomplete")

    def start(self) -> Iterator[Step]:
        yield "output_item.added", {"item": self.body("in_progress")}

    def grow(self, text: str) -> Step:
        self.text += text
        return "function_call_arguments.delta", {"item_id": self.id, "delta": text}

    def end(self, status: str) -> Iterator[Step]:
        whole = {"item_id": self.id, "name": self._named()["name"], "arguments": self.text}
        yield "function_call_arguments.done", whole
        yield "output_item.done", {"item": self.body(status)}

    def _named(self) -> Body:
        namespace, name = self.namespaces.get(self.call.name, ("", self.call.name))
        return {"name": name, "namespace": namespace} if namespace else {"name": name}


Item = TextItem | CallItem


class Output:
    """The items of one stream, in the order in which they began."""

    def __init__(self) -> None:
        self.open: dict[str, Item] = {}
        self._places: dict[str, int] = {}
        self._ended: dict[str, Body] = {}

    def bodies(self) -> list[Body]:
        """The items in the order that their events gave. An item that never ended is withdrawn."""
        return [self._ended.get(id) or self.open[id].withdrawn() for id in self._places]

    def grow(self, item: Item, text: str) -> Iterator[Step]:
        """Adds text to the open item with `item`'s id. If there is none, `item` is started."""
        if item.id not in self._places:
            self._places[item.id], self.open[item.id] = len(self._places), item
            yield from (self._placed(item, step) for step in item.start())
        if text:
            yield self._placed(item, self.open[item.id].grow(text))

    def end(self, item: Item, status: str) -> Iterator[Step]:
        """Ends the whole `item`. If it was never started, all of it is sent first."""
        if item.id not in self._places:
            yield from self.grow(replace(item, text=""), item.text)
        if self.open.pop(item.id, None):
            self._ended[item.id] = item.body(status)
            yield from (self._placed(item, step) for step in item.end(status))

    def _placed(self, item: Item, step: Step) -> Step:
        return step[0], {"output_index": self._places[item.id], **step[1]}


class ResponseReply(Reply):
    """An invalid answer becomes a refusal. Its streamed items never get their `done` events."""

    def __init__(self, completion: Completion, request_id: str) -> None:
        super().__init__(completion, request_id)
        self._output = Output()
        self._calls: dict[int, CallItem] = {}
        self._numbers = count()

    def whole(self, results: Sequence[Result]) -> Body:
        (result,) = results
        return self._ended(result, [item.body(status) for item, status in self._items(result)])

    def frames(self, event: Event) -> Iterator[str]:
        return (self._frame(f"response.{name}", fields) for name, fields in self._steps(event))

    def failure(self, error: ShortlistError) -> str:
        """OpenAI documents the fields at the top level, but its SDKs look under `error`."""
        described = error_body(error)["error"]
        described["code"] = described["code"] or described["type"]
        return self._frame("error", described | {"error": described})

    def _ended(self, result: Result, output: list[Body]) -> Body:
        candidate = self._best(result)
        is_complete = candidate.valid and candidate.finish_reason is Finish.STOP
        is_cut = candidate.finish_reason is Finish.LENGTH
        reason = "max_output_tokens" if is_cut else "content_filter"
        return self._response("completed" if is_complete else "incomplete", result.model) | {
            "completed_at": int(time.time()) if is_complete else None,
            "incomplete_details": None if is_complete else {"reason": reason},
            "output": output,
            "usage": _usage(result),
            "shortlist": self._summary([result]) | {"answer": reply.about_candidate(candidate)},
        }

    def _steps(self, event: Event) -> Iterator[Step]:
        if isinstance(event, Started):
            self._stream = ChoiceStream(self._completion, event.n)
            response = {"response": self._response("in_progress", event.model)}
            yield from (("created", response), ("in_progress", response))
        if isinstance(event, Partial):
            yield "shortlist", {"shortlist": reply.about_partial(event)}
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
            item = self._calls.setdefault(call.index, CallItem(call, self._translation.namespaces))
            yield from output.grow(item, call.arguments)

    def _items(self, result: Result) -> Iterator[tuple[Item, str]]:
        """The output items of the best candidate, each with its status."""
        candidate = self._best(result)
        if candidate.reasoning:
            yield self._reasoning(candidate.reasoning), "completed"
        if not candidate.valid:
            yield TextItem(f"msg_{self._id}r", REFUSAL, candidate.invalid_reason), "incomplete"
        elif candidate.text or not candidate.tool_calls:
            message = self._message(candidate.text)
            message.logprobs = reply.logprob_entries(candidate)
            yield message, "completed" if candidate.ended_by_itself else "incomplete"
        for call in candidate.tool_calls:
            yield CallItem(call, self._translation.namespaces, call.arguments), "completed"

    def _best(self, result: Result) -> Candidate:
        return choices_of(result, self._completion)[0].candidate

    def _reasoning(self, text: str = "") -> TextItem:
        asks_for_summary = (self._translation.repeated["reasoning"] or {}).get("summary")
        return TextItem(f"rs_{self._id}", SUMMARY if asks_for_summary else REASONING, text)

    def _message(self, text: str = "") -> TextItem:
        return TextItem(f"msg_{self._id}", TEXT, text)

    def _response(self, status: str, model: str) -> Body:
        return {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created,
            "model": model,
            "status": status,
            "output": [],
            **dict.fromkeys(("error", "incomplete_details", "previous_response_id", "usage")),
            **self._translation.repeated,
            "store": False,
            "truncation": "disabled",
        }

    def _frame(self, name: str, fields: Body) -> str:
        data = self.dumps(fields | {"type": name, "sequence_number": next(self._numbers)})
        return f"event: {name}\ndata: {data}\n\n"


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
