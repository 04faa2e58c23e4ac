"""The seconds that one caller waits for each kind of call that the quality benchmarks score."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from statistics import fmean, median
from typing import Any

from benchmarks import models, sql
from benchmarks.datasets import INTENTS, Messages, asking, banking_messages, held_out
from benchmarks.fitted import FOLDER, READING_ALONE, Split
from benchmarks.labelled_documents import diseases, people_and_places
from benchmarks.lineup import MODELS, serving
from benchmarks.pools import Item
from benchmarks.report import print_machine, print_table
from examples.ask_database import SAMPLING
from harness.servers import EMBEDDER
from shortlist_client import Client, NoValidCandidate

_CALLS_PER_INTENT, _CALLS, _DOCUMENTS = 3, 9, 2
_FITTED_INTENTS = INTENTS[:3]
_TEAMS = (
    *("retail", "business", "student", "premium", "joint", "savings", "travel"),
    *("mobile", "branch", "online", "family", "charity", "private"),
)


def seconds(call: Callable[..., object], *arguments: Any, **options: Any) -> float:
    started = time.perf_counter()
    with suppress(NoValidCandidate):
        call(*arguments, **options)
    return time.perf_counter() - started


def later_calls(client: Client, prompts: Sequence[Messages], **options: Any) -> list[float]:
    """The first prompt only fills the caches."""
    return [seconds(client.generate, prompt, **options) for prompt in prompts][1:]


def each_model() -> None:
    """The last column of the model table. Each intent has a schema of its own to warm up."""

    def mean(client: Client, items: Sequence[Item]) -> float:
        starts = range(0, len(items), len(items) // len(INTENTS))
        groups = (items[start:][: _CALLS_PER_INTENT + 1] for start in starts)
        return fmean(
            fmean(later_calls(client, [each.messages for each in own], **own[0].options))
            for own in groups
        )

    def reading(client: Client, intent: str, task: object) -> float:
        prompts = [asking(each.text) for each in held_out(intent)[: _CALLS_PER_INTENT + 1]]
        return fmean(later_calls(client, prompts, task=task))

    def row(name: str) -> list[str]:
        with serving(name) as (server, client):
            jobs = models.intents(), models.schema_alone(), models.after_examples()
            times = [mean(client, items) for items in jobs]
            tasks = {intent: models.fitted(server, name, intent).path for intent in INTENTS}
            times.append(fmean(reading(client, *each) for each in tasks.items()))
        return [name, " / ".join(f"{each:.2f}" for each in times)]

    print_table(("Model", "Seconds per call, in the same order"), map(row, MODELS))


def choices() -> None:
    """The 1,000 options are Banking77's classes for each of 13 made-up teams."""
    messages = banking_messages()
    many = [f"{name}_{team}" for name, team in product(messages, _TEAMS)][:1000]
    texts = [own[-1] for own in messages.values()][: _CALLS + 1]

    def row(name: str) -> Iterator[str]:
        yield name
        with serving(name) as (_, client):
            for options in ([*messages], many):
                first, *later = (seconds(client.generate, t, choices=options) for t in texts)
                yield from (f"{first:.2f}", f"{median(later):.2f}")

    headings = ("77 options: first call", "Later calls", "1,000 options: first call", "Later calls")
    print_table(("Seconds", *headings), ([*row(name)] for name in ("360M", "SmolLM3")))


def labels() -> None:
    """Each way has requests of its own, so that none finds its text in the cache."""
    calls, fits = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    for kept in FOLDER.glob("timed-*.pools"):
        kept.unlink()
    with serving("360M", EMBEDDER) as (server, client):
        for split in map(Split.of, _FITTED_INTENTS):
            schema, examples = split.task.schema(verbatim=True), split.labelled(split.labels)
            fixed = {"schema": schema, "describe": False}
            ways: dict[str, tuple[Callable[[str], Messages], dict[str, Any]]] = {
                "Six fixed examples": (split.task.messages, fixed),
                "The same, n=8": (split.task.messages, fixed | {"n": 8}),
                "The six nearest `examples`": (asking, {"schema": schema, "examples": examples}),
            }
            for name, flags in {"`fit`": (), "`fit --sample-below 0`": READING_ALONE}.items():
                task = split.fit(server, f"timed-{len(flags)}", *flags)
                ways[name] = asking, {"task": task.path}
                fits[name].append(task.seconds)
            for place, (name, (prompt, options)) in enumerate(ways.items()):
                texts = (each.text for each in split.test[place :: len(ways)][: _CALLS + 1])
                calls[name] += later_calls(client, [*map(prompt, texts)], **options)
    rows = (
        [name, f"{fmean(own):.3f}", f"{fmean(fits[name]):.0f}" if name in fits else "No fit"]
        for name, own in calls.items()
    )
    print_table(("360M", "Seconds per call", "Seconds to fit"), rows)


def queries() -> None:
    """Each way has questions of its own. The times include running the queries."""
    database = sql.geography()
    ways: dict[str, dict[str, Any]] = {
        "Greedy decoding": {"temperature": 0},
        "16 queries": {"scorer": database.score, "key": database.key, "seed": 0, **SAMPLING},
    }
    rows = {name: [name] for name in ways}
    constraints = sql.items_by_constraint(database)
    for items in constraints.values():
        with serving("SmolLM3") as (_, client):
            for place, (name, options) in enumerate(ways.items()):
                prompts = [each.messages for each in items[place :: len(ways)][: _CALLS + 1]]
                times = later_calls(client, prompts, **items[0].options, **options)
                rows[name].append(f"{median(times):.1f}")
    print_table(("Seconds, SmolLM3", *constraints), rows.values())


def documents() -> None:
    def rows(name: str) -> Iterator[list[str]]:
        with serving(name) as (_, client):
            for corpus in (diseases(), people_and_places()):
                extract = partial(seconds, client.extract, seed=0, **corpus.options)
                extract("This fills the cache with the examples.")
                texts = [each.text for each in corpus.test[:_DOCUMENTS]]
                greedy = fmean(extract(text, n=1, temperature=0) for text in texts)
                yield [
                    f"{name}, {corpus.name}",
                    f"{greedy:.1f}",
                    f"{fmean(map(extract, texts)):.1f}",
                ]

    every = (row for name in ("360M", "SmolLM3") for row in rows(name))
    print_table(("Seconds per document", "Greedy decoding", "`Extract`"), every)


def main() -> None:
    stages = {"models": each_model, "choices": choices, "labels": labels}
    stages |= {"sql": queries, "documents": documents}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=stages, default=[*stages])
    asked = parser.parse_args().stages
    print_machine()
    for name in asked:
        stages[name]()


if __name__ == "__main__":
    main()
