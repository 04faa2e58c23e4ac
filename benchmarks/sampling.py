"""Does the best of 8 beat greedy decoding, if only the model's own scores choose it?"""

from collections.abc import Sequence

import numpy as np

from benchmarks.lineup import serving
from benchmarks.measures import Responses, Tallies, against, entry_of, f1, ranking_by, served
from benchmarks.pools import Item, intent_items, pools, slot_items, word_problem_items
from benchmarks.report import print_machine, print_table
from shortlist.limits import DEFAULT_TEMPERATURE
from shortlist.request import Selection
from shortlist_client import Client
from shortlist_client.v1 import shortlist_pb2 as pb

_N = 8
_TEST = range(180)
"""The default temperature was chosen on the next 60 items."""
_DRAWS, _PER_DRAW = range(2, 7), range(60)  # Draw 0 is that of the test, and draw 1 has its items.
_METHODS = ("logprob", "perplexity", "vote", "consensus", "self_certainty")


def choose(item: Item, response: pb.GenerateResponse, method: str, n: int) -> str | None:
    """What the service would have returned: the first n of a pool are the pool of that n."""
    is_json = "schema" in item.options
    pool = [entry_of(c, c.text, is_json=is_json) for c in response.candidates[:n] if c.valid]
    ranking = ranking_by(Selection(method), pool)
    return response.candidates[ranking[0]].text if ranking else None


def replayed(items: Sequence[Item], responses: Responses, method: str, n: int = _N) -> Tallies:
    pairs = zip(items, responses, strict=True)
    return np.array([item.tally(choose(item, response, method, n)) for item, response in pairs])


def oracle(items: Sequence[Item], responses: Responses) -> Tallies:
    def best(item: Item, response: pb.GenerateResponse) -> tuple[int, int, int]:
        tallies = [item.tally(c.text if c.valid else None) for c in response.candidates]
        return max(tallies, key=lambda tally: (f1(np.array([tally])), -tally[1]))

    return np.array(list(map(best, items, responses)))


def methods(client: Client) -> None:
    """Each pool is generated once, and every method is replayed over it."""
    tasks = {
        "Slot F1": slot_items(_TEST, verbatim=True),
        "Intent, % right": intent_items(_TEST),
        "SVAMP, % right": word_problem_items(_TEST),
    }

    def column(items: Sequence[Item]) -> dict[str, str]:
        greedy, responses = _greedy(client, items), _sampled(client, items)
        ways = {
            "One sample": replayed(items, responses, "logprob", 1),
            **{method.upper(): replayed(items, responses, method) for method in _METHODS},
            "Oracle": oracle(items, responses),
        }
        assert (served(items, responses) == ways["LOGPROB"]).all()
        return {"Greedy": f"{f1(greedy):.1f}"} | {way: against(ways[way], greedy) for way in ways}

    columns = [*map(column, tasks.values())]
    print_table(("Method", *tasks), ([way, *(each[way] for each in columns)] for way in columns[0]))


def draws(client: Client) -> None:
    """What each part adds to greedy decoding, over other worked examples and other requests."""
    plain, quoted = (
        [slot_items(_PER_DRAW, draw, verbatim=verbatim) for draw in _DRAWS]
        for verbatim in (False, True)
    )
    greedy = [_greedy(client, items) for items in plain]
    added = {
        "Verbatim values": [_greedy(client, items) for items in quoted],
        "The best of 8": [served(items, _sampled(client, items)) for items in plain],
        "Both": [served(items, _sampled(client, items)) for items in quoted],
    }

    def row(name: str, own: list[Tallies]) -> list[str]:
        gains = [f1(ours) - f1(baseline) for ours, baseline in zip(own, greedy, strict=True)]
        overall = against(np.vstack(own), np.vstack(greedy))
        return [name, overall, f"{min(gains):+.1f} to {max(gains):+.1f}"]

    headings = (f"Added to greedy, at {f1(np.vstack(greedy)):.1f}", "Slot F1", "Gain in each draw")
    print_table(headings, map(row, added, added.values()))


def _greedy(client: Client, items: Sequence[Item]) -> Tallies:
    return served(items, pools(client, items, temperature=0))


def _sampled(client: Client, items: Sequence[Item]) -> Responses:
    return pools(client, items, n=_N, temperature=DEFAULT_TEMPERATURE, method="logprob")


def main() -> None:
    print_machine()
    with serving("360M") as (_, client):
        draws(client)
        methods(client)


if __name__ == "__main__":
    main()
