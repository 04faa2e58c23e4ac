"""Follows the candidate that most others agree with so far. Deltas carry no scores to go by."""

from dataclasses import dataclass, field

from shortlist_client.v1 import shortlist_pb2 as pb

# Noncharacters, so that the start of a call and the end of an answer compare as text does.
_BREAK, _END = "\ufffe", "\uffff"


@dataclass
class Progress:
    """What one candidate has written."""

    index: int
    text: str = ""
    calls: dict[int, tuple[str, str]] = field(default_factory=dict)
    """By place: the name, and the arguments so far."""
    written: str = ""
    """All of it, as one string to compare."""

    def add(self, delta: pb.Delta) -> None:
        self.text += delta.text
        for call in delta.tool_calls:
            name, arguments = self.calls.get(call.index, (call.name, ""))
            self.calls[call.index] = name, arguments + call.arguments
        self.written = _BREAK.join([self.text, *map(_BREAK.join, self.calls.values())])


class Race:
    def __init__(self) -> None:
        self._running: dict[int, Progress] = {}
        self.leader: Progress | None = None

    def grow(self, delta: pb.Delta) -> None:
        if delta.text or delta.tool_calls:
            own = self._running.setdefault(delta.index, Progress(delta.index))
            own.add(delta)
            self._challenge(own)

    def finish(self, candidate: pb.Candidate) -> None:
        own = self._running.setdefault(candidate.index, Progress(candidate.index))
        if candidate.valid:
            own.written += _END
            self._challenge(own)
            return
        del self._running[own.index]
        if self.leader is own:
            self.leader = None
        self._contend()

    def _challenge(self, own: Progress) -> None:
        if self._beats_leader(own):
            is_jump = self.leader is not None and not own.written.startswith(self.leader.written)
            self.leader = own
            if is_jump:  # Others may be further along this way, and may never grow again.
                self._contend()

    def _contend(self) -> None:
        for _, own in sorted(self._running.items()):
            if self._beats_leader(own):
                self.leader = own

    def _beats_leader(self, own: Progress) -> bool:
        if self.leader is None:
            return True
        ours, theirs = own.written, self.leader.written
        if theirs.startswith(ours):
            return False
        if ours.startswith(theirs):
            return True
        parting = next(at for at, each in enumerate(ours) if each != theirs[at]) + 1
        return self._support(ours[:parting]) > self._support(theirs[:parting])

    def _support(self, way: str) -> int:
        return sum(each.written.startswith(way) for each in self._running.values())
