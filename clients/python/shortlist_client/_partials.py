"""Turns a stream's events into the leading candidate's value, as it grows."""

from dataclasses import dataclass, field
from typing import Any

from shortlist_client._answer import Answer
from shortlist_client._leader import Progress, Race
from shortlist_client._parsing import is_json
from shortlist_client._unfinished import NOTHING, json_so_far, slots_so_far
from shortlist_client.v1 import shortlist_pb2 as pb


@dataclass(frozen=True)
class Partial:
    value: Any
    """Plain JSON, calls, slots or text so far, unverified. If `final`, the Answer's own value."""
    text: str
    index: int
    """The candidate's. When it changes, the value may change in any way."""
    final: bool = False
    """It is the last item, and the winner."""
    warnings: list[str] = field(default_factory=list)
    """If `final`, the Answer's."""


def final_partial(answer: Answer[Any]) -> Partial:
    index = answer.candidate.index
    return Partial(answer.value, answer.text, index, final=True, warnings=answer.warnings)


class Partials:
    def __init__(self, constraint: pb.Constraint) -> None:
        self._constraint = constraint
        self._race = Race()
        self._is_sampled = True
        self._written = ""
        self._value = NOTHING

    def after(self, event: object) -> Partial | None:
        """None unless the event changes the value."""
        match event:
            case pb.Started():  # Under EXHAUSTIVE each option is a candidate, and none leads.
                self._is_sampled = bool(event.seeds)
            case pb.Delta() if self._is_sampled:
                self._race.grow(event)
            case pb.Candidate() if self._is_sampled:
                self._race.finish(event)
        if (leader := self._race.leader) is None or leader.written == self._written:
            return None
        self._written = leader.written
        if (value := self._value_of(leader)) is NOTHING or value == self._value:
            return None
        self._value = value
        return Partial(value, leader.text, leader.index)

    def _value_of(self, leader: Progress) -> object:
        if calls := leader.calls.values():
            return [{"name": name, "arguments": json_so_far(text, {})} for name, text in calls]
        if is_json(self._constraint):
            return json_so_far(leader.text)
        if self._constraint.HasField("template"):
            return slots_so_far(self._constraint.template.format, leader.text)
        return leader.text
