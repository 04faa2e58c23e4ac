"""Seeds, through the real server and model."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.prompts import filler
from harness.servers import Shortlist
from shortlist.model.kernels.library import variants
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.scripted import respond

BOAT = "Invent a boat name"
JUDGED = "scores.judges.a > 0.1"


def own(candidate):
    """All that does not depend on the other candidates."""
    candidate = pb.Candidate.FromString(candidate.SerializeToString())
    candidate.index = 0
    for name in ("score", "agreement"):
        candidate.scores.ClearField(name)
    candidate.ClearField("fields")
    return candidate


@pytest.mark.parametrize(
    "options",
    [
        {"n": 8},
        {"n": 4, "mirostat": {"tau": 4}, "repeat_penalty": 1.3},
        {"n": 4, "regex": "(cat|dog)-[0-9]{3}", "reasoning": 3},
        {"n": 3, "template": "SS {a} {b}", "slots": {"a": "verbatim", "b": "integer"}},
        {"n": 4, "top": 3, "fill": True, "max_similarity": 0.9, "checks": "size(text) > 3"},
        {"n": 3, "top": 2, "fill": True, "judges": {"a": "Is it a name?"}, "checks": JUDGED},
    ],
    ids=["free", "mirostat", "regex", "template", "fill", "judged"],
)
def test_each_seed_gives_its_candidate_again(client, options):
    options |= {"max_tokens": 10, "token_logprobs": True}
    response = respond(client, BOAT, seed=7, **options)
    assert response.replay == pb.REPLAY_EXACT and response.seed == response.candidates[0].seed == 7
    assert len({candidate.seed for candidate in response.candidates}) == options["n"]
    for candidate in (c for c in response.candidates if c.finish_reason != pb.FINISH_REASON_PRUNED):
        alone = respond(client, BOAT, **options | {"n": 1, "seed": candidate.seed})
        if candidate.reasoning and candidate.valid:  # A pool discounts its confidence.
            alone.candidates[0].scores.confidence *= candidate.scores.agreement
        assert own(alone.candidates[0]) == own(candidate)


@pytest.mark.parametrize("n", [20, 128])
def test_any_n_works_in_one_wave_or_several(client, n):
    options = {"max_tokens": 3, "seed": 0, "temperature": 3}
    candidates = respond(client, BOAT, n=n, **options).candidates
    assert [candidate.index for candidate in candidates] == list(range(n))
    alone = respond(client, BOAT, **options | {"seed": candidates[-1].seed})
    assert own(alone.best) == own(candidates[-1])


def test_eight_greedy_candidates_cost_one(client):
    one, eight = (respond(client, BOAT, n=n, temperature=0, top_k=5, max_tokens=6) for n in (1, 8))
    assert {candidate.text for candidate in eight.candidates} == {one.best.text}
    assert eight.usage.evaluated_tokens == one.usage.evaluated_tokens


def test_cold_warm_half_shared_in_a_crowd_and_after_a_restart(client, model_path):
    prompt, options = filler(30, 77), {"n": 3, "max_tokens": 8}
    cold = respond(client, prompt, **options)
    options["seed"] = cold.seed
    warm = respond(client, prompt, **options)
    assert cold.usage.cached_prompt_tokens < 30 < warm.usage.cached_prompt_tokens
    assert warm.usage.cached_prompt_tokens == warm.usage.prompt_tokens - 1
    with ThreadPoolExecutor(4) as pool:
        prompts = (filler(2, 1), filler(20, 2), prompt, BOAT)
        crowded = list(pool.map(lambda text: respond(client, text, **options), prompts))[2]
    with Shortlist("--model", model_path, "--threads", 2) as fresh, fresh.client() as other:
        first = respond(other, prompt[: len(prompt) // 2] + filler(15, 78), max_tokens=1)
        half = respond(other, prompt, **options)
    assert first.seed != cold.seed and 100 < half.usage.cached_prompt_tokens < 250
    assert cold.candidates == warm.candidates == crowded.candidates == half.candidates
    assert cold.fingerprint == half.fingerprint


@pytest.mark.slow
def test_fast_replay_says_so_and_changes_the_fingerprint(client, model_path):
    options = ("--model", model_path, "--threads", 1, "--replay", "fast")
    with Shortlist(*options) as fast, fast.client() as other:
        response, kernels = respond(other, BOAT, n=4, max_tokens=4), other.server_info().kernels
    assert response.replay == pb.REPLAY_BEST_EFFORT and len(response.ranking) == 4
    assert response.fingerprint != client.server_info().fingerprint
    assert kernels == pb.Kernels()


def test_the_log_and_the_server_info_say_which_kernels_serve(server, client):
    fastest, *others = (variant.name for variant in variants())
    own, stock = (["attention", "Q8_0"], []) if others else (["attention"], ["Q8_0"])
    expected = {"instruction_set": fastest, "own": own, "stock": stock}
    assert client.server_info().kernels == pb.Kernels(**expected)
    assert server.events("ready")[0]["kernels"] == expected


@pytest.mark.slow
def test_drafting_is_on_by_default_and_turning_it_off_changes_no_bit(client, model_path):
    text = "Maria Lopez of Harbour Lane booked a table for six."
    value = {"type": ["string", "null"]}
    schema = {"properties": dict.fromkeys(("name", "street"), value), "type": "object"}
    schema |= {"required": ["name", "street"], "additionalProperties": False}
    calls = [
        {"raw": True, "temperature": 0.3},
        {"schema": schema, "n": 12, "prune": True},
        {"template": "{who} of {where}.", "slots": {"who": "verbatim", "where": "verbatim"}},
    ]

    def responses(client):
        common = {"seed": 1, "max_tokens": 24, "token_logprobs": True}
        return [respond(client, f"{text}\n{text}\n", **common, **call) for call in calls]

    options = ("--model", model_path, "--threads", 1, "--no-draft")
    with Shortlist(*options) as server, server.client() as other:
        pairs = list(zip(responses(client), responses(other), strict=True))
    for drafted, plain in pairs:
        assert (drafted.candidates, drafted.fingerprint) == (plain.candidates, plain.fingerprint)
        assert not plain.usage.guessed_tokens
    assert sum(drafted.usage.accepted_tokens for drafted, _ in pairs) > 0
