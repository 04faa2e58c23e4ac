"""Runs a task over labelled items, beside greedy decoding and the best that its pools allow."""

from collections.abc import Callable

from shortlist.constraints.kinds import Choices
from shortlist.tuning.grades import Grade, grade, oracle, ranked_first
from shortlist.tuning.labels import Label
from shortlist.tuning.report import Report, method_name
from shortlist.tuning.study import Study, each_label, groups, respond
from shortlist_client import Client, build_request
from shortlist_client.v1 import shortlist_pb2 as pb


def evaluated(
    study: Study, client: Client, concurrency: int, advance: Callable[[], object]
) -> Report:
    """`advance` is called for each item that is done."""
    examples = {example.input for example in build_request("", **study.options).examples}
    seen = [label.message for label in study.labels if label.message in examples]
    left_out = groups(seen)

    def work(label: Label) -> tuple[pb.GenerateResponse, pb.GenerateResponse]:
        request = study.request(label, left_out.get(label.message, ()))
        return respond(client, request), respond(client, _greedy(request))

    responses, rows = [], []
    outcomes = each_label(work, study.labels, concurrency)
    for label, (chosen, greedy) in zip(study.labels, outcomes, strict=True):
        best = oracle(study.comparer, label, study.pool(label, chosen))
        rows.append((served(study, label, greedy), served(study, label, chosen), best))
        responses.append(chosen)
        advance()
    method = method_name(responses[0])
    caution = (
        f"{len(seen)} of these items are among the examples. Each was left out of its own, but "
        "other items are a fairer test of a fitted ranker"
    )
    return Report.of(
        dict(zip(("greedy", method, "oracle"), zip(*rows, strict=True), strict=True)),
        method,
        responses,
        by_value=isinstance(study.constraint, Choices),
        warnings=[caution] if seen else [],
    )


def served(study: Study, label: Label, response: pb.GenerateResponse) -> Grade:
    return grade(study.comparer, label, ranked_first(study.pool(label, response), response.ranking))


def _greedy(request: pb.GenerateRequest) -> pb.GenerateRequest:
    greedy = build_request(request, n=1, temperature=0)
    greedy.sampling.ClearField("mirostat")
    greedy.ClearField("selection")
    return greedy
