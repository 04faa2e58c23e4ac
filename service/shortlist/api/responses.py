"""From plain types to our messages."""

from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from shortlist.types.request import Method
from shortlist.types.response import (
    Candidate,
    Delta,
    Event,
    Field,
    Partial,
    Replay,
    Result,
    Started,
    Token,
)
from shortlist_client.v1 import shortlist_pb2 as pb


def write_event(event: Event) -> pb.StreamGenerateResponse:
    match event:
        case Started(n, seeds, fingerprint, replay):
            started = pb.Started(
                n=n, seeds=seeds, fingerprint=fingerprint, replay=write_replay(replay)
            )
            return pb.StreamGenerateResponse(started=started)
        case Delta(index, text, reasoning, tool_calls):
            calls = [pb.ToolCallDelta(**vars(call)) for call in tool_calls]
            delta = pb.Delta(index=index, text=text, reasoning=reasoning, tool_calls=calls)
            return pb.StreamGenerateResponse(delta=delta)
        case Partial():
            return pb.StreamGenerateResponse(partial=pb.Partial(**vars(event)))
        case Candidate():
            return pb.StreamGenerateResponse(finished=write_candidate(event))
        case Result():
            return pb.StreamGenerateResponse(result=write_result(event))


def write_result(result: Result) -> pb.GenerateResponse:
    candidates = [write_candidate(candidate) for candidate in result.candidates]
    return pb.GenerateResponse(
        best=candidates[result.ranking[0]] if result.ranking else None,
        candidates=candidates,
        ranking=result.ranking,
        seed=result.seed,
        method=write_method(result.method),
        fingerprint=result.fingerprint,
        replay=write_replay(result.replay),
        usage=pb.Usage(**vars(result.usage)),
        timing=pb.Timing(**vars(result.timing)),
        warnings=result.warnings,
        partial=result.partial,
        probabilities=result.probabilities,
    )


def write_candidate(candidate: Candidate) -> pb.Candidate:
    return pb.Candidate(
        index=candidate.index,
        text=candidate.text,
        reasoning=candidate.reasoning,
        seed=candidate.seed,
        finish_reason=pb.FinishReason.Value(f"FINISH_REASON_{candidate.finish_reason.name}"),
        valid=candidate.valid,
        invalid_reason=candidate.invalid_reason,
        token_count=candidate.token_count,
        scores=pb.Scores(**vars(candidate.scores)),
        captures=candidate.captures,
        fields=map(_field, candidate.fields),
        tokens=map(_token, candidate.tokens),
        forced_end=candidate.forced_end,
        tool_calls=[pb.ToolCall(**vars(call)) for call in candidate.tool_calls],
        reasoning_cut=candidate.reasoning_cut,
        warnings=candidate.warnings,
    )


def _field(field: Field) -> pb.Field:
    return pb.Field(
        path=field.path,
        agreement=field.agreement,
        logprob=field.logprob,
        confidence=field.confidence,
        probability=field.probability,
        spans=[pb.Span(start=start, end=end) for start, end in field.spans],
    )


def _token(token: Token) -> pb.Token:
    likeliest = map(_token, token.likeliest)
    return pb.Token(
        id=token.id, piece=token.piece, logprob=token.logprob, likeliest=likeliest, name=token.name
    )


def write_method(method: Method) -> "pb.SelectionMethod.ValueType":
    return pb.SelectionMethod.Value(f"SELECTION_METHOD_{method.name}")


def write_replay(replay: Replay) -> "pb.Replay.ValueType":
    return pb.Replay.Value(f"REPLAY_{replay.name}")


def as_json(message: Message) -> dict[str, Any]:
    """With the proto's own field names, and with zeros written out."""
    return MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
