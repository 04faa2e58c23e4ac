"""Does choosing beat greedy decoding? Replays every method over the same pools."""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from benchmarks import tool_choice
from benchmarks.choosing import choosing, choosing_costs, choosing_otherwise
from benchmarks.example_costs import example_costs
from benchmarks.first_try import describing, describing_others, first_try
from benchmarks.lists import lists
from benchmarks.measures import Responses, Tallies, against, entry_of, f1, ranking_by, served
from benchmarks.pools import Item, intent_items, pools, slot_items, word_problem_items
from benchmarks.report import figure, print_machine, print_table
from benchmarks.sql import sql
from harness.servers import GRANITE, LARGE_MODEL, MODEL, SMOLLM3, Shortlist
from shortlist.constraints.cel import Expression
from shortlist.limits import DEFAULT_TEMPERATURE
from shortlist.request import Selection
from shortlist.scoring.pool import shares
from shortlist.scoring.ranking import Ranking
from shortlist.scoring.select import DEFAULT_METHODS
from shortlist_client import Client, CutWarning, NoValidCandidate
from shortlist_client.v1 import shortlist_pb2 as pb

N = 8
SIZES = (1, 2, 4, 8)
TEMPERATURES = (0.5, 0.8, 1.1)
TEST, TUNING = range(180), range(180, 240)
DRAWS, A_DRAW = range(2, 7), range(60)  # Draw 0 is that of the test, and draw 1 has its items.
TASKS: dict[str, tuple[str, Callable[[range], list[Item]]]] = {
    "Slots, verbatim": ("json_schema", partial(slot_items, verbatim=True)),
    "Intent": ("choices", intent_items),
    "SVAMP": ("regex", word_problem_items),
    "Slots, plain": ("json_schema", partial(slot_items, verbatim=False)),
}
_Stages = dict[str, Callable[[Client], None]]
_SAMPLING_METHODS = (
    *("perplexity", "logprob", "vote", "consensus"),
    *("self_certainty", "target_surprise", "expression"),
)
_EXPRESSION = Expression("", "scores.agreement - scores.perplexity", numeric=True)


def choose(item: Item, response: pb.GenerateResponse, method: str, n: int) -> str | None:
    """What the service would have returned: the first n of a pool are the pool of that n."""
    is_json = "schema" in item.options
    pool = [entry_of(c, c.text, is_json=is_json) for c in response.candidates[:n] if c.valid]
    if method == "expression":
        known = (
            {"agreement": share, "perplexity": entry.candidate.scores.perplexity}
            for entry, share in zip(pool, shares(pool), strict=True)
        )
        ranking = Ranking().order(pool, [float(_EXPRESSION.evaluate("", "", "", k)) for k in known])
    else:
        ranking = ranking_by(Selection(method, target_surprise=0.25), pool)
    return response.candidates[ranking[0]].text if ranking else None


def replayed(items: Sequence[Item], responses: Responses, method: str, n: int = N) -> Tallies:
    pairs = zip(items, responses, strict=True)
    return np.array([item.tally(choose(item, response, method, n)) for item, response in pairs])


def oracle(items: Sequence[Item], responses: Responses, n: int = N) -> Tallies:
    def best(item: Item, response: pb.GenerateResponse) -> tuple[int, int, int]:
        tallies = [item.tally(c.text if c.valid else None) for c in response.candidates[:n]]
        return max(tallies, key=lambda tally: (f1(np.array([tally])), -tally[1]))

    return np.array(list(map(best, items, responses)))


def tune(client: Client) -> None:
    """On items that the test never sees."""

    def rows() -> Iterator[list[object]]:
        for name in ("Slots, verbatim", "Intent"):
            items = TASKS[name][1](TUNING)
            for temperature in TEMPERATURES:
                responses = pools(client, items, n=N, temperature=temperature, method="logprob")
                scores = [replayed(items, responses, method) for method in _SAMPLING_METHODS]
                yield [
                    name,
                    temperature,
                    *(f"{f1(s):.1f}" for s in (*scores, oracle(items, responses))),
                ]

    print_table(("Task", "Temperature", *(m.upper() for m in _SAMPLING_METHODS), "Oracle"), rows())


def test(client: Client) -> None:
    columns: dict[str, dict[str, Tallies]] = {}
    for name, (kind, make) in TASKS.items():
        items = make(TEST)
        responses = _test_pools(client, items)
        columns[name] = column = {
            "Greedy": served(items, pools(client, items, temperature=0)),
            "One sample": replayed(items, responses, "logprob", 1),
            **{method.upper(): replayed(items, responses, method) for method in _SAMPLING_METHODS},
            "Oracle": oracle(items, responses),
        }
        column["Default"] = column[DEFAULT_METHODS[kind].upper()]
        assert (served(items, responses) == column["LOGPROB"]).all()
        if kind == "choices":
            column["EXHAUSTIVE"] = served(items, pools(client, items, method="exhaustive"))
    print_table(
        ("Method", *columns),
        (
            [row, *(against(c[row], c["Greedy"]) if row in c else "" for c in columns.values())]
            for row in columns["Intent"]
        ),
    )


def draws(client: Client) -> None:
    """What each part adds to greedy decoding, over other worked examples and other requests."""
    parts = {
        "Greedy": (False, 1),
        "Verbatim": (True, 1),
        "Best of 8": (False, N),
        "Both": (True, N),
    }

    def tallies(draw: int, verbatim: bool, n: int) -> Tallies:
        items = slot_items(A_DRAW, draw, verbatim=verbatim)
        greedy = n == 1
        return served(
            items, pools(client, items, temperature=0) if greedy else _test_pools(client, items)
        )

    rows = {str(draw): [tallies(draw, *part) for part in parts.values()] for draw in DRAWS}
    rows["All"] = [np.concatenate(column) for column in zip(*rows.values(), strict=True)]
    print_table(
        ("Draw", *parts),
        (
            [name, f"{f1(greedy):.1f}", *(against(other, greedy) for other in others)]
            for name, (greedy, *others) in rows.items()
        ),
    )


def _test_pools(client: Client, items: Sequence[Item]) -> Responses:
    return pools(client, items, n=N, temperature=DEFAULT_TEMPERATURE, method="logprob")


def plot(client: Client) -> None:
    """Times are for one caller, with the examples cached, on every 30th item."""
    with figure("quality", 2, 3) as axes:
        for place, (name, (kind, make)) in enumerate(list(TASKS.items())[:3]):
            items = make(TEST)
            responses = _test_pools(client, items)
            seconds = [_seconds(client, items[::30], n) for n in SIZES]
            methods = dict.fromkeys([DEFAULT_METHODS[kind], "logprob", "vote"])
            curves = {
                m.upper(): [f1(replayed(items, responses, m, n)) for n in SIZES] for m in methods
            }
            curves["oracle"] = [f1(oracle(items, responses, n)) for n in SIZES]
            greedy = f1(served(items, pools(client, items, temperature=0)))
            for row, (label, xs) in enumerate((("n", SIZES), ("seconds a call", seconds))):
                for method, ys in curves.items():
                    axes[row, place].plot(xs, ys, marker="o", label=method)
                axes[row, place].axhline(greedy, color="grey", linestyle="--", label="greedy")
                axes[row, place].set(xlabel=label, ylabel="F1" if place == 0 else "accuracy")
            axes[0, place].set_title(name)
            axes[0, place].legend(fontsize=8)


def _seconds(client: Client, items: Sequence[Item], n: int) -> float:
    total = 0.0
    for seed, item in enumerate(items):
        client.generate([*item.messages[:-1], {"role": "user", "content": "?"}], max_tokens=1)
        started = time.perf_counter()
        with suppress(NoValidCandidate):
            client.generate(item.messages, n=n, seed=seed, **item.options)
        total += time.perf_counter() - started
    return total / len(items)


def _stages() -> dict[str, tuple[str, _Stages]]:
    """Each model's short name, its reference, and the stages that run on it."""
    on_all: _Stages = {"first-try": first_try, "describing": describing}
    on_all |= {"choosing": choosing, "choosing-costs": choosing_costs}
    on_both: _Stages = {**on_all, "describing-others": describing_others}
    on_small: _Stages = {"tune": tune, "test": test, "draws": draws, "plot": plot, **on_both}
    on_small |= {"example-costs": example_costs, "lists": lists}
    on_small |= {"choosing-otherwise": choosing_otherwise}
    on_large: _Stages = {**on_both, "tools-tune": tool_choice.tune}

    def with_tools(model: str, stages: _Stages) -> tuple[str, _Stages]:
        return model, stages | {"tools": partial(tool_choice.test, model=model)}

    return {
        "360M": (MODEL, on_small),
        "1.7B": with_tools(LARGE_MODEL, on_large),
        "Granite": with_tools(GRANITE, on_all),
        "SmolLM3": with_tools(SMOLLM3, on_all | {"sql": sql}),
    }


def main() -> None:
    models = _stages()
    names = list({name: None for _, stages in models.values() for name in stages})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"some of: {', '.join(names)}")
    parser.add_argument("--models", nargs="+", choices=models, default=list(models))
    arguments = parser.parse_args()
    asked = arguments.stages or names
    if unknown := [name for name in asked if name not in names]:
        parser.error(f"there is no stage {unknown[0]}")
    warnings.simplefilter("ignore", CutWarning)
    print_machine()
    for model, stages in map(models.__getitem__, arguments.models):
        if own := [stages[name] for name in asked if name in stages]:
            print(f"\n{model}")
            with Shortlist("--model", model) as server, server.client() as client:
                for stage in own:
                    stage(client)


if __name__ == "__main__":
    main()
