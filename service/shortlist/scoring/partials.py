"""Turns a stream's events into `partial` events: one value that grows, for a screen to show.

The value is that of the leader, which is the candidate that looks likeliest to win so far.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import jiter

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.kinds import JsonSchema, Template
from shortlist.constraints.kinds.template import Layout
from shortlist.types.request import Method, Selection
from shortlist.types.response import Candidate, Delta, Event, Partial

_SHORT_CHARACTERS = 1024
_REPEAT_FACTOR = 256
"""Each partial repeats the whole answer, so a long answer is updated only after the stream has
carried 1/256 of its length in new text. The work then grows linearly with the stream."""

_NO_VALUE = object()
"""Stands for a value that has not begun. None would be JSON's null."""
_WHOLE_ESCAPES = re.compile(
    r"(?:[^\\]+|\\[^u]|\\u(?:(?!d[89a-f])\w{4}|d[89ab]\w\w\\ud[c-f]\w\w))*+", re.IGNORECASE
)
_UNFINISHED_NUMBER = re.compile(r"(?<=[0-9])(?:\.|[eE][+-]?)\Z")
_ESCAPE = re.compile(r"\\.")


@dataclass
class _Runner:
    """A candidate that has begun its answer and can still win."""

    written: Delta
    """All of its deltas, merged."""
    finished: Candidate | None = None

    @property
    def text(self) -> str:
        """Its text and its calls as one string, for comparing with other candidates."""
        calls = (f"\0{call.name}\0{call.arguments}" for call in self.written.tool_calls)
        return self.written.text + "".join(calls)


class Partials:
    """Follows one call whose candidates are sampled. It does no I/O.

    `constraint` is the format of the answer's text. Beside tools, that is the answer's schema.
    """

    def __init__(self, selection: Selection, constraint: Constraint | None) -> None:
        self._selection = selection
        self._parse: Callable[[str], object] = str
        if isinstance(constraint, JsonSchema):
            self._parse = _json_so_far
        elif isinstance(constraint, Template):
            self._parse = partial(
                _slots_so_far, Layout.of(constraint.format, dict(constraint.slots))
            )
        self._runners: dict[int, _Runner] = {}
        self._leader: _Runner | None = None
        self._pending: dict[int, Delta] = {}
        self._pending_characters = self._longest = 0
        self._value = _NO_VALUE

    def after(self, event: Event) -> Partial | None:
        """Takes the stream's next event, and returns the partial to send after it, if any."""
        if isinstance(event, Delta) and (event.text or event.tool_calls):
            self._pending[event.index] = self._pending.get(event.index, Delta(event.index)).then(
                event
            )
            self._pending_characters += len(event.text)
            self._pending_characters += sum(len(call.arguments) for call in event.tool_calls)
            is_due = self._pending_characters * _REPEAT_FACTOR >= self._longest
            if self._longest > _SHORT_CHARACTERS and not is_due:
                return None
            self._catch_up()
        elif isinstance(event, Candidate):
            self._catch_up()
            self._runners.setdefault(event.index, _Runner(Delta(event.index))).finished = event
            if not event.valid and self._runners.pop(event.index) is self._leader:
                self._leader = None
        else:
            return None
        self._elect()
        return self._leader and self._partial_of(self._leader.written)

    def _catch_up(self) -> None:
        for index, delta in self._pending.items():
            runner = self._runners.setdefault(index, _Runner(Delta(index)))
            runner.written = runner.written.then(delta)
            self._longest = max(self._longest, len(runner.text))
        self._pending, self._pending_characters = {}, 0

    def _elect(self) -> None:
        best = max(self._runners.values(), key=self._score, default=None)
        leader = self._leader
        if not (best and leader) or best.finished or best.text.startswith(leader.text):
            self._leader = best

    def _score(self, runner: _Runner) -> float:
        done = runner.finished
        logprob = done.scores.logprob if done else runner.written.logprob
        tokens = done.token_count if done else runner.written.token_count
        return logprob if self._selection.method is Method.LOGPROB else logprob / max(tokens, 1)

    def _partial_of(self, written: Delta) -> Partial | None:
        calls = [
            {"name": call.name, "arguments": _json_so_far(call.arguments, {})}
            for call in written.tool_calls
        ]
        value = calls or self._parse(written.text)
        if value is _NO_VALUE or value == self._value:
            return None
        self._value = value
        if not calls and self._parse is str:
            return Partial(written.index, written.text)
        try:
            document = json.dumps(value, ensure_ascii=False, allow_nan=False)
        except ValueError:  # A number such as 1e999 was read as infinity, which JSON lacks.
            return None
        return Partial(written.index, written.text, document)


def _json_so_far(text: str, default: object = _NO_VALUE) -> object:
    """Parses the start of a JSON document, after dropping the tails that jiter mishandles."""
    # At half an escape, jiter would drop the whole string.
    text = whole[0] if (whole := _WHOLE_ESCAPES.match(text)) else text
    # At `1.`, jiter would take back the 1 that it gave a character earlier.
    if (tail := _UNFINISHED_NUMBER.search(text)) and _ESCAPE.sub("", text).count('"') % 2 == 0:
        text = text[: tail.start()]
    try:
        return jiter.from_json(text.encode(), partial_mode="trailing-strings")
    except ValueError:
        return default


def _slots_so_far(layout: Layout, text: str) -> dict[str, str]:
    """Splits at the first match of each literal. Slots with none between them are left out."""
    literals, names = layout.literals, list(layout.slots)
    if not text.startswith(literals[0]):
        return {}
    slots, rest = {}, text.removeprefix(literals[0])
    for place, (before, after) in enumerate(pairwise(literals)):
        is_last = place == len(names) - 1
        if not (after or is_last):
            continue
        if is_open := is_last or after not in rest:
            held = max(size for size in range(len(after) + 1) if rest.endswith(after[:size]))
            value = rest[: len(rest) - held]
        else:
            value, _, rest = rest.partition(after)
        if before or place == 0:
            slots[names[place]] = value
        if is_open:
            break
    return slots
