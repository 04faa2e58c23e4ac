"""`escalate`: when the second model is asked, whose answer counts, and what the caller sees."""

import asyncio
from collections import defaultdict

import pytest

from harness.servers import eventually
from shortlist.runtime.caches import KnownEmbeddings
from shortlist_client import Candidate, Delta, Started
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.calling import written
from tests.support.reading import QUOTE, choosing, listing, names_in, reading
from tests.support.scripted import babbling, respond, saying
from tests.support.several import refusal, several_models
from tests.support.strict import connect
from tests.support.trips import ASKING

SURE, UNSURE, WRONG = saying({"1": 0.9, "2": 0.1}), saying({"1": 0.6, "2": 0.4}), saying({"0": 1})
PLAIN = {"schema": {"type": "integer"}, "checks": "output > 0", "describe": False}
LONG = "3" * 600
BELOW = {"model": "large", "below": 0.8}


@pytest.fixture(scope="module")
def several():
    with several_models() as several:
        yield several


@pytest.fixture
def ask(several):
    def ask(first, second, prompt="Go", **options):
        several.model.script, several.large.script = first, second
        return respond(several.client, prompt, **options)

    return ask


@pytest.mark.parametrize(
    ("first", "escalate", "answered"),
    [
        (SURE, BELOW, "scripted"),
        (UNSURE, BELOW, "large"),
        (UNSURE, "large", "scripted"),
        (WRONG, "large", "large"),
    ],
)
def test_the_second_model_is_asked_only_when_needed(several, ask, first, escalate, answered):
    steps = several.large.steps
    response = ask(first, saying({"7": 1}), **PLAIN, escalate=escalate)
    assert (response.model, response.best.text) == (answered, "7" if answered == "large" else "1")
    assert (several.large.steps > steps) == (answered == "large")
    alone = ask(first, saying({"7": 1}), **PLAIN, model=answered)
    assert response.candidates == alone.candidates and response.fingerprint != alone.fingerprint


def test_usage_counts_both_models(ask):
    scripts, options = (UNSURE, saying({"777": 1})), {**PLAIN, "n": 3, "seed": 1}
    both = ask(*scripts, **options, escalate=BELOW).usage
    apart = [ask(*scripts, **options, model=name).usage for name in ("scripted", "large")]
    for name in ("prompt_tokens", "completion_tokens"):
        assert getattr(both, name) == sum(getattr(each, name) for each in apart)


def test_the_seed_of_an_unseeded_call_replays_it_whichever_model_answered(ask):
    scripts, answered = (babbling("ab", 2), babbling("bc")), set()
    options = {"n": 2, "max_tokens": 9, "checks": "text.startsWith('b')", "escalate": "large"}
    for _ in range(200):
        first = ask(*scripts, **options)
        again = ask(*scripts, **options, seed=first.seed)
        assert (again.model, again.candidates) == (first.model, first.candidates)
        if len(answered := answered | {first.model}) == 2:
            return
    pytest.fail(f"only {answered} ever answered")


def test_an_unsure_answer_is_kept_if_the_second_model_has_none(ask):
    response = ask(UNSURE, WRONG, **PLAIN, escalate=BELOW)
    assert (response.model, response.best.text) == ("scripted", "1")
    assert "could not escalate to large: it had no valid answer" in response.warnings[0]
    assert "output > 0" in response.warnings[0] and response.usage.completion_tokens > 2
    neither = ask(WRONG, WRONG, **PLAIN, escalate=BELOW)
    assert neither.model == "large" and not neither.HasField("best")


@pytest.mark.parametrize("first", [UNSURE, WRONG])
def test_a_prompt_that_fits_only_the_first_model_keeps_its_result(ask, first):
    response = ask(first, SURE, "x" * 3000, **PLAIN, escalate=BELOW)
    assert response.model == "scripted" and response.HasField("best") == (first is UNSURE)
    assert "could not escalate to large: " in response.warnings[-1]


def test_a_text_that_only_the_second_model_refuses_keeps_the_first_ranking(several):
    several.model.script = UNSURE
    response = several.client.rank("Go", ["1", "2", "x" * 2500], escalate=BELOW).response
    assert (response.model, response.best.text) == ("scripted", "1")
    assert "could not escalate to large: texts[2]" in response.warnings[-1]


@pytest.mark.parametrize(
    ("first", "second"), [(SURE, SURE), (UNSURE, SURE), (UNSURE, WRONG), (WRONG, SURE)]
)
def test_a_stream_is_that_of_the_model_that_answered(several, ask, first, second):
    options = {**PLAIN, "n": 4, "seed": 3, "escalate": BELOW, "reasoning": 2}
    whole = ask(first, second, **options)
    started, *middle, result = several.client.stream("Go", **options)
    assert isinstance(started, Started) and (started.model, started.n) == (whole.model, 4)
    assert result.candidates == whole.candidates
    joined = defaultdict(str)
    for delta in (each for each in middle if isinstance(each, Delta)):
        joined[delta.index] += delta.reasoning + delta.text
    assert joined == {each.index: each.reasoning + each.text for each in whole.candidates}
    assert sorted(each.index for each in middle if isinstance(each, Candidate)) == [0, 1, 2, 3]
    *partials, final = several.client.stream("Go", **options).partials()
    assert partials and final.text == whole.best.text


def test_openais_stream_names_the_model_that_answered_and_has_its_tool_call(several):
    several.model.script = saying({written(("f", {"a": 1})): 1})
    several.large.script = saying({written(("f", {"a": 2})): 1})
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    for wanted, model in ((1, "scripted"), (2, "large")):
        more = {"escalate": "large", "checks": f"output[0].arguments.a == {wanted}"}
        with (
            connect(several.addresses["http"]) as api,
            api.chat.completions.stream(
                model="scripted",
                messages=[{"role": "user", "content": "Go"}],
                tools=tools,
                tool_choice="required",
                extra_body=more,
            ) as stream,
        ):
            reply = stream.get_final_completion()
        (call,) = reply.choices[0].message.tool_calls
        assert (reply.model, call.function.arguments) == (model, f'{{"a": {wanted}}}')


def test_choices_and_given_texts_escalate_too(several, ask):
    options = {"choices": ["1", "2"], "describe": False, "escalate": BELOW}
    response = ask(UNSURE, saying({"2": 0.95, "1": 0.05}), **options)
    assert response.model == "large" and response.probabilities["2"] == pytest.approx(0.95)
    assert several.client.rank("Go", ["1", "2"], escalate=BELOW).text == "2"


def test_a_call_that_has_run_out_of_time_does_not_escalate(several, ask):
    steps = several.large.steps
    response = ask(UNSURE, SURE, **PLAIN, escalate=BELOW, time_budget=1e-9)
    assert response.partial and response.model == "scripted" and several.large.steps == steps


def test_a_call_that_went_without_its_slow_encoder_still_escalates(ask, monkeypatch):
    async def never(*_):
        await asyncio.Event().wait()

    monkeypatch.setattr(KnownEmbeddings, "get", never)
    options = {"choices": ["1", "2"], "examples": [("a", "1")], "time_budget": 6}
    response = ask(UNSURE, SURE, **options, describe=False, escalate=BELOW)
    assert (response.model, response.replay) == ("large", pb.REPLAY_BEST_EFFORT)


@pytest.mark.parametrize("options", [PLAIN, {"choices": ["1", "2", LONG], "describe": False}])
def test_the_first_answer_stands_if_time_runs_out_for_the_second(
    several, ask, monkeypatch, options
):
    """Of the choices, the second model has scored only the short ones by then."""
    engine, expired = several.server.loaded.result().generator("large").engine, []
    send = engine.send
    monkeypatch.setattr(engine, "send", lambda m: (send(m), expired.append(type(m).__name__)))

    def stalling(text):
        if b"333" in text:
            eventually(lambda: "Expire" in expired)
        return saying({LONG: 0.9, "2": 0.09, "1": 0.01})(text)

    ask(UNSURE, SURE, **options, escalate=BELOW)  # Compiles the schema for both.
    response = ask(UNSURE, stalling, **options, escalate=BELOW, time_budget=2)
    assert (response.model, response.best.text, response.partial) == ("scripted", "1", True)
    assert response.replay == pb.REPLAY_BEST_EFFORT
    assert "could not escalate to large: the time_budget ran out" in response.warnings[-1]


def test_what_cannot_escalate_is_refused(several):
    def refused(**options):
        return refusal(several.client.generate, "Go", **options)

    assert refused(escalate="scripted").startswith("escalate.model: is the model that answers")
    assert refused(escalate="embedder").startswith("escalate.model: is 'embedder', but no")
    assert refused(escalate=True).startswith("escalate: must be a model's name, or")
    assert refused(escalate={"below": 0.5}).startswith("escalate.model: is missing")
    assert refused(escalate={"model": "large", "below": 80}).startswith("escalate.below: is 80")


def test_a_document_escalates_only_its_doubtful_pieces():
    def unsure_of_bob(piece):
        return (
            [([], 0.3), (["Ann"], 0.3), (names_in(piece)[1:], 0.4)]
            if "Bob" in piece
            else [(names_in(piece), 1)]
        )

    document = "\n\n".join(text.ljust(30, ".") for text in ("Cy came", "Ann met Bob", "Di left"))
    options = {"schema": listing(QUOTE), "n": 1, "temperature": 0, "piece_tokens": 40}
    with several_models(template=ASKING) as several:
        several.model.script, several.large.script = choosing(unsure_of_bob), reading(names_in)
        alone = several.client.extract(document, **options, describe=False)
        answer = several.client.extract(document, **options, describe=False, escalate=BELOW)
        too_long = {"prompt": "x" * 2100, "describe": False, "escalate": BELOW}
        kept = several.client.extract(document, **options, **too_long)
    assert kept.value == alone.value and len(kept.response.warnings) == 1
    assert "could not escalate some pieces to large: " in kept.response.warnings[0]
    assert (alone.value, answer.value) == (["Cy", "Bob", "Di"], ["Cy", "Ann", "Bob", "Di"])
    assert [piece.model for piece in answer.response.pieces] == ["", "large", ""]
    assert answer.response.usage.prompt_tokens > alone.response.usage.prompt_tokens
