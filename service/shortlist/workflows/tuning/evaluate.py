"""Runs a task over labelled items, beside greedy decoding and the best that its pools allow."""

from collections.abc import Callable

from shortlist.constraints.kinds import Choices
from shortlist.workflows.tuning.grades import grade, oracle, ranked_first
from shortlist.workflows.tuning.labels import PLAIN_KEYS, Label
from shortlist.workflows.tuning.report import Report, method_name
from shortlist.workflows.tuning.study import Study, each_label, respond, to_leave_out
from shortlist_client import Client, build_request
from shortlist_client.v1 import shortlist_pb2 as pb


def evaluated(
    study: Study, client: Client, concurrency: int, advance: Callable[[], object]
) -> Report:
    """`advance` is called for each item that is done."""
    examples = build_request("", **study.options).examples
    left_out = to_leave_out(study.labels, (example.input for example in examples))
    unusual = [label for label in study.labels if label.item.options.keys() - PLAIN_KEYS]
    for _ in each_label(study.request, unusual, 1):
        pass  # A line's bad option is refused before any time is spent.

    def work(label: Label) -> tuple[pb.GenerateResponse, pb.GenerateResponse]:
        request = study.request(label, left_out.get(label.message, ()))
        return respond(client, request), respond(client, _greedy(request))

    greedy, chosen, pools, responses = [], [], [], []
    outcomes = each_label(work, study.labels, concurrency)
    for label, (response, baseline) in zip(study.labels, outcomes, strict=True):
        pools.append((label, pool := study.pool(label, response)))
        chosen.append(grade(study.comparer, label, ranked_first(pool, response.ranking)))
        greedy.append(grade(study.comparer, label, next(iter(study.pool(label, baseline)), None)))
        responses.append(response)
        advance()
    method = method_name(responses[0])
    seen = sum(label.message in left_out for label in study.labels)
    caution = (
        f"{seen} of these items are among the examples. Each was left out of its own, but "
        "other items are a fairer test of a fitted ranker"
    )
    return Report.of(
        {"greedy": greedy, method: chosen, "oracle": oracle(study.comparer, pools)},
        method,
        responses,
        by_value=isinstance(study.constraint, Choices),
        warnings=[caution] if seen else [],
    )


def _greedy(request: pb.GenerateRequest) -> pb.GenerateRequest:
    greedy = build_request(request, n=1, temperature=0)
    greedy.sampling.ClearField("mirostat")
    greedy.ClearField("selection")
    greedy.ClearField("judges")
    return greedy
