"""The ranked candidates of a call, parsed."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from shortlist_client._parsing import said, warnings_for
from shortlist_client._tools import ToolCall
from shortlist_client.v1 import shortlist_pb2 as pb

Value_co = TypeVar("Value_co", covariant=True)


@dataclass(frozen=True)
class Answer(Generic[Value_co]):
    value: Value_co
    """A value of the schema's type, the parsed JSON, a template's captures, or the text.

    If it calls tools, it is a list with a {"name": ..., "arguments": ...} for each call.
    """
    text: str
    seed: int | None
    """With n=1, this seed gives this answer again."""
    agreement: float | None
    """The share of the valid candidates that gave this answer."""
    confidence: dict[str, float]
    """From 0 to 1, for each field by JSON pointer or slot name."""
    response: pb.GenerateResponse = field(repr=False)
    """Every candidate, with all its scores."""
    spans: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    """For each verbatim field: the slices of the source that it matches."""
    probability: float | None = None
    """With a fitted task: the calibrated probability that the whole answer is right."""
    field_probabilities: dict[str, float] = field(default_factory=dict)
    """The same for each field."""
    candidate: pb.Candidate = field(default_factory=pb.Candidate, repr=False, compare=False)
    """This answer's own, with its `scores`."""
    top: "list[Answer[Value_co]]" = field(default_factory=list, repr=False, compare=False)
    """The whole ranking, best first. Those in it have no `top` of their own."""
    probabilities: dict[str, float] = field(default_factory=dict)
    """For choices: every option's. Of sampled ones, that is its share of the valid candidates."""
    tool_calls: list[ToolCall] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """About the call, and about each way in which this answer was cut short."""

    @property
    def message(self) -> dict[str, Any]:
        """This answer as the assistant's turn, to add to the conversation."""
        calls = [
            {"id": call.id, "name": call.name, "arguments": call.arguments}
            for call in self.candidate.tool_calls
        ]
        return {"role": "assistant", "content": self.text} | (
            {"tool_calls": calls} if calls else {}
        )


def answer_of(
    response: pb.GenerateResponse, request: pb.GenerateRequest, values: Mapping[Hashable, Any]
) -> Answer[Any]:
    """`values` are by what each candidate said."""
    probabilities = _probabilities(response, request.constraint.choices)

    def answer(own: pb.Candidate) -> Answer[Any]:
        value = values[said(own)]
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
        )

    top = [answer(response.best), *(answer(response.candidates[i]) for i in response.ranking[1:])]
    return replace(top[0], top=top)


def _probabilities(response: pb.GenerateResponse, choices: pb.Choices) -> dict[str, float]:
    """Empty where pruning or the time budget has left no fair sample to count."""
    valid, best = [c for c in response.candidates if c.valid], response.best
    is_biased = best.HasField("seed") and not best.scores.HasField("agreement")
    if not choices.options or is_biased or response.partial:
        return {}
    weights = dict.fromkeys(choices.options, 0.0)
    if best.scores.HasField("probability"):
        return weights | {c.text: c.scores.probability for c in valid}
    peak = max((c.scores.logprob for c in valid), default=0.0)
    for c in valid:
        is_sampled = c.HasField("seed")
        weights[c.text] = weights[c.text] + 1 if is_sampled else math.exp(c.scores.logprob - peak)
    total = math.fsum(weights.values())
    return {option: weight / total for option, weight in weights.items()}
