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
from benchmarks.measures import Responses, Tallies, against, calibration, f1, served
from benchmarks.pools import Item, pools, tally_answer
from benchmarks.report import print_table
from benchmarks.snips_models import MEANINGS
from shortlist_client import Client

_TEAMS = (
    *("retail", "business", "student", "premium", "joint", "savings", "travel"),
    *("mobile", "branch", "online", "family", "charity", "private"),
)
_TIMED_CALLS = 11
_HEADINGS = ("Task", "Items", "One draw", "`choices=` alone")


def choosing(client: Client) -> None:
    """On items that nothing was chosen on."""
    questions = choice_items.questions(tuning=False)
    asked = items_of([case for cases in questions.values() for case in cases])
    drawn, chosen = _compare(client, _texts() | {"All questions": asked})
    ends = np.cumsum([len(cases) for cases in questions.values()])[:-1]
    parts = np.split(drawn["All questions"], ends), np.split(chosen["All questions"], ends)
    print_table(_HEADINGS, map(_row, questions, *parts))


def choosing_otherwise(client: Client) -> None:
    """The same requests with other options or prompts, and the texts under the named method."""
    described = items_of(choice_items.intents(tuning=False)[::3], choices=MEANINGS)
    others = {name: items_of(c) for name, c in choice_items.intents_otherwise(tuning=False).items()}
    _compare(client, {"SNIPS, with meanings": described, **others})
    texts = _texts()
    named = (served(items, pools(client, items, method="exhaustive")) for items in texts.values())
    print_table(("Method", *texts), [["EXHAUSTIVE, named", *(f"{f1(t):.1f}" for t in named)]])


def _texts() -> dict[str, list[Item]]:
    """Banking77's five sets are of one size, so their mean is that of all their items."""
    banking = [case for cases in choice_items.banking_sets(tuning=False) for case in cases]
    intents = choice_items.intents(tuning=False)
    return {"SNIPS, 7 intents": items_of(intents), "Banking77, sets of 11": items_of(banking)}


def _compare(
    client: Client, tasks: dict[str, list[Item]]
) -> tuple[dict[str, Tallies], dict[str, Tallies]]:
    """Prints and returns the tallies of one draw, and those of `choices=` alone."""
    answers = {name: pools(client, items, seed=None) for name, items in tasks.items()}
    drawn = {name: served(items, pools(client, items, n=1)) for name, items in tasks.items()}
    chosen = {name: served(items, answers[name]) for name, items in tasks.items()}
    print_table(
        (*_HEADINGS, "Right, mean confidence, AUROC, calibration error"),
        (
            [*_row(name, drawn[name], chosen[name]), _calibration(items, answers[name])]
            for name, items in tasks.items()
        ),
    )
    return drawn, chosen


def _row(name: str, drawn: Tallies, chosen: Tallies) -> list[object]:
    return [name, len(drawn), f"{f1(drawn):.1f}", against(chosen, drawn)]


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


def items_of(cases: Sequence[Case], **options: object) -> list[Item]:
    return [
        Item(messages, {"choices": choices} | options, partial(tally_answer, str, right))
        for messages, choices, right in cases
    ]


def _calibration(items: Sequence[Item], responses: Responses) -> str:
    confidences = (response.best.scores.confidence for response in responses)
    return calibration([*zip(confidences, served(items, responses)[:, 0] == 1, strict=True)])
