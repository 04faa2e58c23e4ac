"""Long documents with every mention labelled: joined NCBI abstracts, and LitBank's passages."""

import json
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from benchmarks.datasets import data_path

_WORDS = 2000
_GAP = "\n\n"
_LONGEST_EXAMPLE = 1000
_LITBANK_FIELDS = {"PER": "people", "FAC": "places", "GPE": "places", "LOC": "places"}


class Mention(NamedTuple):
    start: int
    end: int
    field: str


@dataclass(frozen=True)
class Labelled:
    text: str
    mentions: Sequence[Mention]
    """In the order of the text."""

    def values(self, fields: Sequence[str]) -> dict[str, list[str]]:
        """The different mentions of each field."""
        found = [(field, self.text[start:end]) for start, end, field in self.mentions]
        return {f: [*dict.fromkeys(text for own, text in found if own == f)] for f in fields}

    def excerpt(self, start: int, end: int) -> "Labelled":
        inside = (m for m in self.mentions if start <= m.start and m.end <= end)
        return Labelled(self.text[start:end], [_moved(each, -start) for each in inside])


@dataclass(frozen=True)
class Corpus:
    name: str
    instructions: str
    fields: Sequence[str]
    examples: Sequence[Labelled]
    test: Sequence[Labelled]
    """Ten documents of about 2,000 words each. The defaults were chosen on those before them."""

    @property
    def options(self) -> dict[str, Any]:
        quotations = {"type": "array", "items": {"type": "string", "x-verbatim": True}}
        properties = dict.fromkeys(self.fields, quotations)
        return {
            "schema": {"type": "object", "properties": properties, "required": [*self.fields]},
            "system": self.instructions,
            "examples": [(e.text, json.dumps(e.values(self.fields))) for e in self.examples],
        }


def _joined(parts: Sequence[Labelled]) -> Labelled:
    starts = accumulate((len(part.text + _GAP) for part in parts[:-1]), initial=0)
    offsets = zip(parts, starts, strict=True)
    mentions = [_moved(each, start) for part, start in offsets for each in part.mentions]
    return Labelled(_GAP.join(part.text for part in parts), mentions)


def diseases() -> Corpus:
    shuffled = [*abstracts()]
    random.Random(1).shuffle(shuffled)
    examples = [each for each in shuffled if len(each.text) <= _LONGEST_EXAMPLE][:3]
    documents, parts = [], []
    for abstract in (each for each in shuffled if each not in examples):
        parts.append(abstract)
        if sum(len(part.text.split()) for part in parts) >= _WORDS - 100:
            documents.append(_joined(parts))
            parts = []
    instructions = "List the diseases that the text mentions. Copy each exactly."
    return Corpus("NCBI", instructions, ["diseases"], examples, documents[3:13])


def people_and_places() -> Corpus:
    """The examples are three stretches of one passage, which is used for nothing else."""
    first, *passages = _passages(_LITBANK_FIELDS)
    line_starts = [0, *(at + 1 for at, character in enumerate(first.text) if character == "\n")]
    examples = []
    for third in range(3):
        start = next(at for at in line_starts if at >= third * len(first.text) // 3)
        end = max(at for at in line_starts if at <= start + _LONGEST_EXAMPLE)
        examples.append(first.excerpt(start, end - 1))
    instructions = (
        "List the people and the places that the text mentions, by name or by a noun phrase. "
        "Copy each exactly."
    )
    fields = ["people", "places"]
    return Corpus("LitBank", instructions, fields, examples, passages[2:])


def _moved(mention: Mention, by: int) -> Mention:
    return Mention(mention.start + by, mention.end + by, mention.field)


def abstracts() -> Iterator[Labelled]:
    records = data_path("ncbi-disease/NCBItrainset_corpus.txt").read_text("utf-8")
    for record in dict.fromkeys(records.strip().split("\n\n")):
        title, abstract, *rows = record.strip().splitlines()
        text = " ".join(line.split("|", 2)[2] for line in (title, abstract)).rstrip()
        cells = (row.split("\t") for row in rows)
        yield Labelled(text, sorted(Mention(int(c[1]), int(c[2]), "diseases") for c in cells))


def _passages(fields: Mapping[str, str]) -> list[Labelled]:
    passages = []
    for path in sorted(data_path("litbank").glob("*.txt")):
        rows = path.with_suffix(".ann").read_text("utf-8").splitlines()
        labels = (row.split("\t")[1].split() for row in rows)
        mentions = {
            Mention(int(start), int(end), fields[kind])
            for kind, start, end in labels
            if kind in fields
        }
        passages.append(Labelled(path.read_text("utf-8").rstrip(), sorted(mentions)))
    random.Random(0).shuffle(passages)
    return passages
