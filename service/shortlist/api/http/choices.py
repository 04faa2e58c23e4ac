"""Which candidates become a reply's choices, and how each is said to have ended.

An invalid one must not look like a success. Nor may it spoil a valid one: OpenAI's SDKs raise on a
whole reply if any choice ends in `length` or `content_filter`, or has a call that does not parse.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from shortlist.api.http.body import Completion
from shortlist.types.response import Candidate, Delta, Event, Finish, Result
from shortlist.types.tools import ToolCallDelta


class Choice(NamedTuple):
    place: int
    candidate: Candidate
    finish_reason: str


def choices_of(result: Result, completion: Completion) -> list[Choice]:
    """The best first."""
    chosen = [result.candidates[index] for index in result.ranking]
    if not completion.only_valid:
        rest = [c for c in result.candidates if c.index not in result.ranking]
        chosen += sorted(rest, key=lambda candidate: not candidate.valid)
    kept = enumerate(chosen[: completion.keep])
    return [_choice(place, each, has_winner=bool(result.ranking)) for place, each in kept]


def _choice(place: int, candidate: Candidate, *, has_winner: bool) -> Choice:
    finish, reason = candidate.finish_reason, candidate.finish_reason.name.lower()
    if candidate.tool_calls:
        reason = "tool_calls"
    elif not candidate.valid and finish in (Finish.STOP, Finish.LENGTH) and has_winner:
        reason = "invalid"
    elif not candidate.valid and finish is Finish.STOP:
        reason = "content_filter"
    return Choice(place, candidate, reason)


class ChoiceStream:
    """Turns one request's events into deltas by place, and endings. The last ends with the result.

    A client may run a call as soon as it parses, so none is whole before its candidate is valid.
    """

    def __init__(self, completion: Completion, n: int) -> None:
        self._completion = completion
        self.size = completion.keep or n
        # An echo's tokens come first, and only the result has them.
        self._is_live = self.size == n and not completion.requests[0].echo
        self._unfinished = n
        self._ended: list[Candidate] = []
        self._has_winner = False
        self._sent: int | None = None
        """Of the arguments of the one call that is streamed: a lone candidate's first."""
        self._held = ""

    def add(self, event: Event) -> Iterator[Delta | Choice]:
        match event:
            case Delta() if self._is_live:
                calls = tuple(self._begun(event)) if self.size == 1 else ()
                if calls or event.text or event.reasoning:
                    yield replace(event, tool_calls=calls)
            case Candidate() if self._is_live:
                yield from self._rest_of_calls(Delta(event.index), event)
                self._ended.append(event)
                self._has_winner |= event.valid
                self._unfinished -= 1
                if self._has_winner and self._unfinished:
                    yield from self._endings()
            case Result() if self._is_live:
                yield from self._endings()
            case Result():
                choices = choices_of(event, self._completion)
                for place, each, _ in choices:
                    said = Delta(place, each.text if each.valid else "", each.reasoning)
                    yield from self._rest_of_calls(said, each)
                yield from choices

    def _begun(self, delta: Delta) -> Iterator[ToolCallDelta]:
        for call in (call for call in delta.tool_calls if call.index == 0):
            text = self._held + call.arguments
            self._held = text[len(text.removesuffix("}")) :]
            self._sent = (self._sent or 0) + len(text) - len(self._held)
            if call.name or text != self._held:
                yield replace(call, arguments=text.removesuffix("}"))

    def _rest_of_calls(self, delta: Delta, candidate: Candidate) -> Iterator[Delta]:
        calls = [ToolCallDelta(at, **vars(call)) for at, call in enumerate(candidate.tool_calls)]
        if calls and self._sent is not None:
            calls[0] = ToolCallDelta(0, arguments=calls[0].arguments[self._sent :])
        if delta.text or delta.reasoning:
            yield delta
        yield from (Delta(delta.index, tool_calls=(call,)) for call in calls)

    def _endings(self) -> Iterator[Choice]:
        ended, self._ended = self._ended, []
        return (_choice(each.index, each, has_winner=self._has_winner) for each in ended)
