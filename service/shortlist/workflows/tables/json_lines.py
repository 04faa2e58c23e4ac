"""JSON Lines. Numbers keep their spelling, such as `1.10`, or `1e999`, which no float holds."""

import json
from collections.abc import Iterable, Iterator

from shortlist.limits import MAX_CONSTRAINT_DEPTH, MAX_REQUEST_BYTES, is_deeper_than
from shortlist.workflows.tables.rows import NOT_TEXT, UNDECODED, Row


class _Spelled(float):
    def __init__(self, text: str) -> None:
        self.text = text


def _constant(name: str) -> str | None:
    """Reads NaN as null, since Python writes NaN for a value that is missing in pandas."""
    return None if name == "NaN" else name


_loads = json.JSONDecoder(parse_float=_Spelled, parse_constant=_constant).decode
_former_loads = json.JSONDecoder(parse_float=_Spelled, parse_constant=str).decode


def read(lines: Iterable[tuple[int, str]]) -> Iterator[Row]:
    for number, line in lines:
        if (text := line.lstrip("\ufeff")).strip():  # Files that were joined have a BOM each.
            yield _row(number, text)


def error_position(text: str) -> int | None:
    """Where the text stops being JSON, or None if it is valid. Its length means "unfinished"."""
    try:
        _loads(text)
    except (ValueError, RecursionError) as error:
        return getattr(error, "pos", 0)
    return None


def dumps(value: object, *, ensure_ascii: bool = True) -> str:
    """Like `json.dumps`, but a number that `read` parsed keeps its spelling."""

    def spelled(part: object) -> str:
        match part:
            case _Spelled():
                return part.text
            case list():
                return f"[{', '.join(map(spelled, part))}]"
            case dict():
                return f"{{{', '.join(f'{spelled(k)}: {spelled(v)}' for k, v in part.items())}}}"
        return json.dumps(part, ensure_ascii=ensure_ascii)

    return spelled(value)


def as_text(value: object) -> str:
    """A value for a prompt or a cell: a string unchanged, null as nothing, and the rest as JSON."""
    if isinstance(value, str | None):
        return value or ""
    return dumps(value, ensure_ascii=False)


def _row(number: int, line: str) -> Row:
    if len(line) > MAX_REQUEST_BYTES:
        return Row(number, problem=f"is over the limit of {MAX_REQUEST_BYTES} bytes")
    if UNDECODED in line:
        return Row(number, problem=NOT_TEXT)
    try:
        values = _loads(line)
    except (ValueError, RecursionError) as error:
        return Row(number, problem=f"is not JSON: {getattr(error, 'msg', error)}")
    if not isinstance(values, dict):
        return Row(number, problem="must be a JSON object")
    if is_deeper_than(values, 2 * MAX_CONSTRAINT_DEPTH + 1):  # Writing it would overflow the stack.
        return Row(number, problem="is nested too deeply")
    return Row(number, values, former=Row(number, _former_loads(line)) if "NaN" in line else None)
