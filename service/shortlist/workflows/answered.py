"""Tells what a row of a batch's output was asked, and whether a person has reviewed it."""

from dataclasses import replace

from shortlist.workflows.columns import AnswerColumns
from shortlist.workflows.records import DONE, NEEDED, NOT_NEEDED
from shortlist.workflows.tables.json_lines import as_text
from shortlist.workflows.tables.rows import Row, column_key


def is_record(row: Row) -> bool:
    """Whether the row is a record of a batch's JSON Lines output."""
    match row.values:
        case {"line": int(), "digest": str()}:
            return row.values.keys().isdisjoint(("prompt", "messages"))
    return False


def as_input(row: Row) -> Row:
    """The input's row, as far as --keep has carried it along. Raises ValueError."""
    if row.is_output:  # A kept column has `input.` in front if one of ours took its name.
        renamed = (name for name in row.values if name.startswith("input."))
        kept = {name.removeprefix("input."): row.values[name] for name in renamed}
        taken = set(map(column_key, kept))
        others = {k: v for k, v in row.values.items() if column_key(k) not in taken}
        return replace(row, values=others | kept)
    if not is_record(row):
        return row
    if not isinstance(kept := row.values.get("kept", {}), dict):
        raise ValueError("has a `kept` that is not an object")
    if not kept:
        raise ValueError("is a batch's answer without its prompt, which --keep would have carried")
    return replace(row, values=kept | {key: row.values[key] for key in row.values.keys() & {"id"}})


def review_of(row: Row, columns: AnswerColumns) -> str | None:
    """What the row says under `review`. It is None unless --precision made that column."""
    if "review" not in row.values or not (row.is_output or is_record(row)):
        return None
    review = as_text(row.values["review"]).strip().casefold()
    if not row.header:
        return review
    if digest := row.values.get("digest"):
        return review if "--precision=" in digest else None
    # With the digest deleted, only its words tell our column from one of the user's own.
    is_ours = "review" not in columns.of(row) and review in (NEEDED, NOT_NEEDED, DONE)
    return review if is_ours else None
