"""What a call returns: the ranked candidates, with their parsed values."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from shortlist_client.v1 import shortlist_pb2 as pb

Value_co = TypeVar("Value_co", covariant=True)


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: Any
    """A value of the tool's type, or a dict if the tool has none."""


@dataclass(frozen=True)
class Answer(Generic[Value_co]):
    value: Value_co
    """A value of the schema's type, the parsed JSON, a template's captures, or the text.

    For an answer that calls tools, a list with a {"name": ..., "arguments": ...} per call.
    """
    text: str
    seed: int | None
    """The same call with n=1 and this seed gives this answer again.

    On a later day, also pass `date=answer.response.date`.
    """
    agreement: float | None
    """The share of the valid candidates that gave this answer, or with a `key`, an equal key."""
    confidence: dict[str, float]
    """The confidence in each field, from 0 to 1, by JSON pointer or slot name."""
    response: pb.GenerateResponse = field(repr=False)
    """The whole response, with every candidate and its scores."""
    spans: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    """For each verbatim field, the slices of the source that it matches.

    From `extract`: for each value that stands in the document, its slices of the document.
    """
    probability: float | None = None
    """With a fitted task, the calibrated probability that the whole answer is right."""
    field_probabilities: dict[str, float] = field(default_factory=dict)
    """With a fitted task, the calibrated probability that each field is right."""
    candidate: pb.Candidate = field(default_factory=pb.Candidate, repr=False, compare=False)
    """The candidate that gave this answer."""
    top: "list[Answer[Value_co]]" = field(default_factory=list, repr=False, compare=False)
    """The whole ranking, best first. The answers in it have an empty `top`."""
    probabilities: dict[str, float] = field(default_factory=dict)
    """For choices, the probability of each option."""
    tool_calls: list[ToolCall] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Warnings about the call, and one for each way in which this answer was cut short."""
    shares: dict[str, dict[int, float]] = field(default_factory=dict)
    """From `extract`: for each value, the share of the candidates that gave it in each piece.

    A piece goes by its position in `response.pieces`.
    """

    @property
    def message(self) -> dict[str, Any]:
        """This answer as the assistant's turn, to add to the conversation."""
        calls = [
            {"id": call.id, "name": call.name, "arguments": call.arguments}
            for call in self.candidate.tool_calls
        ]
        parts = {"tool_calls": calls, "reasoning": self.candidate.reasoning}
        return {"role": "assistant", "content": self.text} | {k: v for k, v in parts.items() if v}


@dataclass(frozen=True)
class Partial:
    """The leading candidate's answer so far, or if `final`, the winner's."""

    value: Any
    """Unverified JSON, calls, slots or text. If `final`, the Answer's value."""
    text: str
    index: int
    """The candidate's index. When it changes, the value may change in any way."""
    final: bool = False
    warnings: list[str] = field(default_factory=list)
    """If `final`, the Answer's warnings."""


def final_partial(answer: Answer[Any]) -> Partial:
    index = answer.candidate.index
    return Partial(answer.value, answer.text, index, final=True, warnings=answer.warnings)


def identity_of(candidate: pb.Candidate) -> Hashable:
    """A value that is equal for candidates with the same text and calls."""
    return candidate.text, *((call.name, call.arguments) for call in candidate.tool_calls)


def warnings_for(candidate: pb.Candidate, response: pb.GenerateResponse) -> list[str]:
    """The warnings that the response would have if this candidate were its `best`."""
    about_the_call = [text for text in response.warnings if text not in response.best.warnings]
    return [*about_the_call, *candidate.warnings]


def _shares(field: pb.Field) -> dict[int, float]:
    return {reading.piece: reading.share for reading in field.readings}


def answer_of(
    response: pb.GenerateResponse,
    request: pb.GenerateRequest,
    value_of: Callable[[pb.Candidate], Any],
) -> Answer[Any]:
    known, options = response.probabilities, request.constraint.choices.options
    probabilities = {option: known[option] for option in options if option in known}

    def answer(own: pb.Candidate) -> Answer[Any]:
        value = value_of(own)
        return Answer(
            value=value,
            text=own.text,
            seed=own.seed if own.HasField("seed") else None,
            agreement=own.scores.agreement if own.scores.HasField("agreement") else None,
            confidence={field.path: field.confidence for field in own.fields},
            response=response,
            spans={f.path: [(s.start, s.end) for s in f.spans] for f in own.fields if f.spans},
            probability=own.scores.probability if own.scores.HasField("probability") else None,
            field_probabilities={
                f.path: f.probability for f in own.fields if f.HasField("probability")
            },
            candidate=own,
            probabilities=probabilities,
            tool_calls=[ToolCall(call.id, **value[at]) for at, call in enumerate(own.tool_calls)],
            warnings=warnings_for(own, response),
            shares={f.path: _shares(f) for f in own.fields if f.readings},
        )

    top = [answer(response.best), *(answer(response.candidates[i]) for i in response.ranking[1:])]
    return replace(top[0], top=top)
