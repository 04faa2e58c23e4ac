"""Gives a caller the text and the calls apart, where the model wrote one text with both."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from shortlist.constraints.tools.reader import CallReader
from shortlist.runtime.prepare import RenderedTask
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate, Delta


class CallSplitter:
    def __init__(self, new_reader: Callable[[], CallReader], task: RenderedTask) -> None:
        self._readers = defaultdict[int, CallReader](new_reader)
        self._seeds = task.seeds
        self._prompt = hashlib.sha256(task.prompt_text.encode()).hexdigest()

    def deltas(self, delta: Delta, *, last: bool = False) -> Iterator[Delta]:
        """None while all of it is notation, or may yet turn out to be."""
        text, parts = self._readers[delta.index].feed(delta.text, last=last)
        calls = (replace(c, id=self._id(delta.index, c.index)) if c.name else c for c in parts)
        split = Delta(delta.index).then(replace(delta, text=text, tool_calls=tuple(calls)))
        if split != Delta(delta.index):
            yield split

    def candidate(self, candidate: Candidate, answer: Answer) -> Candidate:
        calls = (
            replace(call, id=self._id(candidate.index, place))
            for place, call in enumerate(answer.tool_calls)
        )
        return replace(candidate, text=answer.shown(candidate.text), tool_calls=tuple(calls))

    def _id(self, index: int, place: int) -> str:
        """It replays, and yet differs from turn to turn of a conversation with one seed."""
        key = f"{self._prompt} {self._seeds[index]} {place}"
        return f"call_{hashlib.sha256(key.encode()).hexdigest()[:24]}"
