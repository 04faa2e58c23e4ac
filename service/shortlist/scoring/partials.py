"""Turns a stream's events into `partial` events: one value that grows, for a screen to show.

The value is that of the leader, which is the candidate that looks likeliest to win so far.
docs/clients.md gives the rule.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import jiter

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.kinds import JsonSchema, Template
from shortlist.constraints.kinds.template import Layout
from shortlist.scoring.repetition import DEGENERATE
from shortlist.types.response import Candidate, Delta, Event, Partial

_MARGIN_NATS = 5.0
"""How much likelier a challenger must be than the leader. A smaller margin makes more jumps."""
_STALLED_DELTAS = 8
"""A leader that stands still while another candidate grows this often is being held back, as under
`fill` or `prune`."""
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


@dataclass(eq=False)
class _Runner:
    """A candidate that has begun its answer and can still win."""

    written: Delta
    """All of its deltas, merged."""
    text: str = ""
    """Its text and its calls as one string, to compare with other candidates."""
    logprob: float = 0.0
    tokens: int = 0
    has_ended: bool = False
    is_sound: bool = True
    """False if it was cut off or it loops, which puts it late in the ranking."""

    def grow(self, delta: Delta) -> None:
        self.written = written = self.written.then(delta)
        calls = (f"\0{call.name}\0{call.arguments}" for call in written.tool_calls)
        self.text = written.text + "".join(calls)
        self.logprob, self.tokens = written.logprob, written.token_count

    def may_become(self, other: "_Runner") -> bool:
        return self.text == other.text if self.has_ended else other.text.startswith(self.text)

    @property
    def logprob_per_token(self) -> float:
        return self.logprob / max(self.tokens, 1)


class _Race:
    """Keeps track of the leader. Only candidates that have just grown, or have ended, challenge."""

    def __init__(self, method: str, loops_lose: bool) -> None:
        self.leader: _Runner | None = None
        self._runners: dict[int, _Runner] = {}
        self._deltas_since_leader = Counter[_Runner]()
        self._counts_votes = method in ("vote", "consensus")
        self._is_per_token = method not in ("logprob", "vote")
        self._loops_lose = loops_lose

    def grow(self, delta: Delta) -> None:
        runner = self._runners.setdefault(delta.index, _Runner(Delta(delta.index)))
        runner.grow(delta)
        self._deltas_since_leader[runner] += 1
        if runner is self.leader:
            self._deltas_since_leader.clear()
        self._contest(self._ended() if runner is self.leader else [runner])

    def finish(self, candidate: Candidate) -> None:
        runner = self._runners.setdefault(candidate.index, _Runner(Delta(candidate.index)))
        runner.logprob, runner.tokens = candidate.scores.logprob, candidate.token_count
        is_loop = self._loops_lose and candidate.scores.repetition >= DEGENERATE
        runner.has_ended, runner.is_sound = True, candidate.ended_by_itself and not is_loop
        if not candidate.valid and self._runners.pop(candidate.index) is self.leader:
            self.leader = max(self._runners.values(), key=self._standing, default=None)
        self._contest(self._ended())

    def _ended(self) -> list[_Runner]:
        return [runner for runner in self._runners.values() if runner.has_ended]

    def _contest(self, challengers: Iterable[_Runner]) -> None:
        for challenger in challengers:
            if self.leader is None or self._beats(challenger, self.leader):
                self.leader = challenger
                self._deltas_since_leader.clear()

    def _beats(self, challenger: _Runner, leader: _Runner) -> bool:
        if not challenger.has_ended and challenger.may_become(leader):
            return False
        is_stalled = self._deltas_since_leader[challenger] >= _STALLED_DELTAS
        if not leader.has_ended and (leader.may_become(challenger) or is_stalled):
            return challenger.text != leader.text
        ours, theirs = self._standing(challenger), self._standing(leader)
        if ours[:2] != theirs[:2] or (challenger.has_ended and leader.has_ended):
            return ours > theirs
        tokens = min(challenger.tokens, leader.tokens) if self._is_per_token else 1
        return (ours[2] - theirs[2]) * tokens > _MARGIN_NATS

    def _standing(self, runner: _Runner) -> tuple[bool, int, float]:
        """Estimates the candidate's place in the ranking. Higher is better."""
        voters = self._runners.values() if self._counts_votes else ()
        votes = sum(runner.may_become(other) or other.may_become(runner) for other in voters)
        likelihood = runner.logprob_per_token if self._is_per_token else runner.logprob
        return runner.is_sound, votes, likelihood


class Partials:
    """Follows one call whose candidates are sampled. It does no I/O.

    `method` is the selection method's name, such as "vote". `constraint` is the format of the
    answer's text, which beside tools is the answer's schema. With `loops_lose`, the ranking puts
    answers that loop last.
    """

    def __init__(
        self, method: str, constraint: Constraint | None, loops_lose: bool = False
    ) -> None:
        self._race = _Race(method, loops_lose)
        self._parse: Callable[[str], object] = str
        if isinstance(constraint, JsonSchema):
            self._parse = _json_so_far
        elif isinstance(constraint, Template):
            layout = Layout.of(constraint.format, dict(constraint.slots))
            self._parse = partial(_slots_so_far, layout)
        self._pending: dict[int, Delta] = {}
        self._pending_characters = 0
        self._parsed: Delta | None = None
        self._document = ""

    def after(self, event: Event) -> Partial | None:
        """Takes the stream's next event, and returns the partial to send after it, if any."""
        race = self._race
        if isinstance(event, Delta) and (event.text or event.tool_calls):
            earlier = self._pending.get(event.index)
            self._pending[event.index] = earlier.then(event) if earlier else event
            arguments = sum(len(call.arguments) for call in event.tool_calls)
            self._pending_characters += len(event.text) + arguments
            length = len(race.leader.text) if race.leader else 0
            if length > max(_SHORT_CHARACTERS, self._pending_characters * _REPEAT_FACTOR):
                return None
        elif not isinstance(event, Candidate):
            return None
        for delta in self._pending.values():
            race.grow(delta)
        self._pending, self._pending_characters = {}, 0
        if isinstance(event, Candidate):
            race.finish(event)
        if race.leader is None or race.leader.written is self._parsed:
            return None
        self._parsed = race.leader.written
        return self._partial_of(self._parsed)

    def _partial_of(self, written: Delta) -> Partial | None:
        calls = [
            {"name": call.name, "arguments": _json_so_far(call.arguments, {})}
            for call in written.tool_calls
        ]
        value = calls or self._parse(written.text)
        if value is _NO_VALUE:
            return None
        try:
            document = json.dumps(value, ensure_ascii=False, allow_nan=False)
        except ValueError:  # A number such as 1e999 was read as infinity, which JSON lacks.
            return None
        if document == self._document:
            return None
        self._document = document
        is_text = not calls and self._parse is str
        return Partial(written.index, written.text, "" if is_text else document)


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
