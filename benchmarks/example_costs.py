"""What examples cost in time: a stage of the quality benchmark."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from statistics import fmean, median
from typing import Any

from benchmarks.datasets import INTENTS, SlotFilling, utterances
from benchmarks.learning import Split
from benchmarks.report import print_table
from shortlist_client import Client, NoValidCandidate, build_request

_CALLS, _ROUNDS = 5, 200
_MANY = 2000
_INTENTS = ("AddToPlaylist", "RateBook", "GetWeather")


def example_costs(client: Client) -> None:
    _print_calls(client)
    _print_index(client)


def _print_calls(client: Client) -> None:
    """For one caller. Each way has had one call already, so what it can share is cached."""
    times: dict[str, list[float]] = {}
    for split in map(Split.of, _INTENTS):
        schema, labels = split.task.schema(verbatim=True), split.labelled(split.labels)
        fixed = {"schema": schema, "describe": False}
        ways: dict[str, tuple[Callable[[str], Any], dict[str, Any]]] = {
            "Six fixed examples, n=1": (split.task.messages, fixed),
            "Six fixed examples, n=8": (split.task.messages, fixed | {"n": 8}),
            "The six nearest, n=1": (str, {"schema": schema, "examples": labels}),
        }
        for place, (name, (prompt, options)) in enumerate(ways.items()):
            items = split.test[place * (_CALLS + 1) :][: _CALLS + 1]  # No way warms another.
            seconds = [_seconds(client.generate, prompt(u.text), **options) for u in items]
            times.setdefault(name, []).extend(seconds[1:])
    print_table(("A call", "Seconds"), ([name, f"{fmean(own):.2f}"] for name, own in times.items()))


def _print_index(client: Client) -> None:
    """RenderPrompt does all that a call does with its examples, and leaves the model out."""
    everything = [u for name in INTENTS for u in utterances(name)]
    slots = SlotFilling("AddToPlaylist")
    blank = dict.fromkeys(slots.slots)
    examples = [
        (u.text, blank | {"entity_name": u.text.split()[-1]}) for u in islice(everything, _MANY)
    ]
    questions = [u.text for u in everything[_MANY:]]

    def rows() -> Iterator[Sequence[str]]:
        for count in (6, _MANY):
            request = build_request(
                "", schema=slots.schema(verbatim=True), examples=examples[:count]
            )
            seconds = []
            for place in range(_ROUNDS):
                request.chat.messages[0].content = questions[place % 3]
                seconds.append(_seconds(client.render_prompt, request))
            size = f"{request.ByteSize() / 1000:.0f}"
            yield str(count), size, f"{1000 * seconds[0]:.0f}", f"{1000 * median(seconds):.1f}"

    print_table(("Examples", "KB", "The first call, ms", "Later calls, ms"), rows())


def _seconds(call: Callable[..., object], prompt: Any, **options: Any) -> float:
    started = time.perf_counter()
    with suppress(NoValidCandidate):
        call(prompt, **options)
    return time.perf_counter() - started
