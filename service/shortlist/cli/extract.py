"""`shortlist extract`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, cast

import typer

from shortlist.cli.connection import ServerOptions, connect, model_option, needs_default_encoder
from shortlist.cli.inputs import Concurrency
from shortlist.cli.outputs import (
    OutputFormat,
    Overwrite,
    format_by_name,
    require_file_for_workbook,
    require_no_input,
    resumed,
    stamper_of,
    sum_up,
    warn_of_fingerprint,
)
from shortlist.cli.request_options import DocumentRequestOptions, Options, PieceOptions
from shortlist.cli.terminal import ReadingProgress, warn
from shortlist.errors import SetupError
from shortlist.server.settings import ModelSettings
from shortlist.text_files import STANDARD_STREAM
from shortlist.workflows.batch import Output, Redo, open_output
from shortlist.workflows.calls import Record, in_order
from shortlist.workflows.documents import require_encoding
from shortlist.workflows.extraction.files import Document, Files, find_files
from shortlist.workflows.extraction.outcomes import outcome_of, try_options
from shortlist.workflows.extraction.output import DocumentLines, DocumentOutput
from shortlist.workflows.extraction.page import require_room_for_page, write_page
from shortlist.workflows.items import Input
from shortlist.workflows.records import Stored
from shortlist_client import Client, build_request


def extract(
    request: DocumentRequestOptions,
    pieces: PieceOptions,
    server: ServerOptions,
    model: ModelSettings,
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE",
            help="Text, Markdown, HTML, PDF or Word files, or folders of them. - is a pipe.",
            readable=False,
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .jsonl, .csv, .tsv or .xlsx, or -.")
    ] = STANDARD_STREAM,
    output_format: OutputFormat = None,
    html: Annotated[
        Path | None, typer.Option(help="Write a page that highlights the values in the text.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="If not Unicode: cp1252, say.")] = None,
    retry_failed: Annotated[
        bool,
        typer.Option(
            "--retry-failed", help="Redo errors and missing pieces. The options may change."
        ),
    ] = False,
    overwrite: Overwrite = False,
    concurrency: Concurrency = 1,
) -> None:
    """Find a schema's values in long documents. Run it again to resume. Exits 3 if all fail.

    Each document is read in pieces. -n, --max-tokens and the like apply to each piece.
    """
    redo = Redo(failed=retry_failed, everything=overwrite)
    if request.raw:
        raise SetupError("--raw cannot go with a document, since each piece is a message of a chat")
    if encoding:
        require_encoding(encoding)
    options = request.for_client(Input(STANDARD_STREAM, encoding=encoding))
    asked = build_request("", **options)
    if not (schema := asked.constraint.json_schema):
        raise SetupError("say what to extract with --schema, or with a --task that has a schema")
    options |= pieces.for_client() | model_option(server, model)
    if html:
        require_room_for_page(html, output)
    require_no_input(output, [*request.files, *(paths if overwrite else ())])
    files = Files(find_files(paths, output, html, request.files), encoding)
    with (
        _open(output, output_format or format_by_name(output, overwrite), schema) as written,
        connect(server, model, with_encoder=needs_default_encoder(asked)) as client,
    ):
        try_options(client, options)
        stamper = stamper_of(options, client)
        to_do = written.resume(files.documents(), stamper, redo)
        before = resumed(written)
        done = written.kept if isinstance(written, DocumentOutput) else 0
        with ReadingProgress(len(files), done) as bars:
            documents = cast(Iterator[Document], to_do)
            added = _add_each(documents, client, options, written, bars, concurrency)
            records = [stored for stored in added if html]  # A pipe cannot be read back.
        written.finish()
        if html:
            records = written.records() if isinstance(written, DocumentOutput) else records
            write_page(html, files, records, written.format, stamper)
    cuts = written.tally.cuts
    sum_up(written, before, f"{cuts} of the answers {'lacks' if cuts == 1 else 'lack'} some pieces")


def _open(path: Path, kind: str, schema: str) -> AbstractContextManager[Output]:
    if kind == "jsonl":
        return open_output(path, DocumentLines(), DocumentOutput)
    from shortlist.workflows.extraction.sheet import DocumentSheet, DocumentWorkbook  # Slow.

    sheet = DocumentSheet(schema, "\t" if kind == "tsv" else ",", is_for_workbook=kind == "xlsx")
    if kind != "xlsx":
        return open_output(path, sheet, DocumentOutput)
    require_file_for_workbook(path)
    return open_output(path, sheet, DocumentWorkbook)


def _add_each(
    documents: Iterator[Document],
    client: Client,
    options: Options,
    written: Output,
    bars: ReadingProgress,
    concurrency: int,
) -> Iterator[Stored]:
    """Answers and writes each document. A warning of the server's is printed only once."""

    def answer(document: Document) -> Record:
        with bars.reading(Path(document.id).name) as on_progress:
            return outcome_of(client, options, document, on_progress)

    given: set[str] = set()
    for document, outcome in in_order(answer, documents, concurrency):
        with bars.writing():
            new = [text for text in outcome.get("warnings", ()) if text not in given]
            warn(f"{document.id}: {text}" for text in new)
            given.update(set(new).difference(document.content.warnings))
            warn_of_fingerprint(document.id, outcome, written)
            stored = written.add(document, outcome)
        yield stored
