"""The peer for learning from labels: a conditional random field, with no language model."""

import re
import tempfile
from collections.abc import Sequence
from itertools import groupby

import pycrfsuite

from benchmarks.datasets import Utterance

_WORD = re.compile(r"\w+|[^\w\s]")
_TRAINING = {"c1": 0.01, "c2": 0.01, "max_iterations": 200, "feature.possible_transitions": True}


def crf_slots(labels: Sequence[Utterance], texts: Sequence[str]) -> list[dict[str, str]]:
    """Trains on the labels, and tags the texts. A slot that is found twice keeps its first."""
    trainer = pycrfsuite.Trainer(params=_TRAINING, verbose=False)
    for label in labels:
        trainer.append(_features(label.text), _tags(label))
    tagger = pycrfsuite.Tagger()
    with tempfile.NamedTemporaryFile() as model:
        trainer.train(model.name)
        tagger.open(model.name)
    return [_slots(text, tagger.tag(_features(text))) for text in texts]


def _features(text: str) -> list[list[str]]:
    words = ["<s>", "<s>", *_WORD.findall(text), "</s>", "</s>"]
    lower = [word.lower() for word in words]
    shapes = [f"{word.istitle():d}{word.isupper():d}{word.isdigit():d}" for word in words]
    return [
        [
            *("bias", f"prefix={lower[at][:3]}", f"suffix={lower[at][-3:]}"),
            *(f"word{gap}={lower[at + gap]}" for gap in range(-2, 3)),
            *(f"shape{gap}={shapes[at + gap]}" for gap in range(-1, 2)),
        ]
        for at in range(2, len(words) - 2)
    ]


def _tags(label: Utterance) -> list[str]:
    def tag(place: int) -> str:
        inside = (
            (name, start) for name, (start, end) in label.spans.items() if start <= place < end
        )
        return next((f"{'B' if place == start else 'I'}-{name}" for name, start in inside), "O")

    return [tag(word.start()) for word in _WORD.finditer(label.text)]


def _slots(text: str, tags: Sequence[str]) -> dict[str, str]:
    slots: dict[str, str] = {}
    tagged = zip(_WORD.finditer(text), (tag[2:] for tag in tags), strict=True)
    for name, run in groupby(tagged, lambda pair: pair[1]):
        words = [word for word, _ in run]
        if name:
            slots.setdefault(name, text[words[0].start() : words[-1].end()])
    return slots
