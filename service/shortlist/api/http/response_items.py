"""The items in a response's output, and the events that tell of each as it grows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from shortlist.api.http.fields import Body
from shortlist.types.tools import ToolCall, ToolCallDelta

Step = tuple[str, Body]
"""An event's type, less "response.", and its own fields."""


class PartKind(NamedTuple):
    type: str
    stem: str
    """Of the events for its text."""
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
    """A message or reasoning, with one part."""

    id: str
    kind: PartKind
    text: str = ""
    logprobs: list[Body] = field(default_factory=list)

    def body(self, status: str) -> Body:
        """Reasoning has no status: a stream ends it before we know whether its budget cut it."""
        own: Body = {"type": "message", "role": "assistant", "status": status}
        if self.kind in (REASONING, SUMMARY):
            own = {"type": "reasoning", "summary": []}
        return {"id": self.id, **own, self.kind.list_key: [self._part()]}

    def withdrawn(self) -> Body:
        """With no text, which a client would take for the answer."""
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
    call: ToolCall | ToolCallDelta
    namespaces: Mapping[str, tuple[str, str]]
    """As a Completion has them."""
    text: str = ""

    @property
    def id(self) -> str:
        return self.call.id.replace("call_", "fc_")

    def body(self, status: str) -> Body:
        call = {"call_id": self.call.id, **self._named(), "arguments": self.text}
        return {"id": self.id, "status": status, "type": "function_call", **call}

    def withdrawn(self) -> Body:
        """Its arguments never parse, so no client can run it. Empty ones might pass for none."""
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
        """Each item at the place that its events gave. One that never ended is withdrawn."""
        return [self._ended.get(id) or self.open[id].withdrawn() for id in self._places]

    def grow(self, item: Item, text: str) -> Iterator[Step]:
        """`item` is empty, and stands for the open one with its id, if there is one."""
        if item.id not in self._places:
            self._places[item.id], self.open[item.id] = len(self._places), item
            yield from (self._placed(item, step) for step in item.start())
        if text:
            yield self._placed(item, self.open[item.id].grow(text))

    def end(self, item: Item, status: str) -> Iterator[Step]:
        """`item` is whole. What is missing of it goes first."""
        if item.id not in self._places:
            yield from self.grow(replace(item, text=""), item.text)
        if self.open.pop(item.id, None):
            self._ended[item.id] = item.body(status)
            yield from (self._placed(item, step) for step in item.end(status))

    def _placed(self, item: Item, step: Step) -> Step:
        return step[0], {"output_index": self._places[item.id], **step[1]}
