"""Items for `choices=`: texts to classify, and prompts that are themselves the question.

The server's wordings were chosen on other items.
"""

import random
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from itertools import combinations
from typing import NamedTuple, TypeVar

from benchmarks.datasets import (
    INTENTS,
    Messages,
    asking,
    banking_messages,
    data_path,
    held_out,
    utterances,
)
from benchmarks.pools import Item, tally_answer

_Each = TypeVar("_Each")

_CLASSES_PER_SET = 11
_FACTS = """
    ice cold hot, fire hot wet, sugar sweet salty, grass green purple, a feather light heavy,
    a cheetah fast slow, the sea salty dry, a ball round square, coal black white, steel hard soft,
    honey sticky bitter, thunder loud quiet, a lemon sour blue, a giraffe tall short,
    snow white warm, a desert dry crowded, a razor sharp edible, silk smooth rough,
    the sun bright dark, a snail slow fast, lead heavy transparent, glass fragile fluffy,
    an ant small huge, gold expensive alive, rain wet solid, a cobra dangerous furry,
    blood red green, a pillow soft sharp, a whale large tiny, steam hot frozen
"""
_KINDS = {
    "What colour is {}?": "a banana yellow, grass green, blood red, snow white, coal black, "
    "the sky blue, a lemon yellow, spinach green, a ruby red, milk white, a crow black, "
    "a sapphire blue",
    "What does {} need most?": "a thirsty dog water, a hungry child food, a tired nurse sleep, "
    "an empty car fuel, a sick man medicine, a poor family money, a dry plant water, "
    "a starving cat food, a yawning baby sleep, a jet engine fuel, a feverish girl medicine, "
    "a bankrupt shop money",
    "Where does {} work?": "a teacher school, a surgeon hospital, a chef kitchen, a judge court, "
    "a shepherd farm, a priest church, a headmaster school, a nurse hospital, a cook kitchen, "
    "a barrister court, a milkmaid farm, an organist church",
}
_REASONS = {
    "Why do people carry umbrellas?": "to stay dry when it rains",
    "Why do birds fly south?": "to find warmth and food in winter",
    "Why do we brush our teeth?": "to keep them from rotting",
    "Why do cars have brakes?": "so that they can slow down and stop",
    "Why is food kept in a fridge?": "because the cold keeps it fresh",
    "Why do shops lock their doors at night?": "to keep thieves out",
    "Why do plants need sunlight?": "they make their food from it",
    "Why do ships carry lifeboats?": "in case they sink",
    "Why do people wear glasses?": "to see more clearly",
    "Why does bread rise?": "the yeast in it gives off gas",
    "Why do we set alarm clocks?": "to wake up on time",
    "Why do cyclists wear helmets?": "to protect their heads in a fall",
    "Why does the moon shine?": "it reflects light from the sun",
    "Why do people take out loans?": "they need money that they do not have yet",
    "Why do farmers put up scarecrows?": "to frighten birds away from the crops",
    "Why do we sweat?": "it cools the body down",
    "Why do towns build bridges?": "so that people can cross a river",
    "Why do bees visit flowers?": "to collect nectar and pollen",
    "Why are roads salted?": "it melts the ice on them",
    "Why do letters need stamps?": "to pay for their delivery",
    "Why do divers carry tanks?": "to breathe under water",
    "Why do students take exams?": "to show what they have learnt",
    "Why do spiders spin webs?": "to catch insects",
    "Why do sailors use a compass?": "it tells them where north is",
}
_GROUPS = {
    "a fruit": "apple mango plum cherry",
    "a metal": "iron copper zinc silver",
    "a bird": "sparrow eagle owl heron",
    "a tool": "hammer saw chisel drill",
    "a country": "Peru Norway Kenya Japan",
    "an instrument": "violin flute piano trumpet",
    "a vehicle": "truck tram bicycle taxi",
    "a tree": "oak birch pine maple",
}
_BY_SIZE = "flea bee mouse rabbit goat horse elephant whale"
_LOW, _HIGH = ("0", "zero", "1", "one"), ("4", "four", "5", "five")


class Case(NamedTuple):
    messages: Messages
    choices: tuple[str, ...]
    right: str


def items_of(cases: Iterable[Case]) -> list[Item]:
    return [
        Item(messages, {"choices": choices}, partial(tally_answer, str, right))
        for messages, choices, right in cases
    ]


def intents() -> list[Case]:
    return [Case(asking(u.text), INTENTS, intent) for intent in INTENTS for u in held_out(intent)]


def banking() -> list[Case]:
    """Banking77's classes in sets of 11. The wordings were chosen on the first two sets."""
    messages, size = banking_messages(), _CLASSES_PER_SET
    sets = [tuple(messages)[start : start + size] for start in range(0, len(messages), size)]
    return [
        Case(asking(text), names, name)
        for names in sets[2:]
        for name in names
        for text in messages[name][:5]
    ]


def questions() -> dict[str, list[Case]]:
    """By kind. The wordings were chosen on the other half of each kind."""
    kinds = {
        "Yes or no": _facts(),
        "Everyday knowledge": _everyday(),
        "Either or": _comparisons(),
        "Which of these": _members(),
        "The biggest of these": _superlatives(),
        "Capitals": _among_four(_capitals()),
        "Capitals, lettered": [*map(_lettered, _among_four(_capitals()))],
        "Answers that are sentences": _among_four(_REASONS),
        "Sums": _sums(),
        "A question and a text": _reviews(),
        "The question in the system message": _about_weather(),
    }
    return {name: _shuffled(cases)[::2] for name, cases in kinds.items()}


def _facts() -> list[Case]:
    facts = (each.strip().rsplit(" ", 2) for each in _FACTS.split(","))
    return [
        Case(asking(f"Is {thing} {quality}?"), ("yes", "no"), right)
        for thing, *qualities in facts
        for quality, right in zip(qualities, ("yes", "no"), strict=True)
    ]


def _everyday() -> list[Case]:
    cases = []
    for question, listed in _KINDS.items():
        pairs = [each.strip().rsplit(" ", 1) for each in listed.split(",")]
        options = tuple(sorted({right for _, right in pairs}))
        cases += [Case(asking(question.format(thing)), options, right) for thing, right in pairs]
    return cases


def _comparisons() -> list[Case]:
    animals = _BY_SIZE.split()
    return [
        Case(asking(f"Which is bigger, the {a} or the {b}?"), (a, b), max(a, b, key=animals.index))
        for a in animals
        for b in animals
        if a != b
    ]


def _superlatives() -> list[Case]:
    """The question means nothing without the options."""
    draw = random.Random(0)
    return [
        Case(asking("Which of these is the biggest?"), tuple(draw.sample(some, 3)), some[-1])
        for some in combinations(_BY_SIZE.split(), 3)
    ]


def _members() -> list[Case]:
    rows = zip(*map(str.split, _GROUPS.values()), strict=True)
    return [
        Case(asking(f"Which of these is {group}?"), tuple(sorted(row)), right)
        for row in rows
        for group, right in zip(_GROUPS, row, strict=True)
    ]


def _capitals() -> dict[str, str]:
    address = f"{data_path('geoquery/geography.sqlite').resolve().as_uri()}?mode=ro"
    with closing(sqlite3.connect(address, uri=True)) as database:
        rows = database.execute("SELECT state_name, capital FROM state ORDER BY 1").fetchall()
    return {f"What is the capital of {state.title()}?": city.title() for state, city in rows}


def _among_four(answers: dict[str, str]) -> list[Case]:
    """The wrong options are the answers to other questions."""
    cases, draw = [], random.Random(0)
    for question, right in answers.items():
        others = draw.sample([other for other in answers.values() if other != right], 3)
        cases.append(Case(asking(question), tuple(draw.sample([right, *others], 4)), right))
    return cases


def _lettered(case: Case) -> Case:
    letters = dict(zip(case.choices, "ABCD", strict=True))
    lines = [case.messages[0]["content"], *(f"{at}) {option}" for option, at in letters.items())]
    return Case(asking("\n".join(lines)), tuple(letters.values()), letters[case.right])


def _sums() -> list[Case]:
    options = tuple(map(str, range(2, 19)))
    pairs = random.Random(0).sample([(a, b) for a in range(1, 10) for b in range(1, 10)], 48)
    return [Case(asking(f"What is {a} + {b}?"), options, str(a + b)) for a, b in pairs]


def _reviews() -> list[Case]:
    cases, options = [], ("positive", "negative")
    for right, ratings in zip(options, (_HIGH, _LOW), strict=True):
        reviews = (u.text for u in utterances("RateBook") if u.slots.get("rating_value") in ratings)
        asked = (f"Is this review positive or negative?\n\n{text}" for text in [*reviews][:24])
        cases += [Case(asking(text), options, right) for text in asked]
    return cases


def _about_weather() -> list[Case]:
    system = {"role": "system", "content": "Say whether the user's message is about the weather."}
    others = [u for intent in INTENTS if intent != "GetWeather" for u in utterances(intent)[:4]]
    return [
        Case([system, *asking(each.text)], ("yes", "no"), right)
        for right, requests in (("yes", utterances("GetWeather")[:24]), ("no", others))
        for each in requests
    ]


def _shuffled(items: list[_Each]) -> list[_Each]:
    return random.Random(0).sample(items, len(items))
