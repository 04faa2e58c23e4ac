"""Whether a model gives the same bits amid random traffic as it does alone."""

import random
from contextlib import closing

from harness.prompts import filler
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.kinds import Regex
from shortlist.engine.sampler import SamplerSettings
from tests.support.traffic import Call, run_alone, run_traffic

CACHE_BYTES = 9 << 20  # Two of the three long prompts.


def random_calls(vocabulary, seed, count):
    chance = random.Random(seed)

    def prompt():
        start = filler(17, chance.randrange(3))
        return vocabulary.tokenize(start)[: chance.choice([10, 60, 170])] + vocabulary.tokenize(
            f" Story {chance.randrange(3)}:"
        )

    libraries = Libraries(vocabulary)
    forcing = Regex("[a-z]{1,4}, or so they always say: [a-z ]+").compile(libraries, "").start
    return [
        Call(
            prompt(),
            max_tokens=chance.randint(4, 14),
            seeds=[chance.getrandbits(32) for _ in range(chance.randint(1, 7))],
            sampling=SamplerSettings(chance.choice([0.4, 1.0])),
            matcher=forcing if place % 2 else None,
        )
        for place in range(count)
    ]


def differences(weights, context_class, seed, count=8):
    return (not is_same for _, is_same in replays(weights, context_class, seed, count))


def replays(weights, context_class, seed, count):
    """Each call's usage amid the traffic, and whether its last seed gives the same alone."""
    vocabulary = weights.vocabulary
    calls = random_calls(vocabulary, seed, count)
    with closing(context_class(weights, cells=700, sequences=14, threads=2)) as busy:
        outcomes = run_traffic(busy, vocabulary, calls, seed, cache_bytes=CACHE_BYTES)
    assert len(outcomes) >= count // 2
    with closing(context_class(weights, cells=700, sequences=8, threads=1)) as idle:
        for place, outcome in outcomes.items():
            seeds = calls[place].task.seeds
            alone = run_alone(idle, vocabulary, calls[place].but(seeds=seeds[-1:]))
            yield outcome.usage, outcome.branches[len(seeds) - 1] == alone[0]
