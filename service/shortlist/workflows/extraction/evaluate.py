"""Runs Extract over labelled documents, beside greedy decoding of the same pieces."""

import json
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.kinds import JsonSchema
from shortlist.errors import SetupError
from shortlist.scoring.pool import ValidCandidate, canonical
from shortlist.types.answer import Answer
from shortlist.workflows.calls import Notice
from shortlist.workflows.documents import read_document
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
from shortlist.workflows.items import Input
from shortlist.workflows.labels import Label, read_labels
from shortlist.workflows.report import RIVAL, Report, method_name
from shortlist.workflows.tables.rows import find_name
from shortlist_client import Client, build_request
from shortlist_client.v1 import shortlist_pb2 as pb

_FILE, _TEXT = "file", "document"


def document_column(input: Input) -> str | None:
    """`file` or `document`, if the labels have that in place of a prompt. Raises SetupError."""
    if input.prompt_column or input.template or input.is_pipe:
        return None
    for column in (_FILE, _TEXT):
        table = input.open({column})
        names = table.header or next((row.values for row in table.rows if row.values), ())
        if table.header and all(find_name(name, names) for name in ("list", "made_from")):
            problem = "is a spreadsheet from `extract`, which has a row for each item"
            raise SetupError(f"{input.name} {problem}; for labels, use its JSON Lines output")
        has_prompt = any(find_name(name, names) for name in ("prompt", "messages"))
        if find_name(column, names) and not has_prompt:
            return column
    return None


def read_labelled_documents(input: Input, column: str, schema: Constraint | None) -> list[Label]:
    """Each label's message is its document's text."""
    if not isinstance(schema, JsonSchema):
        raise SetupError("labelled documents need --schema, or a --task that has a schema")
    text_of = partial(_text_of_file, input) if column == _FILE else str
    labels = read_labels(replace(input, prompt_column=column), schema, text_of=text_of)
    return [*map(_as_merged, labels)]


def evaluated_documents(
    study: Study,
    rival: Study | None,
    client: Client,
    concurrency: int,
    advance: Callable[[], object],
    sizes: Mapping[str, Any],
) -> Report:
    """`sizes` has the options for cutting. `advance` is called for each document that is done."""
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


def _text_of_file(labels: Input, name: str) -> str:
    """A path starts from the folder of the labels, or else from the working one."""
    beside = labels.file.parent / (path := Path(name.strip()))
    try:
        document = read_document(beside if beside.exists() else path, labels.encoding)
    except SetupError as error:
        raise ValueError(f"has no document: {error}") from None
    for warning in document.warnings:
        warnings.warn(f"{name}: {warning}", Notice, stacklevel=1)
    return document.text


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
