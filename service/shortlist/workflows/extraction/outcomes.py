"""Calls Extract for a document, and turns the result into a record."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from shortlist.types.answer import value_at
from shortlist.workflows.calls import Record, failure, failure_of, patiently
from shortlist.workflows.documents import DocumentText
from shortlist.workflows.extraction.files import Document
from shortlist_client import CallError, Client, NoValidCandidate
from shortlist_client.v1 import shortlist_pb2 as pb


class _Accepted(Exception):
    """Cancels a call once the server has accepted it."""


def try_options(client: Client, options: Mapping[str, Any]) -> None:
    """Raises CallError if the server would refuse these options for every document."""

    def cancel(done: int, pieces: int) -> None:
        raise _Accepted

    with suppress(_Accepted):
        patiently(lambda: client.extract("Trial", on_progress=cancel, **options))


def outcome_of(
    client: Client,
    options: Mapping[str, Any],
    document: Document,
    on_progress: Callable[[int, int], None],
) -> Record:
    """A failure that is not the document's fault raises, so that a rerun tries it again."""
    if document.problem:
        return failure("BAD_FILE", document.problem)
    text = document.content.text
    try:
        answer = patiently(lambda: client.extract(text, on_progress=on_progress, **options))
    except NoValidCandidate as error:
        invalid = failure("NO_VALID_CANDIDATE", error.reasons[0])
        return invalid | _record(error.response, document.content, "found")
    except CallError as error:
        return failure_of(error)
    return _record(answer.response, document.content, "value")


def _record(response: pb.GenerateResponse, document: DocumentText, key: str) -> Record:
    """The merged answer goes under `key`."""
    [merged], pieces = response.candidates, response.pieces
    value = json.loads(merged.text)
    record = {
        key: value,
        "confidence": _rounded(merged.scores.confidence),
        "seed": merged.seed,
        "fingerprint": response.fingerprint,
        "fields": [_field(field, value, response, document) for field in merged.fields],
        "pieces": len(pieces),
        "missing_pieces": [
            {"piece": index, "start": piece.span.start, "end": piece.span.end}
            | _pages([piece.span], document)
            | {"reason": piece.failure}
            for index, piece in enumerate(pieces)
            if piece.failure
        ],
        "warnings": [*document.warnings, *response.warnings],
    }
    extras = {"date": response.date, "partial": response.partial}
    extras["escalated_pieces"] = [index for index, piece in enumerate(pieces) if piece.model]
    return record | {name: extra for name, extra in extras.items() if extra}


def _field(
    field: pb.Field, answer: object, response: pb.GenerateResponse, document: DocumentText
) -> Record:
    """A value that stands nowhere in the text has the pages of the pieces that gave it."""
    places = field.spans or [response.pieces[each.piece].span for each in field.readings]
    return {
        "path": field.path,
        "value": value_at(answer, field.path),
        "spans": [_span(span, document) for span in field.spans],
        **_pages(places, document),
        "share": _rounded(field.agreement),
        "shares": {str(each.piece): _rounded(each.share) for each in field.readings},
        "confidence": _rounded(field.confidence),
    }


def _span(span: pb.Span, document: DocumentText) -> Record:
    page = document.page_of(span.start)
    return {"start": span.start, "end": span.end} | ({"page": page} if page else {})


def _pages(spans: Iterable[pb.Span], document: DocumentText) -> Record:
    pages = {page for span in spans for page in document.pages_of(span.start, span.end)}
    return {"pages": sorted(pages)} if document.page_starts else {}


def _rounded(share: float) -> float:
    return float(f"{share:.4g}")
