"""`choices=` with no other option, against one random draw, which is what `n=1` gives."""

import statistics
import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np

from benchmarks import choice_items
from benchmarks.choice_items import Case
from benchmarks.datasets import INTENTS, banking_messages
from benchmarks.measures import Responses, against, calibration, f1, served
from benchmarks.pools import Item, pools, tally_answer
from benchmarks.report import print_table
from benchmarks.snips_models import MEANINGS
from shortlist_client import Client

_TEAMS = (
    *("retail", "business", "student", "premium", "joint", "savings", "travel"),
    *("mobile", "branch", "online", "family", "charity", "private"),
)
_TIMED_CALLS = 11


def choosing(client: Client) -> None:
    """On items that nothing was chosen on. Banking77's five sets are of one size, so they pool."""
    intents = choice_items.intents(tuning=False)
    banking = [case for cases in choice_items.banking_sets(tuning=False) for case in cases]
    questions = choice_items.questions(tuning=False)
    tasks = {
        "SNIPS, 7 intents": _items(intents),
        "Banking77, sets of 11": _items(banking),
        "SNIPS, with meanings": _items(intents[::3], choices=MEANINGS),
        **{name: _items(c) for name, c in choice_items.intents_otherwise(tuning=False).items()},
        "All questions": _items([case for cases in questions.values() for case in cases]),
    }
    answers = {name: pools(client, items, seed=None) for name, items in tasks.items()}
    drawn = {name: served(items, pools(client, items, n=1)) for name, items in tasks.items()}
    chosen = {name: served(items, answers[name]) for name, items in tasks.items()}
    ends = np.cumsum([len(cases) for cases in questions.values()])[:-1]
    for tallies in (drawn, chosen):
        tallies |= zip(questions, np.split(tallies["All questions"], ends), strict=True)
    print_table(
        ("Task", "Items", "One draw", "`choices=` alone"),
        (
            [name, len(own), f"{f1(own):.1f}", against(chosen[name], own)]
            for name, own in drawn.items()
        ),
    )
    print_table(
        ("Task", "Right, mean confidence, AUROC, calibration error"),
        ([name, _calibration(tasks[name], answers[name])] for name in tasks),
    )
    main = dict([*tasks.items()][:2])
    as_written = (served(each, pools(client, each, method="exhaustive")) for each in main.values())
    print_table(("Method", *main), [["EXHAUSTIVE, named", *(f"{f1(t):.1f}" for t in as_written)]])


def choosing_costs(client: Client) -> None:
    """For one caller. The 1,000 options are Banking77's classes for each of 13 made-up teams."""
    messages = banking_messages()
    many = [f"{name}_{team}" for name, team in product(messages, _TEAMS)][:1000]
    texts = [own[-1] for own in messages.values()][: _TIMED_CALLS + 1]
    requests = [case.messages[0]["content"] for case in choice_items.intents(tuning=False)[::17]]

    def timed(text: str, options: Sequence[str], top: int) -> tuple[float, int]:
        started = time.perf_counter()
        answer = client.generate(text, choices=options, top=top)
        return time.perf_counter() - started, answer.response.usage.evaluated_tokens

    def rows() -> Iterator[list[object]]:
        for options, (first, *rest) in ((INTENTS, requests), ([*messages], texts), (many, texts)):
            row: list[object] = [len(options), f"{timed(first, options, 1)[0]:.2f}"]
            # Each way reads other texts, since the second to read a text would find it cached.
            for top, own in ((1, rest), (len(options), [f"Hi. {text}" for text in rest])):
                seconds, tokens = zip(*(timed(text, options, top) for text in own), strict=True)
                row += [f"{statistics.median(seconds):.2f}", round(statistics.fmean(tokens))]
            yield row

    later = ("Later calls, s", "Options' tokens", "With no early stop, s", "Options' tokens")
    print_table(("Options", "First call, s", *later), rows())


def _items(cases: Sequence[Case], **options: object) -> list[Item]:
    return [
        Item(messages, {"choices": choices} | options, partial(tally_answer, str, right))
        for messages, choices, right in cases
    ]


def _calibration(items: Sequence[Item], responses: Responses) -> str:
    confidences = (response.best.scores.confidence for response in responses)
    return calibration([*zip(confidences, served(items, responses)[:, 0] == 1, strict=True)])
