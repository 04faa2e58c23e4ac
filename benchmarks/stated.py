"""Made-up messages whose right answers are known, because a program put them into the text.

SNIPS leaves most fields null, so it rewards a description that makes a model timid. Here most
values are stated, numbers have bounds, and some schemas are not objects. Case does not count.
"""

import json
import random
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import BaseModel, Field

from benchmarks.pools import Item, Tally, tally_answer, tally_slots

_ITEMS = 48
_FIRST_NAMES = ("Ann", "Bob", "Carla", "Dev", "Eva", "Femi", "Gus", "Hana", "Ivan", "Jo", "Ken")
_LAST_NAMES = ("Ray", "Moss", "Okafor", "Lind", "Patel", "Diaz", "Wong", "Hart", "Novak")
_CITIES = ("Leeds", "Lyon", "Osaka", "Denver", "Porto", "Nairobi", "Perth", "Quito", "Graz")
_JOBS = ("nurse", "baker", "pilot", "teacher", "plumber", "dentist", "farmer", "lawyer")
_GOODS = ("mugs", "lamps", "chairs", "towels", "pens", "plates", "kites", "books", "candles")
_PRAISE = ("Superb {}, I love them.", "The best {} I have ever had.", "Lovely {}, thank you!")
_BLAME = ("Awful {}, never again.", "The {} broke on day one.", "These {} are a waste of money.")


class Person(BaseModel):
    name: str
    age: int | None = None
    city: str | None = None
    job: str | None = None


class Order(BaseModel):
    quantity: int = Field(ge=1, le=50)
    unit_price: int = Field(le=500)
    total: int = Field(le=9999)


def _item(text: str, schema: Any, tally: Callable[[str | None], Tally]) -> Item:
    return Item([{"role": "user", "content": text}], {"schema": schema, "max_tokens": 99}, tally)


def _value_item(text: str, schema: Any, wanted: object) -> Item:
    return _item(text, schema, partial(tally_answer, lambda text: json.loads(text.lower()), wanted))


def _tally_in_any_case(wanted: dict[str, Any], text: str | None) -> Tally:
    return tally_slots(json.loads(json.dumps(wanted).lower()), text and text.lower())


def person(chance: random.Random) -> Item:
    name = f"{chance.choice(_FIRST_NAMES)} {chance.choice(_LAST_NAMES)}"
    facts = {"age": chance.randint(19, 79), "city": chance.choice(_CITIES)}
    facts["job"] = chance.choice(_JOBS)
    phrases = {"age": "is {}", "city": "lives in {}", "job": "works as a {}"}
    stated: dict[str, Any] = {key: facts[key] for key in chance.sample([*facts], 2)}
    text = " and ".join(phrases[key].format(value) for key, value in stated.items())
    return _item(f"{name} {text}.", Person, partial(_tally_in_any_case, {"name": name, **stated}))


def order(chance: random.Random) -> Item:
    count, price = chance.randint(2, 12), chance.randint(2, 15)
    wanted: dict[str, Any] = {"quantity": count, "unit_price": price, "total": count * price}
    text = f"{count} {chance.choice(_GOODS)} at ${price} each"
    return _item(text, Order, partial(tally_slots, wanted))


def rating(chance: random.Random) -> Item:
    """An answer is right if it is on the right side of the scale's middle."""
    top, is_good = chance.choice((5, 10, 100)), chance.random() < 0.5
    text = chance.choice(_PRAISE if is_good else _BLAME).format(chance.choice(_GOODS))
    score = {"type": "integer", "minimum": 1, "maximum": top}
    schema = {"type": "object", "properties": {"rating": score}, "required": ["rating"]}
    side = partial(tally_answer, lambda text: json.loads(text)["rating"] > top * 0.6, is_good)
    return _item(text, schema, side)


def number(chance: random.Random) -> Item:
    one, other = chance.randint(2, 12), chance.randint(2, 12)
    word, value = chance.choice((("plus", one + other), ("times", one * other)))
    return _value_item(f"What is {one} {word} {other}?", int, value)


def truth(chance: random.Random) -> Item:
    name, city = chance.choice(_FIRST_NAMES), chance.choice(_CITIES)
    asked = chance.choice((city, chance.choice(_CITIES)))
    return _value_item(f"{name} lives in {city}. Does {name} live in {asked}?", bool, asked == city)


def listing(chance: random.Random) -> Item:
    *first, last = goods = chance.sample(_GOODS, chance.randint(2, 4))
    return _value_item(f"I bought {', '.join(first)} and {last}. What did I buy?", list[str], goods)


TASKS = {
    "People": (person,),
    "Bounded numbers": (order, rating),
    "A list, a number or a boolean": (listing, number, truth),
}


def items(task: str) -> list[Item]:
    """The wording was chosen on items from the seed 1."""
    chance, makers = random.Random(2), TASKS[task]
    return [make(chance) for make in makers for _ in range(_ITEMS // len(makers))]
