"""Reads the answer that a row has already, from an output that someone may have edited."""

import json
import math
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, ValidationError

from shortlist.workflows.calls import Record, failure
from shortlist.workflows.tables.json_lines import as_text
from shortlist.workflows.tables.rows import Row
from shortlist_client._errors import is_about_ranker


def confidence_of(record: Record) -> float | None:
    """An answer that failed, is incomplete or is not the task's own is the most doubtful of all."""
    is_spoilt = any(map(record.get, ("error", "cut", "missing_pieces")))
    said = record.get("warnings")
    is_spoilt |= isinstance(said, list) and any(is_about_ranker(str(text)) for text in said)
    return 0.0 if is_spoilt else number_in(record.get("confidence"))


class _Field(BaseModel, strict=True):
    path: str
    confidence: float


class _Error(BaseModel):
    code: str
    message: str


class _Record(BaseModel, strict=True, allow_inf_nan=False):
    """What the page reads of a record, beside its value."""

    confidence: float | None = None
    scores: dict[str, object] = {}
    fields: list[_Field] = []
    warnings: list[str] = []
    cut: list[str] = []
    error: _Error | None = None
    top: list["_Record"] = []


def sound(record: Record) -> Record:
    """Of a record that has been edited out of shape, only the value is used."""
    try:
        _Record.model_validate(record)
    except ValidationError:
        return {key: record[key] for key in record.keys() & {"value"}}
    return record


def number_in(cell: object) -> float | None:
    """A spreadsheet may have saved it with a decimal comma."""
    try:
        number = float(as_text(cell).replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def record_in(sheet: Iterable[Row]) -> Record:
    """Puts a document's answer together from the `details` of its rows."""
    first, *_ = rows = [*sheet]
    code, _, message = (first.get("error") or "").partition(": ")
    record = failure(code, message) if code else {}
    try:
        details = [json.loads(row.get("details") or "{}") for row in rows]
        fields = [field for each in details for field in each.get("fields", ())]
        answer: dict[str, Any] = {}
        for field in fields:
            *parents, key = (
                step.replace("~1", "/").replace("~0", "~") for step in field["path"].split("/")
            )
            holder = answer
            for name in parents:
                holder = holder.setdefault(name, {})
            holder[key] = field["value"]
    except (ValueError, LookupError, TypeError, AttributeError):
        return record  # A cell was edited, or was cut to fit a workbook.
    confidences = (number_in(row.get("confidence")) for row in rows)
    return record | {
        "value": _with_lists(answer.get("")),
        "fields": fields,
        "confidence": min((each for each in confidences if each is not None), default=0.0),
        "missing_pieces": [piece for each in details for piece in each.get("missing_pieces", ())],
        "warnings": [*filter(None, (row.get("warnings") for row in rows))],
    }


def _with_lists(value: object) -> object:
    """Turns each object whose keys are all positions into a list."""
    if not isinstance(value, dict):
        return value
    members = {key: _with_lists(each) for key, each in value.items()}
    return [*members.values()] if all(map(str.isdigit, members)) else members
