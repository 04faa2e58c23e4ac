import hashlib
import random
import string
import time

import pytest

from shortlist.engine.sampler import SamplerSettings
from shortlist.model.loading import OUTPUT_REVISION
from shortlist.model.protocol import StepCost
from tests.support.calls import (
    ARCHITECTURES,
    cramped_model,
    matcher_for,
    random_call,
    random_pruning,
)
from tests.support.scripted import (
    MARK,
    VOCABULARY,
    ScriptedModel,
    babbling,
    quoting,
    saying,
    scripted_server,
)
from tests.support.traffic import UNPRUNED, Call, run_idle, run_traffic

PASSAGE = "abcaacbb-fixed-ccab"
TEXT = "Pack my box with five dozen liquor jugs, and then jump over the lazy dog."


def prompted(text):
    return VOCABULARY.tokenize(text + MARK)


def quoting_calls(chance):
    for _ in range(6):
        selection = chance.choice([UNPRUNED, random_pruning(chance)])
        call = random_call(chance)
        seeds = range(chance.choice([6, 16] if selection.prune else [1, 3, 12]))
        seeds = [call.task.seeds[0] + place for place in seeds]
        yield call.but(selection, prompt=prompted(PASSAGE), seeds=seeds, literals=[[ord("-")]])


def test_drafting_changes_no_text_score_pruning_or_delta_under_any_load():
    accepted = rejected = pruned = 0
    for seed in range(150):
        chance, script = random.Random(seed), quoting(PASSAGE)
        calls, model = list(quoting_calls(chance)), cramped_model(script, chance)
        model.step_cost = StepCost(chance.choice([4, 16, 500]), 1)
        outcomes = run_traffic(model, VOCABULARY, calls, seed, cache_bytes=chance.choice([0, 400]))
        for place, outcome in outcomes.items():
            assert outcome == run_idle(ScriptedModel(script), VOCABULARY, calls[place]), seed
            usage = outcome.usage
            accepted += usage.accepted_tokens > 0
            rejected += usage.guessed_tokens > usage.accepted_tokens
            pruned += usage.guessed_tokens > 0 and outcome.was_pruned
    assert accepted > 150 and rejected > 150 and pruned > 20


@pytest.mark.parametrize("seed", range(10))
def test_guesses_have_their_own_counts_and_leave_the_rows_needed_as_they_were(seed):
    for call in quoting_calls(random.Random(seed)):
        plain = run_idle(ScriptedModel(quoting(PASSAGE)), VOCABULARY, call).usage
        model = ScriptedModel(quoting(PASSAGE))
        usage = run_idle(model, VOCABULARY, call, draft=True).usage
        assert (plain.guessed_tokens, usage.evaluated_tokens) == (0, plain.evaluated_tokens)
        wasted = usage.guessed_tokens - usage.accepted_tokens
        assert model.rows == usage.prompt_tokens + usage.evaluated_tokens + wasted


def test_what_seeds_give_changes_only_with_the_fingerprint():
    calls = [call for seed in range(10) for call in quoting_calls(random.Random(seed))]
    outcomes = (run_idle(ScriptedModel(quoting(PASSAGE)), VOCABULARY, call) for call in calls)
    said = [
        (b.reasoning, b.text, b.finish.name)
        for o in outcomes
        for _, b in sorted(o.branches.items())
    ]
    digest = hashlib.sha256(repr(said).encode()).hexdigest()[:8]
    assert (OUTPUT_REVISION, digest) == (8, "915794b6")


def steps(script, call, **shape):
    """Without drafting, and with it."""
    models = [ScriptedModel(script, **shape) for _ in range(2)]
    for model, draft in zip(models, (False, True), strict=True):
        model.max_batch_tokens = 256
        run_idle(model, VOCABULARY, call, draft=draft)
    return [model.steps for model in models]


@pytest.mark.parametrize("copy", [TEXT, TEXT.lower()], ids=["exact", "in lower case"])
def test_a_copy_of_the_source_takes_few_steps(copy):
    plain, drafted = steps(
        saying({copy: 1}), Call(prompted(TEXT.title() if copy != TEXT else TEXT), 99, [0])
    )
    assert plain > len(TEXT) and drafted < plain / 3


def test_a_model_that_cannot_roll_back_guesses_no_tokens():
    call = Call(prompted(TEXT), 99, [0])
    plain, drafted = steps(saying({TEXT: 1}), call, **ARCHITECTURES["recurrent"])
    assert drafted == plain
    plain, drafted = steps(saying({TEXT: 1}), call, **ARCHITECTURES["sliding window"])
    assert drafted < plain / 3


def test_the_next_literal_is_guessed_with_all_that_it_forces():
    script, matcher = saying({"q; then w; also z.": 1}), matcher_for(r"\w+; then \w+; also \w+\.")
    call = Call(prompted(""), 99, [0], matcher=matcher)
    literals = [VOCABULARY.spell(text) for text in ("; then ", "; also ")]
    assert steps(script, call)[1] - steps(script, call.but(literals=literals))[1] == 2


def test_a_candidate_is_guessed_from_what_its_sibling_wrote():
    script = saying({TEXT: 1, string.punctuation + string.digits + TEXT: 1})
    model = ScriptedModel(script)
    both = run_idle(model, VOCABULARY, Call(prompted(""), 99, range(8)), draft=True)
    alone = run_idle(
        ScriptedModel(saying({TEXT: 1})), VOCABULARY, Call(prompted(""), 99, [0]), draft=True
    )
    assert len({branch.text for branch in both.branches.values()}) == 2
    assert both.usage.accepted_tokens > 2 * alone.usage.accepted_tokens + 30


def test_it_backs_off_where_guesses_keep_failing():
    letters = "abcdefghijklmnop"
    call = Call(prompted(letters), 600, [0], sampling=SamplerSettings(100.0, top_k=len(letters)))
    model = ScriptedModel(babbling(letters, ending=1e-20))
    model.step_cost = StepCost(8, 1)
    usage = run_idle(model, VOCABULARY, call, draft=True).usage
    assert usage.completion_tokens == 600 and 0 < usage.guessed_tokens < 60


def test_it_backs_off_where_rows_are_dear():
    model = ScriptedModel(saying({TEXT: 1}))
    model.step_cost = StepCost(1, 200)
    assert not run_idle(
        model, VOCABULARY, Call(prompted(TEXT), 99, [0]), draft=True
    ).usage.guessed_tokens


class SlowAfter:
    """A matcher whose masks are slow once it has passed a certain token."""

    def __init__(self, matcher, token, slow_calls, is_slow=False):
        self.matcher, self.token, self.slow_calls, self.is_slow = (
            matcher,
            token,
            slow_calls,
            is_slow,
        )

    def __getattr__(self, name):
        return getattr(self.matcher, name)

    def advance(self, token):
        self.is_slow |= token == self.token
        self.matcher.advance(token)

    def forced(self):
        if self.is_slow:
            self.slow_calls.append(end := time.thread_time() + 0.1)
            while time.thread_time() < end:
                pass
        return self.matcher.forced()

    def copy(self):
        return SlowAfter(self.matcher.copy(), self.token, self.slow_calls, self.is_slow)


def test_a_slow_mask_behind_a_wrong_guess_ends_the_guessing_and_not_the_candidate():
    slow_calls, model = [], ScriptedModel(saying({"abcd-" * 9: 1}))
    model.step_cost = StepCost(0.05, 0.001)
    matcher = SlowAfter(matcher_for(".*"), ord("!"), slow_calls)
    outcome = run_idle(
        model, VOCABULARY, Call(prompted("ab!"), 99, [0], matcher=matcher), draft=True
    )
    assert outcome.branches[0].text == "abcd-" * 9 and len(slow_calls) == 1


def test_through_the_server_the_counts_reach_usage_and_the_metrics():
    responses = []
    for draft in (True, False):
        with scripted_server(draft=draft) as scripted:
            *events, response = scripted.stream(quoting(TEXT, 0.9), TEXT, max_tokens=60)
            usage = response.usage
            assert scripted.metric("guessed_tokens_total") == usage.guessed_tokens
            assert scripted.metric("accepted_tokens_total") == usage.accepted_tokens
            assert (usage.guessed_tokens > usage.accepted_tokens > 0) == draft
            responses.append((events, response.candidates, usage.evaluated_tokens))
    assert responses[0] == responses[1]
