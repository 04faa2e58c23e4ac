"""Runs Extract over labelled documents, beside greedy decoding of the same pieces."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from shortlist.scoring.pool import ValidCandidate, canonical
from shortlist.types.answer import Answer
from shortlist.workflows.evaluate import (
    Study,
    as_greedy,
    candidate_of,
    checksum,
    distinct,
    each_label,
    response_of,
)
from shortlist.workflows.grades import Grade, grade
from shortlist.workflows.labels import Label
from shortlist.workflows.report import RIVAL, Report, method_name
from shortlist_client import Client, build_request
from shortlist_client.v1 import shortlist_pb2 as pb


def evaluated_documents(
    study: Study,
    rival: Study | None,
    client: Client,
    concurrency: int,
    advance: Callable[[], object],
    sizes: Mapping[str, Any],
) -> Report:
    """`sizes` has the options for cutting. `advance` is called for each document that is done."""
    study = replace(study, labels=[*map(_as_merged, study.labels)])
    models = client.server_info().models

    def respond(label: Label, request: pb.GenerateRequest) -> pb.GenerateResponse:
        return response_of(partial(client.extract, label.message, prompt=request, **sizes))

    def request_of(own: Study, label: Label) -> pb.GenerateRequest:
        request = build_request([], **own.options)
        if not request.HasField("seed"):
            request.seed = checksum(label.message)
        return request

    def work(label: Label) -> tuple[pb.GenerateResponse, pb.GenerateResponse]:
        request = request_of(study, label)
        other = request_of(rival, label) if rival else as_greedy(request, models)
        return respond(label, request), respond(label, other)

    others, chosen, responses = [], [], []
    outcomes = each_label(work, study.labels, concurrency)
    for label, (response, baseline) in zip(study.labels, outcomes, strict=True):
        chosen.append(_grade(study, label, response))
        others.append(_grade(study, label, baseline))
        responses.append(response)
        advance()
    method = method_name(responses[0])
    columns = {RIVAL if rival else "greedy": others, method: chosen}
    return Report.of(columns, method, responses, by_value=False, independent=distinct(study.labels))


def _grade(study: Study, label: Label, response: pb.GenerateResponse) -> Grade:
    entry = None
    if response.HasField("best"):
        answer = Answer(_comparable(json.loads(response.best.text)))
        entry = ValidCandidate(candidate_of(response.best), answer)
    return grade(study.comparer, label, entry)


def _as_merged(label: Label) -> Label:
    answer = Answer(_comparable(label.example.answer.value))
    return replace(label, example=replace(label.example, answer=answer))


def _comparable(value: object) -> object:
    """The value with single spaces, and with each item of a list once, as merging counts them."""
    match value:
        case str():
            return " ".join(value.split())
        case dict():
            return {key: _comparable(each) for key, each in value.items()}
        case list():
            return [*{canonical(item): item for item in map(_comparable, value)}.values()]
    return value
