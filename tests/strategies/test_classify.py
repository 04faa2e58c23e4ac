"""`choices` alone: the options are scored in several wordings, less the model's leaning."""

import asyncio
import math
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.servers import eventually
from shortlist.prompt.choosing import plain_names
from shortlist.runtime.caches import Measurements
from shortlist_client import CallError, Candidate, Client, Delta
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.scripted import MARK, respond, saying, scripted_server
from tests.support.strict import strictly

WHOLE_PROMPT = MARK + "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<reply>"
LEAD = b'is "'
CLASSES = ["lost_mail", "exchange_rate"]


@pytest.fixture(scope="module")
def server_that_reads():
    with scripted_server(template=WHOLE_PROMPT, tokens=["ann", "bob"]) as scripted:
        yield scripted


class Model:
    """Replies as `odds` says for each prompt, and counts the prompts that it reads."""

    def __init__(self, scripted, tenant):
        self.scripted, self.read = scripted, Counter()
        self.client = Client(scripted.addresses["grpc"], token=tenant)
        self.system = f"Task {random.random()}."  # So that no test finds another's leaning.

    def replying(self, odds):
        def script(text):
            prompt, lead, so_far = text.rpartition(LEAD)
            if not lead:
                prompt, _, so_far = text.rpartition(b"<reply>")
            self.read[prompt.decode()] += not so_far
            return saying(odds(prompt.decode()))(so_far)

        self.scripted.model.script = script

    def classifying(self, odds, leaning=None):
        """It would answer with no option. With nothing to classify, it has the `leaning`."""

        def reply(prompt):
            if prompt.endswith("The answer "):
                return {"?": 1}
            return (leaning or dict.fromkeys(odds, 1)) if "N/A" in prompt else odds

        self.replying(lambda prompt: {f'{name}"': p for name, p in reply(prompt).items()})

    def ask(self, prompt="Go", **options):
        return respond(self.client, prompt, **{"system": self.system} | options)

    @property
    def blanks(self):
        return sum(count for prompt, count in self.read.items() if "N/A" in prompt)


@pytest.fixture
def model(server_that_reads):
    with (model := Model(server_that_reads, "ann")).client:
        yield model


def test_the_model_reads_plain_words_and_the_caller_gets_its_own_spelling(model):
    model.classifying({"lost mail": 0.2, "exchange rate": 0.8})
    response = model.ask(choices=CLASSES)
    assert response.best.text == "exchange_rate"
    assert [each.text for each in response.candidates] == CLASSES
    assert dict(response.probabilities) == pytest.approx({"lost_mail": 0.2, "exchange_rate": 0.8})
    assert response.best.scores.confidence == pytest.approx(0.8)
    assert response.best.scores.logprob == pytest.approx(math.log(0.8))
    assert response.method == pb.SELECTION_METHOD_EXHAUSTIVE and not response.HasField("seed")
    assert any("- lost mail\n- exchange rate\n\nText: Go" in prompt for prompt in model.read)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("PlayMusic RateBook getHTTPStatus", "play music,rate book,get http status"),
        ("card_arrival Other reverted_payment?", "card arrival,other,reverted payment?"),
        ("top-up pin-change fees", "top up,pin change,fees"),
        ("POSITIVE BAD", "positive,bad"),
        ("YES NO", "yes,no"),
        ("ÉtéChaud ÜberAlles", "été chaud,über alles"),
        ("_ a_b", "_,a b"),
        *((same, None) for same in ("USD EUR", "A B", "YouTube Netflix", "e-mail post", "-1 1")),
        *((same, None) for same in ("C++ C#", "a_b aB A_B", "猫 犬", "a.b_c x")),
    ],
)
def test_only_names_from_code_become_words(options, names):
    assert [*plain_names(options.split(), "Go")] == (names.split(",") if names else options.split())


def test_names_that_the_message_lists_keep_their_spelling():
    assert plain_names(CLASSES, "Is this lost_mail or exchange_rate?") == CLASSES


def test_the_leaning_is_taken_out_and_measured_once_for_a_tenant(model, server_that_reads):
    odds, leaning = {"a": 0.7, "b": 0.3}, {"a": 0.99, "b": 0.01}
    model.classifying(odds, leaning)
    with ThreadPoolExecutor(4) as callers:
        first, *others = callers.map(lambda _: model.ask(choices=["a", "b"]), range(4))
    a, b = (odds[name] / leaning[name] ** 0.8 for name in "ab")
    assert first.best.text == "b" and first.probabilities["b"] == pytest.approx(b / (a + b))
    assert all(each.candidates == first.candidates for each in others)
    model.ask("Another text", choices=["a", "b"])
    assert model.blanks == 2
    model.ask(choices=["b", "a"])
    assert model.blanks == 4
    with Client(server_that_reads.addresses["grpc"], token="bob") as bob:
        theirs = respond(bob, "Go", system=model.system, choices=["a", "b"])
    assert model.blanks == 6 and theirs.candidates == first.candidates


def test_the_wordings_count_equally(model):
    def reply(prompt):
        if "N/A" in prompt or prompt.endswith("The answer "):
            return {"a": 1e-3, "b": 1e-3, "?": 1}
        return {"a": 0.1, "b": 0.9} if "Categories:" in prompt else {"a": 0.8, "b": 0.2}

    model.replying(reply)
    assert model.ask(choices=["a", "b"]).probabilities["b"] == pytest.approx(0.6, abs=1e-4)


def test_a_question_is_answered_and_not_given_a_category(model):
    def reply(prompt):
        is_answer = prompt.endswith("The answer ")
        return {"y": 1, "n": 1} if "N/A" in prompt else {"y" if is_answer else "n": 1}

    model.replying(reply)
    assert model.ask("Is ice cold?", choices=["n", "y"]).best.text == "y"
    assert not any("categor" in prompt for prompt in model.read)


def test_an_option_that_starts_another_must_end_there(model):
    model.classifying(odds := {"a": 0.1, "ab": 0.85, "b": 0.05})
    assert dict(model.ask(choices=[*odds]).probabilities) == pytest.approx(odds, abs=1e-4)


def test_a_number_gets_no_credit_for_the_longer_ones_that_start_with_it(model):
    model.classifying({"1": 0.001, "120": 0.99, "many": 0.009}, {"1": 1, "many": 1})
    assert model.ask(choices=["1", "many"]).probabilities["many"] == pytest.approx(0.9, abs=1e-4)


def test_a_stop_that_no_option_contains_changes_nothing(model):
    model.classifying({"lost mail": 0.2, "exchange rate": 0.8})
    assert model.ask(choices=CLASSES, stop="\n").candidates == model.ask(choices=CLASSES).candidates
    assert model.ask(choices=CLASSES, stop="_").method == pb.SELECTION_METHOD_VOTE


def test_meanings_stand_in_for_names_where_no_list_explains_them(model):
    def reply(prompt):
        even = {"P1": 1, "P2": 1, "an outage": 1, "a wish": 1, "?": 1000}
        has_no_list = "Go<reply>The category" in prompt
        return {"a wish": 9, "an outage": 1} if has_no_list else even

    model.replying(reply)
    response = model.ask(choices={"P1": "An outage.", "P2": "A wish"})
    assert response.probabilities["P2"] == pytest.approx(0.75, abs=1e-4)
    assert any("- P1: An outage.\n- P2: A wish" in prompt for prompt in model.read)


@pytest.mark.parametrize("describe", [None, False], ids=["reworded", "as written"])
@pytest.mark.parametrize("seed", range(4))
def test_stopping_early_saves_tokens_and_changes_no_likely_option(model, seed, describe):
    chance = random.Random(seed)
    names = sorted({"".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=9)) for _ in range(60)})
    odds = {name: math.exp(-40 * chance.random()) for name in names}
    if describe is None:
        model.classifying(odds, dict.fromkeys(names, 1 / len(names)))
    else:
        model.replying(lambda prompt: odds)
    early, three, whole = (
        model.ask(choices=names, describe=describe, top=k) for k in (None, 3, 60)
    )
    assert all(each.valid for each in whole.candidates)
    assert early.best.text == whole.best.text and three.ranking == whole.ranking[:3]
    assert early.usage.evaluated_tokens < 0.8 * whole.usage.evaluated_tokens
    for each in (each for each in early.candidates if not each.valid):
        assert each.invalid_reason == "pruned: its probability is negligible"
        assert whole.probabilities[names[each.index]] < 1e-3
    assert dict(early.probabilities) == pytest.approx(dict(whole.probabilities), abs=5e-3)


def test_a_check_or_a_scorer_may_choose_a_negligible_option(model):
    names = [letter * 5 for letter in "abcdefghijklmnopqrstuvwxyz"]
    model.classifying({name: math.exp(-place) for place, name in enumerate(names)})
    assert not model.ask(choices=names).candidates[-1].valid
    assert model.ask(choices=names, checks="text == 'zzzzz'").probabilities["zzzzz"] == 1
    assert model.ask(choices=names, scorer=names.index).best.text == "zzzzz"


@pytest.mark.parametrize(
    "options",
    [
        {"describe": False},
        {"method": "exhaustive"},
        {"examples": [("Hi", "lost_mail")]},
        {"prompt": [("user", "Hi"), ("assistant", "lost_mail"), ("user", "Go")]},
        {"prompt": [("user", "Hi"), ("assistant", "")], "continue_final_message": True},
        {"prompt": f"{MARK}Go<reply>", "raw": True, "system": None},
    ],
    ids=["not described", "named", "examples", "examples as turns", "continued", "raw"],
)
def test_a_caller_who_decides_how_to_ask_gets_its_options_scored_as_written(model, options):
    if isinstance(turns := options.get("prompt"), list):
        options = options | {"prompt": [{"role": r, "content": said} for r, said in turns]}
    model.replying(lambda prompt: {"lost_mail": 0.25, "exchange_rate": 0.75})
    response = model.ask(choices=CLASSES, **options)
    assert response.probabilities["exchange_rate"] == pytest.approx(0.75)
    assert len(model.read) == 1


@pytest.mark.parametrize("describe", [None, False])
def test_a_cap_that_was_meant_for_a_sample_cuts_no_option(model, describe):
    model.replying(lambda prompt: {"true": 1})
    assert model.ask(choices=["a", "true"], max_tokens=1, describe=describe).best.text == "true"


@pytest.mark.parametrize("room", [5, 70])
def test_a_prompt_with_no_room_for_the_list_or_the_lead_is_answered(model, room):
    model.replying(lambda prompt: {"a": 1})
    text = "x" * (model.scripted.model.cells - len(f"{MARK}<user><reply>") - room)
    assert model.ask(text, choices={"b": "y" * 99, "a": None}, system=None).best.text == "a"
    assert not any("y" * 99 in prompt and text in prompt for prompt in model.read)


def test_near_the_end_of_the_context_no_option_wins_by_being_cut_and_no_call_is_refused(model):
    model.replying(lambda prompt: {"a": 0.4, "b" * 30 + "?": 0.6})
    for room in range(4, 100, 4):
        system = "x" * (model.scripted.model.cells - len(f"{MARK}<system><user>Go<reply>") - room)
        assert model.ask(choices=["a", "b" * 31], system=system).best.text == "a"
    lead = len('The category of this message is "')
    for room in range(lead, lead + 6):  # "N/A" is longer than the message.
        system = "x" * (model.scripted.model.cells - len(f"{MARK}<system><user>Go<reply>") - room)
        assert model.ask(choices=["a", "c"], system=system).best.text == "a"


def test_a_leaning_is_measured_even_if_every_caller_leaves_before_that(model):
    model.classifying({"a": 0.7, "b": 0.3}, {"a": 0.99, "b": 0.01})
    script, may_go_on = model.scripted.model.script, threading.Event()

    def slow_on_blanks(text):
        assert b"N/A" not in text or may_go_on.wait(30)
        return script(text)

    model.scripted.model.script = slow_on_blanks
    with pytest.raises(CallError, match="DEADLINE"):
        model.ask(choices=["a", "b"], timeout=1)
    eventually(lambda: not model.scripted.metric("admitted"))
    may_go_on.set()
    eventually(lambda: model.blanks == 2, 10)
    assert model.ask(choices=["a", "b"]).best.text == "b" and model.blanks == 2


def test_under_a_short_budget_it_answers_without_the_leaning(model, monkeypatch):
    async def never(*_):
        await asyncio.Event().wait()

    monkeypatch.setattr(Measurements, "get", never)
    model.classifying({"a": 0.7, "b": 0.3})
    response = model.ask(choices=["a", "b"], time_budget=2)
    assert response.best.text == "a" and response.partial
    assert response.replay == pb.REPLAY_BEST_EFFORT


def test_a_time_budget_that_has_run_out_gives_reasons_and_spoils_no_later_call(model):
    model.classifying({"a": 0.2, "b": 0.8})
    late = model.ask(choices=["a", "b"], time_budget=1e-9)
    assert late.partial and all("time_budget" in each.invalid_reason for each in late.candidates)
    assert model.ask(choices=["a", "b"]).probabilities["b"] == pytest.approx(0.8)


def test_a_stream_spells_each_option_as_the_caller_does(model):
    model.classifying({"lost mail": 0.2, "exchange rate": 0.8})
    started, *events, result = model.client.stream("Go", choices=CLASSES)
    assert (started.n, started.seeds, result.best.text) == (2, [], "exchange_rate")
    for kind in (Delta, Candidate):
        assert [each.text for each in events if isinstance(each, kind)] == CLASSES


@pytest.mark.parametrize("stream", [False, True])
def test_http_returns_only_the_best_option(scripted, stream):
    scripted.model.script = lambda text: saying({"a": 1, "b": 9})(text.rpartition(LEAD)[2])
    body = {"messages": [{"role": "user", "content": "Go"}], "guided_choice": ["a", "b"]}
    body |= {"seed": None, "temperature": None}
    reply = strictly(scripted.addresses["http"], "chat/completions", stream=stream, **body)
    said = [c.delta for each in reply for c in each.choices] if stream else []
    said = said or [choice.message for choice in reply.choices]
    assert "".join(each.content or "" for each in said) == "b"


def test_on_a_real_model_it_classifies_and_replays_under_load(client):
    options = ["weather_forecast", "play_music", "book_restaurant"]
    texts = ["Will it rain tomorrow?", "Put on some jazz songs", "A table for two at a bistro"]

    def classified(text):
        return client.generate(text, choices=options).response

    with ThreadPoolExecutor(3) as callers:
        together = list(callers.map(classified, texts))
    assert [each.best.text for each in together] == options
    assert [each.candidates for each in together] == [classified(t).candidates for t in texts]
