"""The labelled tasks, and their pools of candidates: generated once by the service, and kept."""

import hashlib
import json
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.datasets import (
    INTENTS,
    Messages,
    SlotFilling,
    Utterance,
    intent_messages,
    utterances,
    word_problem_messages,
    word_problems,
)
from harness.servers import ROOT
from shortlist_client import Client, NoValidCandidate, build_request
from shortlist_client.v1 import shortlist_pb2 as pb

KEPT = ROOT / "build/pools"
_CALLERS = 8
_AS_WRITTEN = {"describe": False}
"""These prompts have their own instructions and examples."""
_SLOT_INTENTS = ("AddToPlaylist", "RateBook", "GetWeather")

Tally = tuple[int, int, int]
"""Right, given, wanted. With one answer an item, their F1 is accuracy."""


@dataclass(frozen=True)
class Item:
    messages: Messages
    options: dict[str, Any]
    tally: Callable[[str | None], Tally]
    slots: dict[str, str] | None = None


def slot_item(task: SlotFilling, utterance: Utterance, *, verbatim: bool) -> Item:
    return Item(
        task.messages(utterance.text),
        {"schema": task.schema(verbatim=verbatim), "max_tokens": 256, **_AS_WRITTEN},
        partial(tally_slots, utterance.slots),
        utterance.slots,
    )


def slot_items(places: range, draw: int = 0, *, verbatim: bool) -> list[Item]:
    return [
        slot_item(task, utterance, verbatim=verbatim)
        for task in (SlotFilling(intent, draw) for intent in _SLOT_INTENTS)
        for utterance in task.items[share(places, _SLOT_INTENTS)]
    ]


def intent_items(places: range) -> list[Item]:
    return [
        Item(
            intent_messages(u.text),
            {"choices": INTENTS, **_AS_WRITTEN},
            partial(tally_answer, str, intent),
        )
        for intent in INTENTS
        for u in utterances(intent)[40:][share(places, INTENTS)]
    ]


def word_problem_items(places: range) -> list[Item]:
    options = {"regex": r"-?[0-9]{1,9}(\.[0-9]{1,4})?", "reasoning": 80, "max_tokens": 16}
    return [
        Item(word_problem_messages(text), options, partial(tally_answer, float, answer))
        for text, answer in word_problems()[places.start : places.stop]
    ]


def share(places: range, intents: Sequence[str]) -> slice:
    return slice(*(math.ceil(place / len(intents)) for place in (places.start, places.stop)))


def tally_slots(wanted: dict[str, str], text: str | None) -> Tally:
    given = {name: value for name, value in json.loads(text or "{}").items() if value is not None}
    right = sum(value == wanted.get(name) for name, value in given.items())
    return right, len(given), len(wanted)


def tally_answer(read: Callable[[str], object], wanted: object, text: str | None) -> Tally:
    return int(text is not None and read(text) == wanted), 1, 1


def plain_calls(client: Client, items: Sequence[Item], **options: Any) -> list[pb.GenerateResponse]:
    """With no seed, since a seed asks for a sample."""
    return pools(client, items, seed=None, **options)


def pools(client: Client, items: Sequence[Item], **options: Any) -> list[pb.GenerateResponse]:
    """Each item has its place as its seed, unless the options have `seed=None`.

    A response is kept by its request and the server's first model, so a request that uses another
    model must name it.
    """
    fingerprint = client.server_info().fingerprint.encode()
    KEPT.mkdir(parents=True, exist_ok=True)

    def pool(seed: int, item: Item) -> pb.GenerateResponse:
        own: dict[str, Any] = {"seed": seed} | item.options | options
        request = build_request(item.messages, **own)
        name = hashlib.sha256(fingerprint + request.SerializeToString(deterministic=True))
        if not (path := KEPT / name.hexdigest()).exists():
            try:
                response = client.generate(request).response
            except NoValidCandidate as error:
                response = error.response
            path.with_suffix(".partial").write_bytes(response.SerializeToString())
            path.with_suffix(".partial").replace(path)
        return pb.GenerateResponse.FromString(path.read_bytes())

    with ThreadPoolExecutor(_CALLERS) as callers:
        return list(callers.map(pool, range(len(items)), items))
