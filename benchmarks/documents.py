"""Extract on long documents, beside greedy decoding and LangExtract."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from benchmarks.labelled_documents import (
    Corpus,
    Labelled,
    Mention,
    diseases,
    people_and_places,
)
from benchmarks.lineup import models_asked, serving
from benchmarks.measures import Tallies, against, f1
from benchmarks.report import print_machine, print_table
from harness.servers import ROOT, Shortlist
from shortlist_client import Client

_LANGEXTRACT = ROOT / "build/langextract/bin/python"


class Found(NamedTuple):
    values: set[tuple[str, str]]
    """Each value with its field."""
    mentions: set[Mention]


def _tallies(every: Sequence[Found], documents: Sequence[Labelled]) -> tuple[Tallies, Tallies]:
    """For the different values in each document, and for every mention at its exact place."""
    pairs = [*zip(every, map(_wanted, documents), strict=True)]
    values, mentions = (
        np.array([_tally(found[kind], wanted[kind]) for found, wanted in pairs]) for kind in (0, 1)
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


def _ours(client: Client, corpus: Corpus, **options: Any) -> list[Found]:
    def found(seed: int, text: str) -> Found:
        answer = client.extract(text, seed=seed, **corpus.options, **options)
        places = ((path.split("/")[1], spans) for path, spans in answer.spans.items())
        return _at(text, {Mention(*span, field) for field, spans in places for span in spans})

    return [found(seed, document.text) for seed, document in enumerate(corpus.test)]


def _theirs(server: Shortlist, corpus: Corpus) -> list[Found]:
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
    return [
        _at(document.text, {Mention(*each) for each in mentions})
        for document, mentions in zip(corpus.test, json.loads(done.stdout), strict=True)
    ]


def rows(name: str) -> Iterator[list[str]]:
    def row(way: str, found: Sequence[Found], baseline: Sequence[Found] = ()) -> list[str]:
        values, mentions = _tallies(found, corpus.test)
        right, given, wanted = values.sum(axis=0)
        return [
            f"{name}, {corpus.name}",
            way,
            against(values, _tallies(baseline, corpus.test)[0])
            if baseline
            else f"{f1(values):.1f}",
            f"{100 * right / given:.0f}, {100 * right / wanted:.0f}",
            f"{f1(mentions):.1f}",
        ]

    with serving(name) as (server, client):
        for corpus in (diseases(), people_and_places()):
            yield row("Greedy decoding", greedy := _ours(client, corpus, n=1, temperature=0))
            yield row("`Extract`", _ours(client, corpus), greedy)
            yield row("LangExtract", _theirs(server, corpus))


def main() -> None:
    names = models_asked(__doc__, ("360M", "SmolLM3"))
    print_machine()
    headings = ("Model and set", "Read by", "F1 of values", "Precision, recall", "F1 of mentions")
    print_table(headings, chain.from_iterable(map(rows, names)))


if __name__ == "__main__":
    main()
