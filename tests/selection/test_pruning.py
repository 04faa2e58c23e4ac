import random

import pytest

from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.scripted import babbling, saying


def random_options(chance):
    return {
        "seed": chance.getrandbits(32),
        "n": chance.randint(1, 24),
        "max_tokens": chance.randint(2, 9),
        **chance.choice([{}, {"regex": "[abc]{1,2}(--[ab]+)?"}, {"reasoning": 2}]),
        **chance.choice([{}, {"checks": "!text.startsWith('a')"}]),
    }


def ranked(response):
    return [
        (c.text, c.scores.logprob) for c in map(response.candidates.__getitem__, response.ranking)
    ]


@pytest.mark.parametrize("seed", range(60))
def test_pruning_by_logprob_keeps_the_top(scripted, seed):
    chance, script = random.Random(seed), babbling(ending=2)
    options = random_options(chance) | {"top": chance.randint(1, 5), "distinct": seed % 2 == 0}
    pruned = scripted.ask(script, prune=True, **options)
    assert ranked(pruned) == ranked(scripted.ask(script, method="logprob", **options))
    assert pruned.candidates == scripted.ask(script, prune=True, **options).candidates


@pytest.mark.parametrize("seed", range(60))
def test_pruning_a_vote_keeps_the_winner(scripted, seed):
    script = babbling("ab", ending=6)
    options = random_options(random.Random(seed)) | {"method": "vote"}
    pruned = scripted.ask(script, prune=True, **options)
    assert pruned.best.text.strip() == scripted.ask(script, **options).best.text.strip()


def test_pruning_by_logprob_saves_rows_and_reports_no_agreement(scripted):
    script = saying({"a" * 9: 5, **{letter * 20: 1 for letter in "bcdefg"}})
    pruned, whole = (scripted.ask(script, n=20, prune=prune) for prune in (True, False))
    assert pruned.usage.evaluated_tokens < whole.usage.evaluated_tokens / 3
    assert not pruned.best.scores.HasField("agreement")
    losers = [candidate for candidate in pruned.candidates if candidate.text != "a" * 9]
    assert {(c.finish_reason, c.valid) for c in losers} == {(pb.FINISH_REASON_PRUNED, False)}


def test_a_settled_vote_never_starts_its_last_candidates(scripted):
    def script(text):
        return (
            saying({"7": 1})(text.split(b":\n")[1])
            if b":\n" in text
            else babbling(ending=1e-9)(text)
        )

    options = {"n": 21, "reasoning": 30, "regex": "[0-9]", "method": "vote", "temperature": 2}
    pruned, whole = (scripted.ask(script, prune=prune, **options) for prune in (True, False))
    assert pruned.usage.evaluated_tokens < 0.65 * whole.usage.evaluated_tokens


def test_pruning_on_the_real_model(client):
    options = {
        "regex": "[A-Z][a-z]{2,9} [a-z]{2,9}",
        "n": 12,
        "seed": 2,
        "top": 2,
        "distinct": True,
    }
    pruned = client.generate("Name a boat.", prune=True, **options).response
    assert ranked(pruned) == ranked(
        client.generate("Name a boat.", method="logprob", **options).response
    )
