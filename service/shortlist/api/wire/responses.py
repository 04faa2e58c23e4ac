"""From plain types to our messages."""

from shortlist import __version__, limits
from shortlist.runtime.validate_selection import DEFAULT_METHODS
from shortlist.types.request import Method
from shortlist.types.response import (
    Candidate,
    Delta,
    Event,
    Field,
    Partial,
    Replay,
    Result,
    ServerInfo,
    Started,
    Token,
)
from shortlist_client.v1 import shortlist_pb2 as pb


def write_event(event: Event) -> pb.StreamGenerateResponse:
    match event:
        case Started(n, seeds, fingerprint, replay):
            started = pb.Started(n=n, seeds=seeds, fingerprint=fingerprint, replay=_replay(replay))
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
        method=_method(result.method),
        fingerprint=result.fingerprint,
        replay=_replay(result.replay),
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


def write_info(info: ServerInfo) -> pb.GetServerInfoResponse:
    return pb.GetServerInfoResponse(
        model=info.model,
        model_digest=info.model_digest,
        fingerprint=info.fingerprint,
        replay=_replay(info.replay),
        version=__version__,
        kernels=pb.Kernels(**vars(info.kernels)),
        limits=pb.Limits(
            **vars(info.capacity),
            max_n=limits.MAX_N,
            max_request_bytes=limits.MAX_REQUEST_BYTES,
            max_messages=limits.MAX_MESSAGES,
            max_stops=limits.MAX_STOPS,
            max_stop_bytes=limits.MAX_STOP_BYTES,
            max_choices=limits.MAX_CHOICES,
            max_tools=limits.MAX_TOOLS,
            max_checks=limits.MAX_CHECKS,
            max_expression_bytes=limits.MAX_EXPRESSION_BYTES,
            max_constraint_bytes=limits.MAX_CONSTRAINT_BYTES,
            max_constraint_depth=limits.MAX_CONSTRAINT_DEPTH,
            max_constraint_rules=limits.MAX_CONSTRAINT_RULES,
            max_source_bytes=limits.MAX_SOURCE_BYTES,
            max_listed_tokens=limits.MAX_LISTED_TOKENS,
            max_top_logprobs=limits.MAX_TOP_LOGPROBS,
            max_examples=limits.MAX_EXAMPLES,
            max_shots=limits.MAX_SHOTS,
            max_ranker_weights=limits.MAX_RANKER_WEIGHTS,
            max_judges=limits.MAX_JUDGES,
            max_question_bytes=limits.MAX_QUESTION_BYTES,
            max_judge_name_bytes=limits.MAX_JUDGE_NAME_BYTES,
        ),
        defaults=pb.Defaults(
            n=limits.DEFAULT_N,
            max_tokens=limits.DEFAULT_MAX_TOKENS,
            temperature=limits.DEFAULT_TEMPERATURE,
            reasoning_max_tokens=limits.DEFAULT_REASONING_TOKENS,
            methods={kind: _method(method) for kind, method in DEFAULT_METHODS.items()},
            shots=limits.DEFAULT_SHOTS,
        ),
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


def _method(method: Method) -> "pb.SelectionMethod.ValueType":
    return pb.SelectionMethod.Value(f"SELECTION_METHOD_{method.name}")


def _replay(replay: Replay) -> "pb.Replay.ValueType":
    return pb.Replay.Value(f"REPLAY_{replay.name}")
