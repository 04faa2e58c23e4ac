"""`make demo`: an order whose total a small model mostly gets wrong, and a check that can tell.

The seed is new each time. With `--trials`, it counts how often that works.
"""

import argparse
import json
import os
import random
import shlex
import sys
import time
from collections import Counter
from pathlib import Path

import shortlist
from shortlist.cli.terminal import printable, watch
from shortlist_client import Candidate, Client, GenerateResponse, NoValidCandidate

PROMPT = "Please ship 12 mugs at $24 each to Lisbon."
SCHEMA = "examples/order.json"
CHECK = "output.quantity * output.price == output.total"
N = 16
RIGHT = {"city": "Lisbon", "quantity": 12, "price": 24, "total": 288}

_SCHEMA_TEXT = (Path(__file__).parent.parent / SCHEMA).read_text()


def sample(client: Client, seed: int, *, is_watched: bool = False) -> GenerateResponse:
    stream = client.stream(PROMPT, schema=_SCHEMA_TEXT, checks=CHECK, n=N, seed=seed)
    try:
        if is_watched:
            watch(stream, PROMPT)
        return stream.answer().response
    except NoValidCandidate as error:
        return error.response


def show(client: Client, seed: int) -> None:
    print(f"Prompt: {PROMPT}\nCheck:  {CHECK}")
    greedy = client.generate(PROMPT, schema=_SCHEMA_TEXT, temperature=0)
    print(f"Greedy: {printable(greedy.text)}\n", flush=True)
    started = time.perf_counter()
    response = sample(client, seed, is_watched=sys.stdout.isatty())
    seconds = time.perf_counter() - started
    if not sys.stdout.isatty():
        said = Counter((each.valid, each.text) for each in response.candidates)
        for (is_valid, text), times in said.most_common():
            print(f"{times:2} {'pass' if is_valid else 'fail'} {printable(text)}")
        print(f"\nBest:   {printable(response.best.text) or 'none, this time'}")
    passed = sum(each.valid for each in response.candidates)
    print(f"{passed} of {N} candidates passed, in {seconds:.1f} s. To replay them:")
    print(f"  .venv/bin/shortlist generate {shlex.quote(PROMPT)} \\")
    print(f"    -n {N} --seed {response.seed} --schema {SCHEMA} \\")
    print(f"    --check {shlex.quote(CHECK)}")


def count(client: Client, trials: int) -> None:
    responses = [sample(client, seed) for seed in range(1000, 1000 + trials)]
    candidates = [each for response in responses for each in response.candidates]
    print(f"Candidates that are right: {sum(map(is_right, candidates))} of {len(candidates)}")
    print(f"Winners that are right: {sum(is_right(each.best) for each in responses)} of {trials}")
    print(f"Calls with no winner: {sum(not each.ranking for each in responses)}")


def is_right(candidate: Candidate) -> bool:
    return candidate.valid and json.loads(candidate.text) == RIGHT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.getrandbits(32))
    parser.add_argument("--trials", type=int)
    arguments = parser.parse_args()
    with shortlist.local(os.environ.get("SHORTLIST_MODEL")) as client:
        if arguments.trials:
            count(client, arguments.trials)
        else:
            show(client, arguments.seed)


if __name__ == "__main__":
    try:
        main()
    except shortlist.SetupError as error:
        sys.exit(f"error: {printable(str(error))}")
