"""Reads labelled items: a batch's input or output, with each item's expected answer."""

import json
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.examples import ExampleReader
from shortlist.errors import InvalidRequest, SetupError, shorten
from shortlist.types.answer import Example
from shortlist.workflows.calls import CONSTRAINTS, Notice, flat_options_of
from shortlist.workflows.columns import AnswerColumns
from shortlist.workflows.items import OPTION_KEYS, PLAIN_KEYS, Input, Item, Reading
from shortlist.workflows.records import RUNNER_UP, text_digest, with_cuts
from shortlist.workflows.tables.rows import Row
from shortlist_client import CallError, build_request

_FAULTS_SHOWN = 3
_FAILURE = re.compile(r"[A-Z_]{8,}: ")
_OUR_WARNING = re.compile("the (answer was cut|reasoning was cut|constraint) ")
_FAILED = "the row failed in the batch, and nobody has filled in an answer"
_NOT_EXTRACTED = "the document failed, and nobody has given it a `value`"
_CUT = "the answer was cut short; to use such a row, {}"


@dataclass(frozen=True)
class Label:
    item: Item
    message: str
    """The last message from the user."""
    example: Example
    """The expected answer. The example's input is the source that verbatim values quote."""


class _NoLabel(Exception):
    """A row of a batch's output that has no answer to learn from."""


def read_labels(
    input: Input,
    constraint: Constraint | None,
    quoted: str | None = None,
    text_of: Callable[[str], str] = str,
) -> list[Label]:
    """Reads every label, and reports each line left out.

    `quoted` is the default source. `text_of` gives the text that a label's message stands for.
    """
    reading, name = Reading(input), input.name
    reader, columns = ExampleReader(constraint), AnswerColumns(constraint)
    labels, faults, left_out = [], [], defaultdict(list)
    for row in reading.rows:
        if row.is_blank or (row.header and tuple(row.values.values()) == tuple(row.header)):
            continue  # Files that were joined have a header each.
        try:
            read = _from_cells if reading.header else _from_json
            label = _label(*read(reading, columns, row), reader, quoted, text_of)
            _require_no_other_text(row, label, reader)
            labels.append(label)
        except _NoLabel as reason:
            left_out[str(reason)].append(row.line)
        except SetupError as error:
            raise SetupError(f"{name} {error}") from None
        except (ValueError, CallError, InvalidRequest) as error:
            faults.append(f"line {row.line} {getattr(error, 'message', error)}")
    if faults:
        raise SetupError(f"{name}: {_first_few(faults, '; ')}")
    for why, lines in left_out.items():
        listed = f"line{'s' * (len(lines) > 1)} {_first_few(list(map(str, lines)), ', ')}"
        warnings.warn(f"left out {listed} of {name}, where {why}", Notice, stacklevel=1)
    if not labels:
        raise SetupError(f"{name} has no labels")
    return labels


def as_examples(labels: Sequence[Label]) -> list[tuple[str, str]]:
    """The labels as the option `examples`. Raises SetupError for one that is no plain message."""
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
    """Tool calls are given as JSON, since the example's notation may not be the model's."""
    answer = example.answer
    return json.dumps(answer.value, ensure_ascii=False) if answer.tool_calls else example.text


def _from_cells(reading: Reading, columns: AnswerColumns, row: Row) -> tuple[Item, str]:
    is_unanswered = row.is_output and row.get("confidence") == ""
    if (is_unanswered or _FAILURE.match(row.get("error") or "")) and columns.is_empty(row):
        raise _NoLabel(_FAILED)
    values = dict(row.values)
    cut = values.get("warnings", "").strip() if "warnings" not in columns.of(row) else ""
    # If most of a batch's columns were deleted, only the wording shows that we wrote the warning.
    is_cut = cut and not cut.startswith(RUNNER_UP) and (row.is_output or _OUR_WARNING.match(cut))
    if is_cut and not columns.has_expected(row):
        raise _NoLabel(_CUT.format("correct it and delete its `warnings`"))
    if row.is_output:
        values |= {k.removeprefix("input."): v for k, v in values.items() if k.startswith("input.")}
    if (item := reading.item(replace(row, values=values))).problem:
        raise ValueError(item.problem)
    return item, columns.read(row)


def _from_json(reading: Reading, columns: AnswerColumns, row: Row) -> tuple[Item, str]:
    if _is_record(row):
        row = replace(row, values=_as_input(row.values, columns))
    elif row.values.keys() >= {"file", "made_from"} and "expected" not in row.values:
        if "value" not in row.values:  # The record is from `extract`.
            raise _NoLabel(_NOT_EXTRACTED)
        row = replace(row, values={**row.values, "expected": columns.output(row.values["value"])})
    if (item := reading.item(row)).problem:
        raise ValueError(item.problem)
    if "expected" not in item.options:
        raise ValueError("has no `expected`")
    options = {key: value for key, value in flat_options_of(item).items() if key in OPTION_KEYS}
    if own := sorted(options.keys() & CONSTRAINTS):
        raise ValueError(f"has its own `{own[0]}`, but all labels share one format")
    if (expected := item.options["expected"]) is None and not columns.is_json:
        raise ValueError("has null or NaN for `expected`")
    output = expected if isinstance(expected, str) else json.dumps(expected, ensure_ascii=False)
    return replace(item, options=options), output


def _is_record(row: Row) -> bool:
    """Whether the row is a record of a batch's JSON Lines output."""
    match row.values:
        case {"line": int(), "digest": str()}:
            return row.values.keys().isdisjoint(("prompt", "messages"))
    return False


def _require_no_other_text(row: Row, label: Label, reader: ExampleReader) -> None:
    """A record's label is its `value`, so a correction of only its `text` would be lost."""
    text = row.values.get("text")
    if not (_is_record(row) and isinstance(text, str)) or "expected" in row.values:
        return
    if row.values.get("text_digest") == text_digest(text):
        return
    with suppress(InvalidRequest):
        if reader.read(label.example.input, text).text == label.example.text:
            return
    raise ValueError("has a `text` unlike its `value`; make `value` right, and delete `text`")


def _as_input(record: Any, columns: AnswerColumns) -> dict[str, Any]:
    """A record of a batch's JSON Lines output, as the line that it answered."""
    if not isinstance(kept := record.get("kept", {}), dict):
        raise ValueError("has a `kept` that is not an object")
    line = kept | {key: record[key] for key in ("id", "expected") if key in record}
    if "expected" not in line:
        if "value" not in record:
            raise _NoLabel(_FAILED)
        if record.get("cut"):
            raise _NoLabel(_CUT.format("correct it and delete its `cut`"))
        if with_cuts(record).get("cut"):
            raise _NoLabel(_CUT.format("give it an `expected`"))
        line["expected"] = columns.output(record["value"])
    if not kept:
        raise ValueError("is a batch's answer without its prompt, which --keep would have carried")
    return line


def _label(
    item: Item,
    output: str,
    reader: ExampleReader,
    quoted: str | None,
    text_of: Callable[[str], str],
) -> Label:
    source: Any = item.options.get("source", quoted)
    request = build_request(item.options["prompt"], source=source)
    message = next((m.content for m in reversed(request.chat.messages) if m.role == "user"), "")
    message = text_of(message)
    try:
        return Label(item, message, reader.read(request.source or message, output))
    except InvalidRequest as error:
        if error.field == "input":
            raise ValueError("has an empty prompt") from None
        raise ValueError(f"breaks the format: {error.problem}") from None


def _first_few(texts: Sequence[str], separator: str) -> str:
    more = [f"and {len(texts) - _FAULTS_SHOWN} more"] * (len(texts) > _FAULTS_SHOWN)
    return separator.join([*texts[:_FAULTS_SHOWN], *more])
