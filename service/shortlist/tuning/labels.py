"""Reads labelled items: a batch's input, with what each item's answer is expected to be."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shortlist.batch.read import Input, Item
from shortlist.batch.run import CONSTRAINTS
from shortlist.constraints.constraint import Constraint
from shortlist.constraints.examples import ExampleReader
from shortlist.errors import InvalidRequest, SetupError, shorten
from shortlist.tuning.cells import Columns
from shortlist.types.answer import Example
from shortlist_client import CallError, build_request

PLAIN_KEYS = {"prompt", "expected"}
_FAULTS_SHOWN = 3


@dataclass(frozen=True)
class Label:
    item: Item
    message: str
    """The last user's."""
    example: Example
    """Its input is what verbatim values quote."""


def read_labels(
    source: Input, constraint: Constraint | None, quoted: str | None = None
) -> list[Label]:
    """`quoted` is the source of every item that has none. No line is passed over."""
    reader, columns = ExampleReader(constraint), None
    labels, faults = [], []
    for item in source.items():
        try:
            if item.cells:
                names, cells = zip(*item.cells, strict=True)
                output = (columns := columns or Columns(constraint, names)).output(cells)
            else:
                output = _expected(item)
            labels.append(_label(item, output, reader, quoted))
        except SetupError as error:
            raise SetupError(f"{source.name} {error}") from None
        except (ValueError, CallError) as error:
            faults.append(f"line {item.line} {getattr(error, 'message', error)}")
    if faults:
        more = [f"and {len(faults) - _FAULTS_SHOWN} more"] * (len(faults) > _FAULTS_SHOWN)
        raise SetupError(f"{source.name}: {'; '.join(faults[:_FAULTS_SHOWN] + more)}")
    if not labels:
        raise SetupError(f"{source.name} has no labels")
    return labels


def as_examples(labels: Sequence[Label]) -> list[tuple[str, str]]:
    for label in labels:
        if len(build_request(label.item.options["prompt"]).chat.messages) > 1:
            problem = "is a conversation"
        elif own := sorted(label.item.options.keys() - PLAIN_KEYS):
            problem = f"has its own `{shorten(own[0])}`"
        else:
            continue
        rule = "an example is one message and its answer"
        raise SetupError(f"line {label.item.line} {problem}, but {rule}")
    return [(label.message, _output(label.example)) for label in labels]


def _output(example: Example) -> str:
    """Its text has calls in a notation that may not be the model's."""
    answer = example.answer
    return json.dumps(answer.value, ensure_ascii=False) if answer.tool_calls else example.text


def _expected(item: Item) -> str:
    if item.problem:
        raise ValueError(item.problem)
    if "expected" not in item.options:
        raise ValueError("has no `expected`")
    if own := sorted(item.options.keys() & CONSTRAINTS):
        raise ValueError(f"has its own `{own[0]}`, but all labels share one format")
    expected = item.options["expected"]
    return expected if isinstance(expected, str) else json.dumps(expected, ensure_ascii=False)


def _label(item: Item, output: str, reader: ExampleReader, quoted: str | None) -> Label:
    source: Any = item.options.get("source", quoted)
    request = build_request(item.options["prompt"], source=source)
    message = next((m.content for m in reversed(request.chat.messages) if m.role == "user"), "")
    try:
        return Label(item, message, reader.read(request.source or message, output))
    except InvalidRequest as error:
        if error.field == "input":
            raise ValueError("has an empty prompt") from None
        raise ValueError(f"breaks the format: {error.problem}") from None
