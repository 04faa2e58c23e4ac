import math
import random
from collections import Counter

import numpy as np
import pytest

from shortlist.engine.sampler import Sampler, SamplerSettings
from shortlist.engine.task import candidate_seeds
from shortlist.model.kernels.softmax import Softmax
from shortlist.request import Mirostat

LOGITS = [2.0, 1.5, 1.0, 0.2, -0.5, -1.0, -3.0]
HISTORY = [0, 0, 4]


def softmax_of(logits, allowed=None):
    mask = allowed and sum(1 << token for token in allowed).to_bytes(len(logits), "little")
    return Softmax(np.float32(logits), mask)


def reference(settings, allowed, logits=LOGITS):
    """The definitions, written the slow way."""
    scores = dict(enumerate(logits))
    for token, uses in Counter(HISTORY).items():
        scores[token] *= settings.repeat_penalty ** (-1 if scores[token] > 0 else 1)
        scores[token] -= settings.presence_penalty + settings.frequency_penalty * uses
    weights = {t: math.exp(scores[t] / settings.temperature) for t in allowed or scores}
    kept = sorted(weights, key=weights.get, reverse=True)[: settings.top_k or None]
    total = sum(weights[t] for t in kept)
    kept = [
        t for i, t in enumerate(kept) if sum(map(weights.get, kept[:i])) < settings.top_p * total
    ]
    kept = [t for t in kept if weights[t] >= settings.min_p * weights[kept[0]]]
    if settings.mirostat:
        kept = [t for t in kept if -math.log2(weights[t] / total) <= 2 * settings.mirostat.tau]
    return {t: weights[t] / sum(map(weights.get, kept)) for t in kept}


@pytest.mark.parametrize("allowed", [None, [1, 2, 4, 6]])
@pytest.mark.parametrize(
    "settings",
    [
        SamplerSettings(1.0),
        SamplerSettings(0.4),
        SamplerSettings(2.0, top_k=3),
        SamplerSettings(1.0, top_p=0.8),
        SamplerSettings(1.0, min_p=0.2),
        SamplerSettings(1.3, top_k=5, top_p=0.9, min_p=0.3),
        SamplerSettings(1.0, repeat_penalty=2.0),
        SamplerSettings(1.0, presence_penalty=1.0, frequency_penalty=0.7),
        SamplerSettings(1.0, mirostat=Mirostat(tau=1.5)),
    ],
)
def test_draws_follow_the_reference_distribution(settings, allowed):
    (sampler := Sampler(settings)).count(HISTORY)
    distribution = sampler.distribution(softmax_of(LOGITS, allowed))
    counts = Counter(distribution.draw(step / 5000)[0] for step in range(5000))
    expected = reference(settings, allowed)
    assert counts.keys() <= expected.keys()
    assert {token: counts[token] / 5000 for token in expected} == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("seed", range(30))
def test_so_do_they_over_many_blocks_and_with_ties(seed):
    chance = random.Random(seed)
    logits = [round(chance.gauss(0, 3) * 4) / 4 for _ in range(chance.choice([256, 1500]))]
    allowed = sorted(chance.sample(range(len(logits)), chance.choice([3, 200, len(logits)])))
    settings = SamplerSettings(
        chance.choice([0.5, 2.0]),
        top_k=chance.choice([0, 0, 2, 5, 40]),
        top_p=chance.choice([1, 0.51, 0.951]),
        min_p=chance.choice([0, 0.01]),
    )
    distribution = Sampler(settings).distribution(softmax_of(logits, allowed))
    start = 0.0
    for token, probability in sorted(reference(settings, allowed, logits).items()):
        if probability > 1e-4:
            assert distribution.draw(start + probability / 2) == (
                token,
                pytest.approx(probability, rel=1e-4),
            )
        start += probability


@pytest.mark.parametrize("temperature", [0, 1e-300])
def test_the_lowest_temperatures_are_greedy(temperature):
    sampler = Sampler(SamplerSettings(temperature, top_k=3))
    assert sampler.distribution(softmax_of(LOGITS, [2, 5])).draw(0.999) == (2, 1.0)


def test_mirostat_steers_surprise_to_its_target():
    logits, chance = -1.1 * np.log(np.arange(1, 2000, dtype=np.float32)), random.Random(0)
    sampler, bits = Sampler(SamplerSettings(1.0, mirostat=Mirostat(tau=3))), []
    for _ in range(1000):
        token, probability = sampler.distribution(Softmax(logits)).draw(chance.random())
        sampler.note_draw(token, probability)
        bits.append(-math.log2(probability))
    assert np.mean(bits) == pytest.approx(3, abs=0.1)


def test_neighbouring_seeds_share_no_candidates():
    seeds = [seed for start in (0, 1, 2, 2**32 - 1) for seed in candidate_seeds(start, 64)]
    assert len(set(seeds)) == 256
    assert candidate_seeds(7, 20)[:3] == candidate_seeds(7, 3) and candidate_seeds(7, 1) == (7,)


def test_a_large_vocabulary_is_drawn_in_proportion_and_never_at_a_zero():
    logits = np.full(1000, -1e4, np.float32)
    logits[[3, 255, 256, 700]] = np.log([0.1, 0.2, 0.3, 0.4])
    distribution = Sampler(SamplerSettings(1.0)).distribution(Softmax(logits))
    points = [0.0, 0.09, 0.11, 0.29, 0.31, 0.59, 0.61, math.nextafter(1, 0)]
    assert [distribution.draw(point)[0] for point in points] == [3, 3, 255, 255, 256, 256, 700, 700]
