import random

from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.scripted import babbling, saying

SEEDS = range(60)


def random_options(chance):
    return {
        "seed": chance.getrandbits(32),
        "n": chance.randint(12, 24),
        "max_tokens": chance.randint(6, 12),
        **chance.choice([{}, {"regex": "[abc]{1,2}(--[ab]+)?"}, {"reasoning": 2}]),
        **chance.choice([{}, {"checks": "!text.endsWith('ab')"}]),
    }


def never_empty(ending):
    """Whether or not it has reasoned, it writes a letter before it may end."""
    starting, going_on = babbling(ending=1e-9), babbling(ending=ending)
    return lambda text: (going_on if text.rpartition(b":\n")[2] else starting)(text)


def was_pruned(response):
    return any(c.finish_reason == pb.FINISH_REASON_PRUNED for c in response.candidates)


def ranked(response):
    return [
        (c.text, c.scores.logprob) for c in map(response.candidates.__getitem__, response.ranking)
    ]


def test_pruning_by_logprob_keeps_the_top(scripted):
    script, pruning = never_empty(2), 0
    for seed in SEEDS:
        chance = random.Random(seed)
        options = random_options(chance) | {"top": chance.randint(1, 3), "distinct": seed % 2 == 0}
        pruned = scripted.ask(script, prune=True, **options)
        assert pruned.best.text, seed
        assert ranked(pruned) == ranked(scripted.ask(script, method="logprob", **options)), seed
        assert pruned.candidates == scripted.ask(script, prune=True, **options).candidates, seed
        pruning += was_pruned(pruned)
    assert pruning > 0.75 * len(SEEDS)


def test_pruning_a_vote_keeps_the_winner_and_reports_no_agreement(scripted):
    answers, pruning = saying({"a": 10, "b--ab": 3, "c--bba": 2, "ac--a": 1}), 0

    def script(text):
        return answers(text.rpartition(b":\n")[2])

    for seed in SEEDS:
        options = random_options(random.Random(seed)) | {"method": "vote"}
        pruned = scripted.ask(script, prune=True, **options)
        assert pruned.best.text == scripted.ask(script, **options).best.text != "", seed
        assert not any(c.scores.HasField("agreement") for c in pruned.candidates), seed
        pruning += was_pruned(pruned)
    assert pruning > 0.75 * len(SEEDS)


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
