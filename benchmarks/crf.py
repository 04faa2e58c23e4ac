"""The peer for learning from labels: a conditional random field, with no language model."""

import re
import tempfile
from collections.abc import Sequence

import pycrfsuite

from benchmarks.labelled_documents import Labelled, Mention

_WORD = re.compile(r"\w+|[^\w\s]")
_TRAINING = {"c1": 0.01, "c2": 0.01, "max_iterations": 200, "feature.possible_transitions": True}


def crf_tagged(labels: Sequence[Labelled], texts: Sequence[str]) -> list[Labelled]:
    """Trains on the labels, with the true place of each value, and tags the texts."""
    trainer = pycrfsuite.Trainer(params=_TRAINING, verbose=False)
    for label in labels:
        trainer.append(_features(label.text), _tags(label))
    tagger = pycrfsuite.Tagger()
    with tempfile.NamedTemporaryFile() as model:
        trainer.train(model.name)
        tagger.open(model.name)
    return [Labelled(text, _mentions(text, tagger.tag(_features(text)))) for text in texts]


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


def _tags(label: Labelled) -> list[str]:
    def tag(place: int) -> str:
        around = (each for each in label.mentions if each.start <= place < each.end)
        return next((f"{'B' if place == m.start else 'I'}-{m.field}" for m in around), "O")

    return [tag(word.start()) for word in _WORD.finditer(label.text)]


def _mentions(text: str, tags: Sequence[str]) -> list[Mention]:
    mentions: list[Mention] = []
    for word, before, tag in zip(_WORD.finditer(text), ["O", *tags], tags, strict=False):
        if tag[0] == "I" and tag[2:] == before[2:]:
            mentions[-1] = mentions[-1]._replace(end=word.end())
        elif tag != "O":
            mentions.append(Mention(*word.span(), tag[2:]))
    return mentions
