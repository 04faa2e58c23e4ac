"""Reads labelled documents, and cuts them into passages that a task can be fitted to."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from semantic_text_splitter import TextSplitter

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.examples import ExampleReader
from shortlist.constraints.kinds import JsonSchema
from shortlist.constraints.source import Source
from shortlist.errors import InvalidRequest, SetupError
from shortlist.limits import DEFAULT_PIECE_TOKENS
from shortlist.types.answer import Example, spelling
from shortlist.workflows.calls import Notice
from shortlist.workflows.documents import read_document
from shortlist.workflows.items import Input
from shortlist.workflows.labels import Label, latest, read_labels

FILE, TEXT = "file", "document"

_PASSAGE_CHARACTERS = 4 * DEFAULT_PIECE_TOKENS
"""About the size of the pieces that the task will be given."""
_ELSEWHERE = object()


def document_column(input: Input) -> str | None:
    """`file` or `document`, if the rows have that in place of a prompt."""
    if input.prompt_column or input.template or input.is_pipe:
        return None
    column = next((name for name in (FILE, TEXT) if input.has_columns([name])), None)
    if column and any(input.has_columns([name]) for name in ("prompt", "messages")):
        return None
    return column


def is_extractions_sheet(input: Input) -> bool:
    return not input.is_pipe and input.has_columns([FILE, "list", "made_from"])


def read_labelled_documents(input: Input, column: str, schema: Constraint | None) -> list[Label]:
    """Each label's message is its document's text."""
    if is_extractions_sheet(input):
        problem = "is a spreadsheet from `extract`, which has a row for each item"
        advice = "for labels, use its JSON Lines output, or `shortlist review`"
        raise SetupError(f"{input.name} {problem}; {advice}")
    if not isinstance(schema, JsonSchema):
        raise SetupError("labelled documents need --schema, or a --task that has a schema")
    text_of = partial(_text_of_file, input) if column == FILE else str
    return read_labels(table_of(input, column), schema, text_of=text_of)


def table_of(input: Input, column: str) -> Input:
    """If JSON Lines names the files, then the encoding is only for those files."""
    is_for_files = column == FILE and input.is_named_as_json
    return replace(input, prompt_column=column, encoding=None if is_for_files else input.encoding)


def path_of(name: str, input: Input) -> Path:
    """A document's path starts from the folder of the file that names it, or else from ours."""
    beside = input.file.parent / (path := Path(name.strip()))
    return beside if beside.exists() else path


def _text_of_file(labels: Input, name: str) -> str:
    try:
        document = read_document(path_of(name, labels), labels.encoding)
    except SetupError as error:
        raise ValueError(f"has no document: {error}") from None
    for warning in document.warnings:
        warnings.warn(f"{name}: {warning}", Notice, stacklevel=1)
    return document.text


def passages_of(documents: Sequence[Label], schema: Constraint | None) -> list[Label]:
    """A label for each passage, without the values that stand only in other passages."""
    reader, passages, left_out = ExampleReader(schema), [], 0
    for label in latest(documents):
        for example in _examples(label, reader):
            left_out += example is None
            if example:
                item = replace(label.item, options={"prompt": example.input})
                passages.append(replace(label, item=item, message=example.input, example=example))
    if left_out:
        why = "they lack a value that the schema requires; allow null there to learn from them"
        warnings.warn(f"left out {left_out} passages, since {why}", Notice, stacklevel=1)
    return passages


def _examples(document: Label, reader: ExampleReader) -> Iterator[Example | None]:
    """None stands for a passage whose part of the answer breaks the schema."""
    is_quoted = cache(Source(document.message).contains)

    def part(value: object, passage: Source, *, omits: bool) -> object:
        match value:
            case list():
                return [item for item in value if stays(item, passage)]
            case dict():
                parts = {key: part(each, passage, omits=omits) for key, each in value.items()}
                gone = {} if omits else dict.fromkeys(parts)
                return gone | {key: each for key, each in parts.items() if each is not _ELSEWHERE}
        return value if stays(value, passage) else _ELSEWHERE

    def stays(value: object, passage: Source) -> bool:
        return all(map(passage.contains, filter(is_quoted, _texts_in(value))))

    for text in TextSplitter(_PASSAGE_CHARACTERS).chunks(document.message):
        found, passage = None, Source(text)
        for omits in (False, True):  # The schema may allow a null, or only a missing key.
            own = part(document.example.answer.value, passage, omits=omits)
            with suppress(InvalidRequest):
                found = found or reader.read(text, json.dumps(None if own is _ELSEWHERE else own))
        yield found


def _texts_in(value: object) -> Iterator[str]:
    """The strings and numbers in a value, as a text would have them."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(each)
    elif not isinstance(value, bool | None):
        yield value if isinstance(value, str) else spelling(value)
