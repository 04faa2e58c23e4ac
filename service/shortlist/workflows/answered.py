"""Tells what a row of a batch's output was asked, and whether a person has reviewed it."""

from dataclasses import replace
from itertools import takewhile

from shortlist.errors import SetupError
from shortlist.workflows.certify import LEVELS
from shortlist.workflows.columns import AnswerColumns
from shortlist.workflows.items import Input, Item, Reading
from shortlist.workflows.records import DONE, NEEDED, NOT_NEEDED, Stamper, part_for
from shortlist.workflows.tables.json_lines import as_text
from shortlist.workflows.tables.rows import Row, column_key

_NO_THRESHOLD = {part_for("--precision", [level, None]) for level in LEVELS}


def stamp_in(row: Row) -> str:
    return as_text(row.values.get("made_from") or row.values.get("digest"))


def is_of_batch_with_no_threshold(row: Row) -> bool:
    """Whether --precision had to mark every row."""
    return not _NO_THRESHOLD.isdisjoint(stamp_in(row).split())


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


class AskedItems:
    """Finds the item that each row of an output answered, in the batch's input."""

    def __init__(self, output: Input, input: Input, columns: AnswerColumns) -> None:
        self._name = input.name
        reading = Reading(replace(input, keep=_kept_in(output, input, columns)))
        self._items = {str(item.line): item for item in reading.items()}

    def item_for(self, row: Row) -> Item:
        """Raises ValueError for a bad row, and SetupError if the input is not that batch's."""
        if row.problem:
            raise ValueError(row.problem)
        item = self._items.get(line := as_text(row.get("line")))
        if item is None or item.is_blank or not _may_have_answered(row, item):
            problem = f"line {line} of {self._name} is not what the batch answered there"
            raise SetupError(f"{problem}; give --input as it was, with the same input options")
        return item


def _kept_in(output: Input, input: Input, columns: AnswerColumns) -> list[str]:
    """The names that --keep had. A column `id` may be one of them, or the batch's own."""
    table = output.open({"digest"})
    if table.header is None:
        kept = (row.values.get("kept") for row in table.rows)
        return [*dict.fromkeys(key for each in kept if isinstance(each, dict) for key in each)]
    answers = columns.of(Row(0, header=table.header))
    names = takewhile(lambda name: name not in answers, table.header)
    return [name for each in names if input.has_columns([name := each.removeprefix("input.")])]


def _may_have_answered(row: Row, item: Item) -> bool:
    """A stamp of format 1 has no hash of the item alone, so only the ids can be compared."""
    if "item=" not in (stamp := stamp_in(row)):
        return as_text(row.get("id")) in ("", as_text(item.id))
    others = {name: value for name, value in item.kept.items() if column_key(name) != "id"}
    stamps = (Stamper({}, {}).stamp(replace(item, kept=kept)) for kept in (item.kept, others))
    return any(f"item={each.parts['item']}" in stamp for each in stamps)
