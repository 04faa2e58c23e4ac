import random

import pytest

from shortlist_client import CallError, NoValidCandidate
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.calls import ARCHITECTURES
from tests.support.scripted import END, babbling, logits_for, saying, scripted_server

ORDER = {
    "type": "object",
    "properties": {
        "item": {"type": "string", "x-verbatim": True},
        "count": {"type": "integer"},
        "note": {"type": "string", "maxLength": 12},
    },
    "required": ["item", "count", "note"],
}
FORMATS = [
    {},
    {"stop": "c"},
    {"regex": "[abc]{1,3}-fixed-[abc]+"},
    {"regex": "start:[abc]{1,12}"},
    {"regex": "[abc]{2}:end"},
    {"choices": ["a", "ab", "abcabc", "cab"], "describe": False},
    {"template": "<{x}> <{y}>", "slots": {"x": {"regex": "[ab]{1,4}"}, "y": {"regex": "[bc]+"}}},
    {"kbnf": 'start ::= #"[abc]{1,5}" "!";'},
]


def rank(client, prompt, texts, **options):
    try:
        return client.rank(prompt, texts, **options).response
    except NoValidCandidate as error:
        return error.response


def as_if_supplied(response):
    """A text that the caller supplies has no seed, and nothing on the server has cut it."""
    for candidate in response.candidates:
        candidate.ClearField("seed")
        candidate.ClearField("warnings")
    return list(response.candidates)


@pytest.mark.parametrize("seed", range(3 * len(FORMATS)))
def test_a_pool_that_is_ranked_again_comes_out_the_same(scripted, seed):
    chance, script = random.Random(seed), babbling(ending=0.3)
    options = {"n": 12, "seed": seed, "max_tokens": chance.randint(10, 20), "token_logprobs": True}
    options |= FORMATS[seed % len(FORMATS)] | {"checks": "!text.endsWith('bb')"}
    options["method"] = chance.choice([None, "vote", "consensus", "self_certainty"])
    if "stop" in options:  # Only the likeliest of the endings can be known from a text.
        script = lambda text: logits_for({"a": 0.4, "b": 0.3, "c": 0.3, END: 1e-9})  # noqa: E731
    sampled = scripted.ask(script, **options)
    again = rank(scripted.client, "Go", [c.text for c in sampled.candidates], **options)
    assert list(again.candidates) == as_if_supplied(sampled) and again.ranking == sampled.ranking
    assert not again.HasField("seed") and again.method == sampled.method


@pytest.mark.parametrize(
    "options",
    [{"max_tokens": 12}, {"schema": ORDER}, {"regex": r"[A-Z][a-z ]{5,20}\."}],
    ids=["free", "schema", "regex"],
)
def test_on_a_real_model_the_same_tokens_get_the_same_scores(client, options):
    prompt, options = "Send me 3 blue mugs, please.", {"token_logprobs": True, **options}
    sampled = client.generate(prompt, n=8, seed=1, **options).response
    texts = [candidate.text for candidate in sampled.candidates]
    same = 0
    for own, again in zip(
        sampled.candidates, client.rank(prompt, texts, **options).response.candidates, strict=True
    ):
        is_changed = "the constraint made it" in own.invalid_reason  # No mask wrote a supplied one.
        assert (again.text, again.valid) == (own.text, own.valid or is_changed)
        if [t.id for t in own.tokens if t.piece] == [t.id for t in again.tokens if t.piece]:
            same += 1
            assert again.scores.logprob == own.scores.logprob
            assert again.forced_end == (own.forced_end or is_changed)
            assert again.scores.constraint_logprob == own.scores.constraint_logprob
    assert same >= 5


def test_answers_from_elsewhere_are_checked_and_kept_whole(scripted):
    texts = [
        '{"item": "mugs", "count": 3, "note": ""}',
        '{\n  "note":"é🦉","count":3,"item":"mugs"\n}',
        '{"item": "cups", "count": 3, "note": ""}',
        '{"item": "mugs", "count": 4, "note": ""}',
        '{"item": "mugs", "count": 3, "note": ""} and more',
        '{"item": "mu',
        "",
    ]
    scripted.model.script = saying({texts[0]: 1})
    options = {"schema": ORDER, "checks": "output.count == 3"}
    answer = scripted.client.rank("3 mugs", iter(texts), **options)
    candidates = answer.response.candidates
    assert [c.text for c in candidates] == texts and answer.response.ranking == [0, 1]
    assert answer.value["item"] == "mugs" and answer.seed is None and answer.spans["/item"]
    reasons = ["/item", "checks[0]", "is not JSON", "is not JSON", "is not JSON"]
    assert all(why in c.invalid_reason for why, c in zip(reasons, candidates[2:], strict=True))
    for text, candidate in zip(texts, candidates, strict=True):
        (alone,) = rank(scripted.client, "3 mugs", [text], **options).candidates
        assert alone.scores.logprob == candidate.scores.logprob
        assert alone.scores.constraint_logprob == candidate.scores.constraint_logprob


def test_texts_are_read_in_bulk_and_share_their_rows(scripted):
    texts, steps = ["ab" * 400 + ending for ending in "abc"], scripted.model.steps
    response = scripted.client.rank("Go", texts).response
    assert response.usage.evaluated_tokens == 803 and scripted.model.steps - steps < 40
    assert [c.finish_reason for c in response.candidates] == [pb.FINISH_REASON_STOP] * 3


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_cramped_model_scores_alike(scripted, architecture):
    chance, options = random.Random(0), {"regex": "[ab]{1,20}-c"}
    texts = [f"{''.join(chance.choices('ab', k=chance.randrange(24)))}-c" for _ in range(30)]
    with scripted_server(
        max_running=1, cells=40, sequences=3, **ARCHITECTURES[architecture]
    ) as own:
        own.model.script = scripted.model.script = babbling()
        cramped, roomy = (rank(each.client, "Go", texts, **options) for each in (own, scripted))
    assert cramped.candidates == roomy.candidates


def test_a_text_over_max_tokens_counts_as_cut_off_and_one_over_the_context_is_refused():
    with scripted_server(cells=40) as small:
        response = small.client.rank("Go", ["ababab", "ab"], max_tokens=4).response
        assert response.ranking == [1, 0] and response.candidates[0].text == "ababab"
        assert small.client.rank("Go", ["a" * 37]).text == "a" * 37
        with pytest.raises(CallError, match=r"texts\[1\]: has at least 38 tokens.* room for 37"):
            small.client.rank("Go", ["a", "a" * 38])


@pytest.mark.parametrize(
    ("field", "texts", "options"),
    [
        ("texts", [], {}),
        ("texts", "one string", {}),
        ("texts", ["a", 1], {}),
        ("texts", ["\ud83d"], {}),
        ("texts", ["a"] * 129, {}),
        ("texts[1]", ["a", "a\nb"], {"stop": "\n"}),
        ("top_logprobs", ["a" * 200] * 128, {"token_logprobs": True, "top_logprobs": 20}),
        ("selection.prune", ["a"], {"prune": True}),
        ("selection.fill", ["a"], {"fill": True}),
        ("selection.method", ["a"], {"method": "exhaustive", "choices": ["a"]}),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(scripted, field, texts, options):
    with pytest.raises(CallError) as refusal:
        scripted.client.rank("Go", texts, **options)
    assert refusal.value.field == field
