"""Extract on long documents: its quality beside greedy decoding and LangExtract, and its costs."""

import argparse
import json
import subprocess
import time
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.labelled_documents import (
    Corpus,
    Labelled,
    Mention,
    diseases,
    joined,
    people_and_places,
    starts_of,
)
from benchmarks.measures import Tallies, against, f1
from benchmarks.report import print_machine, print_table
from harness.servers import MODEL, ROOT, SMOLLM3, Shortlist
from shortlist_client import Client, CutWarning

_MODELS = {"360M": MODEL, "SmolLM3": SMOLLM3}
_LANGEXTRACT = ROOT / "build/langextract/bin/python"
_GREEDY = {"n": 1, "temperature": 0}
_TRIED: list[dict[str, Any]] = [
    *({"piece_tokens": size} for size in (128, 512)),
    *({"n": n} for n in (4, 8, 32)),
    {"overlap_tokens": 0},
    {"temperature": 0.8},
    {"method": "logprob"},
]


class Found(NamedTuple):
    values: set[tuple[str, str]]
    """Each value with its field."""
    mentions: set[Mention]


@dataclass(frozen=True)
class Run:
    found: Sequence[Found]
    seconds: float

    def tallies(self, documents: Sequence[Labelled]) -> tuple[Tallies, Tallies]:
        """For the different values in each document, and for every mention at its exact place."""
        pairs = [*zip(self.found, map(_wanted, documents), strict=True)]
        values, mentions = (
            np.array([_tally(found[kind], wanted[kind]) for found, wanted in pairs])
            for kind in (0, 1)
        )
        return values, mentions


def _tally(found: set[Any], wanted: set[Any]) -> tuple[int, int, int]:
    return len(found & wanted), len(found), len(wanted)


def _wanted(document: Labelled) -> Found:
    return _at(document.text, {*document.mentions})


def _at(text: str, mentions: set[Mention]) -> Found:
    return Found({_value(field, text[start:end]) for start, end, field in mentions}, mentions)


def _value(field: str, text: str) -> tuple[str, str]:
    return field, " ".join(text.split())


def _ours(client: Client, corpus: Corpus, documents: Sequence[Labelled], **options: Any) -> Run:
    def found(seed: int, text: str) -> Found:
        answer = client.extract(text, seed=seed, **corpus.options, **options)
        places = ((path.split("/")[1], spans) for path, spans in answer.spans.items())
        return _at(text, {Mention(*span, field) for field, spans in places for span in spans})

    started = time.perf_counter()
    every = [found(seed, document.text) for seed, document in enumerate(documents)]
    return Run(every, time.perf_counter() - started)


def _theirs(server: Shortlist, corpus: Corpus) -> Run:
    """A value that LangExtract could not find in the text is left out, which is to its credit."""
    job = {
        "url": f"http://{server.address('http')}/v1",
        "instructions": corpus.instructions,
        "examples": [(each.text, each.mentions) for each in corpus.examples],
        "documents": [document.text for document in corpus.test],
    }
    command = [_LANGEXTRACT, ROOT / "benchmarks/langextract_peer.py"]
    done = subprocess.run(
        command, input=json.dumps(job), text=True, stdout=subprocess.PIPE, check=True
    )
    outcome = json.loads(done.stdout)
    found = [
        _at(document.text, {Mention(*each) for each in mentions})
        for document, mentions in zip(corpus.test, outcome["mentions"], strict=True)
    ]
    return Run(found, outcome["seconds"])


def _row(run: Run, documents: Sequence[Labelled], baseline: Run | None = None) -> list[str]:
    tallies = run.tallies(documents)
    right, given, wanted = tallies[0].sum(axis=0)
    scores = [f"{f1(each):.1f}" for each in tallies]
    if baseline:
        scores = [*map(against, tallies, baseline.tallies(documents))]
    shares = (f"{100 * right / total:.1f}" for total in (given, wanted))
    return [*shares, *scores, f"{run.seconds / len(documents):.1f}"]


_HEADINGS = ("Precision", "Recall", "F1 of values", "F1 of mentions", "Seconds per document")


def quality(server: Shortlist, corpus: Corpus) -> None:
    """The last rows are for the ten documents read as one.

    "Scored whole" counts a value once across all ten, so compare those two rows with each other.
    """

    def rows(client: Client) -> Iterator[list[str]]:
        parts, whole = corpus.test, joined(corpus.test)
        greedy = _ours(client, corpus, parts, **_GREEDY)
        yield ["Greedy", *_row(greedy, parts)]
        yield ["Extract", *_row(ours := _ours(client, corpus, parts), parts, greedy)]
        yield ["LangExtract, against Extract", *_row(_theirs(server, corpus), parts, ours)]
        long = _ours(client, corpus, [whole])
        yield ["As one document, by part", *_row(_by_part(long, parts), parts, ours)]
        yield ["As one document, scored whole", *_row(long, [whole])]
        yield ["As ten documents, scored whole", *_row(_as_one(ours, parts), [whole])]

    with server.client() as client:
        print_table((corpus.name, *_HEADINGS), rows(client))


def _by_part(long: Run, parts: Sequence[Labelled]) -> Run:
    starts, each = starts_of(parts), [set[Mention]() for _ in parts]
    for start, end, field in long.found[0].mentions:
        offset = starts[part := bisect_right(starts, start) - 1]
        each[part].add(Mention(start - offset, end - offset, field))
    found = [_at(part.text, mentions) for part, mentions in zip(parts, each, strict=True)]
    return Run(found, long.seconds)


def _as_one(run: Run, parts: Sequence[Labelled]) -> Run:
    pairs = zip(parts, run.found, strict=True)
    whole = joined([Labelled(part.text, [*found.mentions]) for part, found in pairs])
    return Run([_wanted(whole)], run.seconds)


def defaults(server: Shortlist, corpus: Corpus) -> None:
    """Changes one option at a time, on the documents that are kept apart for choosing."""
    with server.client() as client:
        run = partial(_ours, client, corpus, corpus.tuning)
        tried = [_GREEDY, {}, *_TRIED]
        rows = ([each or "Defaults", *_row(run(**each), corpus.tuning)] for each in tried)
        print_table((corpus.name, *_HEADINGS), rows)


def growth(server: Shortlist, sizes: Sequence[int], **options: Any) -> None:
    """The peak memory is that of the server and its workers, since it started."""
    text = joined(diseases().test).text

    def rows(client: Client) -> Iterator[list[object]]:
        for size in sizes:
            document, started = (text * (1 + size // len(text)))[:size], time.perf_counter()
            response = client.extract(document, seed=0, **options).response
            seconds = time.perf_counter() - started
            costs = (
                f"{seconds:.1f}",
                f"{1000 * seconds / size:.3f}",
                f"{server.megabytes('VmHWM'):.0f}",
            )
            yield [size // 1000, len(response.pieces), *costs]

    with server.client() as client:
        print_table(("KB", "Pieces", "Seconds", "Seconds per KB", "Peak MB"), rows(client))


def _on_each_corpus(stage: Callable[[Shortlist, Corpus], None], server: Shortlist) -> None:
    for corpus in (diseases(), people_and_places()):
        stage(server, corpus)


def main() -> None:
    stages: dict[str, Callable[[Shortlist], None]] = {
        "quality": partial(_on_each_corpus, quality),
        "defaults": partial(_on_each_corpus, defaults),
        "growth": lambda server: growth(server, (10**4, 10**5), **diseases().options),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"some of: {', '.join(stages)}, scripted")
    parser.add_argument("--models", nargs="+", choices=_MODELS, default=list(_MODELS))
    arguments = parser.parse_args()
    asked = arguments.stages or [*stages, "scripted"]
    if unknown := {*asked} - {*stages, "scripted"}:
        parser.error(f"there is no stage {min(unknown)}")
    warnings.simplefilter("ignore", CutWarning)
    print_machine()
    for model in arguments.models:
        for stage in filter(None, map(stages.get, asked)):
            print(f"\n{model}")
            with Shortlist("--model", _MODELS[model], "--http", "127.0.0.1:0") as server:
                stage(server)
    if "scripted" in asked:
        print("\nThe scripted model, whose tokens are bytes")
        names = {"type": "array", "items": {"type": "string", "x-verbatim": True}}
        with Shortlist(program="tests.support.reading") as server:
            growth(server, (10**4, 10**5, 10**6), schema=names, piece_tokens=1024)


if __name__ == "__main__":
    main()
