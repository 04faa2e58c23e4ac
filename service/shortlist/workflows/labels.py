"""Reads labelled items: a batch's input or output, with each item's expected answer."""

import json
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.examples import ExampleReader
from shortlist.errors import BadLabels, InvalidRequest, SetupError, shorten
from shortlist.types.answer import Example
from shortlist.workflows.answered import (
    as_input,
    is_of_batch_with_no_threshold,
    is_record,
    review_of,
)
from shortlist.workflows.calls import CONSTRAINTS, Notice, flat_options_of
from shortlist.workflows.columns import AnswerColumns
from shortlist.workflows.items import FOR_DOUBT, OPTION_KEYS, PLAIN_KEYS, Input, Item, Reading
from shortlist.workflows.records import DONE, NEEDED, NOT_NEEDED, RUNNER_UP, text_digest, with_cuts
from shortlist.workflows.tables.rows import Row
from shortlist_client import CallError, build_request

THE_TASK = "the task"

_LINES_SHOWN = 3
_FAILURE = re.compile(r"[A-Z_]{8,}: ")
_OUR_WARNING = re.compile("the (answer was cut|reasoning was cut|constraint) ")
_FAILED = "the row failed in the batch, and nobody has filled in an answer"
_NOT_EXTRACTED = "the document failed, and nobody has given it a `value`"
_UNREVIEWED = f"`review` does not say `{DONE}`"
_CUT = "the answer was cut short; to use such a row, {}"


@dataclass(frozen=True)
class Label:
    item: Item
    message: str
    """The last message from the user."""
    example: Example
    """The expected answer. The example's input is the source that verbatim values quote."""
    is_doubtful: bool = False
    """Whether the item was labelled because its answer was in doubt, so that it is not typical."""
    origin: str = ""
    """Where there are several sources of labels: a file's name, or THE_TASK."""

    @property
    def place(self) -> str:
        unit = "example" if self.origin == THE_TASK else "line"
        return f"{unit} {self.item.line}" + f" of {self.origin}" * bool(self.origin)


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
    reader, columns = ExampleReader(constraint), AnswerColumns(constraint, input.expected_column)
    labels, faults, left_out = [], [], defaultdict(list)
    was_all_in_doubt = True
    for row in reading.rows:
        if row.is_blank or (row.header and tuple(row.values.values()) == tuple(row.header)):
            continue  # Files that were joined have a header each.
        try:
            if not reading.header:
                row = _with_expected(row, input.expected_column)
            is_reviewed = _is_reviewed(row, columns)
            read = _from_cells if reading.header else _from_json
            label = _label(*read(reading, columns, row, is_reviewed), reader, quoted, text_of)
            _require_no_other_text(row, label, reader)
            is_doubtful = is_reviewed or row.values.get("picked") == FOR_DOUBT
            labels.append(replace(label, is_doubtful=is_doubtful))
            was_all_in_doubt &= is_of_batch_with_no_threshold(row)
        except _NoLabel as reason:
            left_out[str(reason)].append(row.line)
        except SetupError as error:
            raise SetupError(f"{name} {error}") from None
        except (ValueError, CallError, InvalidRequest) as error:
            faults.append(f"{name}: line {row.line} {getattr(error, 'message', error)}")
    if faults:
        raise BadLabels(faults)
    if _UNREVIEWED in left_out and not labels:
        advice = f"write `{DONE}` there in each row that you have checked"
        other = "The decisions of `shortlist review` are in a file of their own"
        raise SetupError(f"{name} has no labels, as {_UNREVIEWED}; {advice}. {other}")
    for why, lines in left_out.items():
        warn_of_left_out(lines, name, why)
    if not labels:
        raise SetupError(f"{name} has no labels")
    if was_all_in_doubt and _UNREVIEWED not in left_out:  # Then no row was picked over another.
        return [replace(label, is_doubtful=False) for label in labels]
    return labels


def read_each(inputs: Sequence[Input], read: Callable[[Input], list[Label]]) -> list[Label]:
    """The labels of several files, in order. The faults of all the files are raised together."""
    labels, faults = list[Label](), list[str]()
    for input in inputs:
        try:
            origin = input.name if len(inputs) > 1 else ""
            labels += (replace(label, origin=origin) for label in read(input))
        except BadLabels as error:
            faults += error.faults
    if faults:
        raise BadLabels(faults)
    return labels


def latest(labels: Sequence[Label]) -> list[Label]:
    """Keeps the last label for each prompt, and warns if an earlier one has another answer."""
    kept, corrections = dict[str, Label](), list[str]()
    for label in labels:
        if earlier := kept.pop(key := prompt_key(label.message), None):
            label = replace(label, is_doubtful=label.is_doubtful and earlier.is_doubtful)
            if earlier.example.text != label.example.text:
                corrections.append(f"{label.place} replaces {earlier.place}")
        kept[key] = label
    if count := len(corrections):
        problem = f"left out {count} of the labels for a later answer to the same prompt"
        warnings.warn(f"{problem}; for example, {corrections[0]}", Notice, stacklevel=1)
    return [*kept.values()]


def example_of(reader: ExampleReader, source: str, output: str) -> Example:
    """Like `reader.read`, but refuses a template's slots if their text would divide otherwise."""
    example, slots = reader.read(source, output), {}
    if example.answer.captures and output != example.text:
        slots = json.loads(output)
    for name, text in example.answer.captures.items():
        if isinstance(slots.get(name), str) and slots[name] != text:
            problem = f"the text {shorten(example.text)!r} would be read with {shorten(text)!r}"
            raise InvalidRequest("output", f"{problem} under {name!r}")
    return example


def prompt_key(prompt: str) -> str:
    """Equal for one prompt in two files, although saving may change its padding and line ends."""
    return " ".join(prompt.split())


def warn_of_left_out(lines: Sequence[int], name: str, why: str) -> None:
    more = [f"and {len(lines) - _LINES_SHOWN} more"] * (len(lines) > _LINES_SHOWN)
    listed = f"line{'s' * (len(lines) > 1)} {', '.join([*map(str, lines[:_LINES_SHOWN]), *more])}"
    warnings.warn(f"left out {listed} of {name}, where {why}", Notice, stacklevel=1)


def as_examples(labels: Sequence[Label]) -> list[tuple[str, str]]:
    """The labels as the option `examples`. Raises BadLabels for any that is no plain message."""
    if faults := [*_not_plain(labels)]:
        raise BadLabels(faults)
    return [(label.message, _output(label.example)) for label in labels]


def _not_plain(labels: Sequence[Label]) -> Iterable[str]:
    for label in labels:
        if len(build_request(label.item.options["prompt"]).chat.messages) > 1:
            problem = "is a conversation"
        elif own := sorted(label.item.options.keys() - PLAIN_KEYS):
            problem = f"has its own `{shorten(own[0])}`"
        else:
            continue
        yield f"{label.place} {problem}, but an example is one message and its answer"


def _output(example: Example) -> str:
    """Tool calls are given as JSON, since the example's notation may not be the model's."""
    answer = example.answer
    return json.dumps(answer.value, ensure_ascii=False) if answer.tool_calls else example.text


def _with_expected(row: Row, key: str | None) -> Row:
    """A JSON line whose label is under `key`, as if that were `expected`."""
    if key is None or row.problem:
        return row
    values = {name: value for name, value in row.values.items() if name != "expected"}
    if (name := row.name_of(key)) is not None:
        values.pop(name, None)
        values["expected"] = row.values[name]
    elif not is_record(row):
        raise ValueError(f"has no `{key}`")
    return replace(row, values=values)


def _is_reviewed(row: Row, columns: AnswerColumns) -> bool:
    """Whether a person has settled a row that has a `review`. If nobody has, it is no label."""
    if (review := review_of(row, columns)) is None:
        return False
    if review == DONE or (columns.has_expected(row) if row.header else "expected" in row.values):
        return True
    if review in (NEEDED, NOT_NEEDED, ""):
        raise _NoLabel(_UNREVIEWED)
    raise ValueError(f"has {shorten(review)!r} under 'review'; write `{DONE}` if you checked it")


def _from_cells(
    reading: Reading, columns: AnswerColumns, row: Row, is_reviewed: bool
) -> tuple[Item, str]:
    is_unanswered = row.is_output and row.get("confidence") == ""
    if (is_unanswered or _FAILURE.match(row.get("error") or "")) and columns.is_empty(row):
        raise _NoLabel(_FAILED)
    cut = row.values.get("warnings", "").strip() if "warnings" not in columns.of(row) else ""
    # If most of a batch's columns were deleted, only the wording shows that we wrote the warning.
    is_cut = cut and not cut.startswith(RUNNER_UP) and (row.is_output or _OUR_WARNING.match(cut))
    if is_cut and not (is_reviewed or columns.has_expected(row)):
        raise _NoLabel(_CUT.format("correct it and delete its `warnings`"))
    if (item := reading.item(as_input(row))).problem:
        raise ValueError(item.problem)
    return item, columns.read(row)


def _from_json(
    reading: Reading, columns: AnswerColumns, row: Row, is_reviewed: bool
) -> tuple[Item, str]:
    if is_record(row):
        expected = _expected_in(row.values, columns, is_reviewed)
        row = replace(row, values={**as_input(row).values, "expected": expected})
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


def _require_no_other_text(row: Row, label: Label, reader: ExampleReader) -> None:
    """A record's label is its `value`, so a correction of only its `text` would be lost."""
    text = row.values.get("text")
    if not (is_record(row) and isinstance(text, str)) or "expected" in row.values:
        return
    if row.values.get("text_digest") == text_digest(text):
        return
    with suppress(InvalidRequest):
        if reader.read(label.example.input, text).text == label.example.text:
            return
    raise ValueError("has a `text` unlike its `value`; make `value` right, and delete `text`")


def _expected_in(record: Any, columns: AnswerColumns, is_reviewed: bool) -> object:
    """The label in a record of a batch's JSON Lines output."""
    if "expected" in record:
        return record["expected"]
    if "value" not in record:
        raise _NoLabel(_FAILED)
    if with_cuts(record).get("cut") and not is_reviewed:
        how = "correct it and delete its `cut`" if record.get("cut") else "give it an `expected`"
        raise _NoLabel(_CUT.format(how))
    return columns.output(record["value"])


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
        return Label(item, message, example_of(reader, request.source or message, output))
    except InvalidRequest as error:
        if error.field == "input":
            raise ValueError("has an empty prompt") from None
        raise ValueError(f"breaks the format: {error.problem}") from None
