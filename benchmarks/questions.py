"""Yes-or-no questions whose right answers follow from the labels of the public data."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, zip_longest

from benchmarks.datasets import INTENTS, Utterance, utterances, word_problems

_LOW, _HIGH = ("0", "zero", "1", "one"), ("4", "four", "5", "five")


@dataclass(frozen=True)
class Question:
    text: str
    yes: list[str]
    no: list[str]


def questions(items: slice, each: int) -> list[Question]:
    """With up to `each` texts for either answer, from these items of each intent and of SVAMP."""

    def asking(text: str, intents: Iterable[str], is_so: Callable[[Utterance], bool]) -> Question:
        mixed = chain(*zip_longest(*(utterances(intent)[items] for intent in intents)))
        labelled = [(one.text, is_so(one)) for one in mixed if one]
        yes, no = ([text for text, label in labelled if label is side] for side in (True, False))
        return Question(text, yes[:each], no[:each])

    def rated(values: tuple[str, ...]) -> list[str]:
        reviews = utterances("RateBook")[items]
        return [one.text for one in reviews if one.slots.get("rating_value") in values][:each]

    return [
        asking("Is it about the weather?", INTENTS, lambda one: one.intent == "GetWeather"),
        asking("Does it ask to book a table?", INTENTS, lambda one: one.intent == "BookRestaurant"),
        asking(
            "Does it mention a time or a date?",
            ("BookRestaurant", "GetWeather"),
            lambda one: "timeRange" in one.slots,
        ),
        asking(
            "Does it name a musician or a band?",
            ("AddToPlaylist", "PlayMusic"),
            lambda one: "artist" in one.slots,
        ),
        Question("Is the review positive?", rated(_HIGH), rated(_LOW)),
        _sums(word_problems()[items][:each]),
    ]


def _sums(problems: list[tuple[str, float]]) -> Question:
    """A wrong answer is the right one of another problem."""
    others = random.Random(0).sample(problems, len(problems))
    return Question(
        "Is the answer right?",
        [f"{problem} Answer: {right:g}" for problem, right in problems],
        [
            f"{problem} Answer: {wrong + (wrong == right):g}"
            for (problem, right), (_, wrong) in zip(problems, others, strict=True)
        ],
    )
