import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from shortlist.prompt.judging import JudgePrompts, wording
from shortlist.prompt.renderer import ChatRenderer
from shortlist_client import CallError, Candidate
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.judging import CHANCES, JUDGES, TEMPLATE, judged
from tests.support.scripted import VOCABULARY, scripted_server


@pytest.fixture(scope="module")
def court():
    with scripted_server(template=TEMPLATE, cells=1024) as scripted:
        yield scripted


def ask(court, **options):
    return court.ask(judged(), **{"n": 20, "judges": JUDGES, "distinct": True} | options)


def ranked(response):
    return [response.candidates[index].text for index in response.ranking]


def test_each_valid_candidate_gets_each_probability_and_their_product_ranks(court):
    response = ask(court, checks="text != 'Tea'")
    assert response.method == pb.SELECTION_METHOD_JUDGES
    assert ranked(response) == ["Warm sun", "Warm socks", "Cold"]
    for candidate in response.candidates:
        chances = CHANCES[candidate.text] if candidate.valid else {}
        assert dict(candidate.scores.judges) == pytest.approx(chances)
        assert candidate.scores.score == pytest.approx(
            candidate.valid * math.prod(chances.values())
        )


def test_an_expression_weighs_them_and_a_named_method_only_reports_them(court):
    weighed = ask(court, expression="scores.judges.short * 2 - scores.judges['upbeat']")
    assert weighed.best.text == "Cold" and weighed.best.scores.score == pytest.approx(1.7)
    plain = ask(court, method="logprob")
    assert ranked(plain) == ranked(ask(court, method="logprob", judges=None))
    assert plain.best.scores.judges.keys() == JUDGES.keys()


def test_they_share_rows_and_count_in_usage(court):
    ask(court)  # Now both prompts are in the cache.
    before, plain = court.model.rows, ask(court, judges=None).usage
    between, usage = court.model.rows, ask(court).usage
    judging = court.model.rows - between - (usage.guessed_tokens - usage.accepted_tokens)
    judging -= between - before - (plain.guessed_tokens - plain.accepted_tokens)
    assert usage.judge_tokens == usage.evaluated_tokens - plain.evaluated_tokens == judging
    prompts = JudgePrompts(ChatRenderer(VOCABULARY, TEMPLATE, {}))
    each = [tuple(prompts.tokens(q, text)) for q in JUDGES.values() for text in CHANCES]
    assert judging <= len({tokens[:end] for tokens in each for end in range(1, len(tokens) + 1)})


def test_a_long_question_is_read_once_and_only_its_point_follows_each_text(court):
    rubric = f"{'Our brand is sunny. ' * 20}\n{JUDGES['upbeat']} Sarcasm does not count."
    response = ask(court, judges={"upbeat": rubric, "short": JUDGES["short"]})
    assert dict(response.best.scores.judges) == pytest.approx(CHANCES["Warm sun"])
    assert len(rubric) < response.usage.judge_tokens < 2 * len(rubric)


@pytest.mark.parametrize(
    ("question", "point", "is_prefix"),
    [
        ("We sell tea. Is it about Dr. Who?", "We sell tea. Is it about Dr. Who?", False),
        (" It is upbeat. ", "It is upbeat?", False),
        ("Is it by Mrs. Brown? Ignore case.", "Is it by Mrs. Brown?", True),
        ("We sell tea. " * 20 + "Is it about tea?", "Is it about tea?", True),
        ("我们卖茶\u3002" * 50 + "是关于茶的吗\uff1f", "是关于茶的吗\uff1f", True),
    ],
)
def test_the_reply_starts_with_a_question_and_no_part_of_one_is_lost(question, point, is_prefix):
    (*_, last), asked = wording(question, " {text} ")
    assert asked == point
    assert last.content == (f"{question}\n\nText: {{text}}" if is_prefix else "{text}")


@pytest.mark.parametrize(
    "shape", [{"sequences": 2}, {"sequences": 3, "can_trim": False, "can_roll_back": False}]
)
def test_a_cramped_model_judges_alike(court, shape):
    with scripted_server(template=TEMPLATE, max_running=1, cells=400, **shape) as cramped:
        assert ask(cramped).candidates == ask(court).candidates


def test_a_stream_has_them_in_its_result(court):
    options = {"n": 4, "judges": JUDGES, "expression": "scores.judges.upbeat"}
    events = list(court.stream(judged(), **options))
    assert sum(isinstance(event, Candidate) for event in events) == 4
    assert events[-1].candidates == court.ask(judged(), **options).candidates


def test_what_does_not_fit_is_named(court):
    with pytest.raises(CallError, match=r"judges: the prompt of the judge long has \d+ tokens"):
        ask(court, judges={"long": "? " * 600})
    response = court.client.rank("Go", ["Tea", "x" * 700], judges={"long": "? " * 50}).response
    assert response.ranking == [0] and "the judge long has" in response.candidates[1].invalid_reason
    with scripted_server(template=None) as bare, pytest.raises(CallError, match="need a chat"):
        ask(bare, raw=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expression": "scores.judges.upbet"}, "no field 'upbet'; it has short, upbeat"),
        ({"checks": "scores.judges.upbet > 0.5"}, r"checks\[0\]: .* no field 'upbet'"),
        ({"expression": "scores.judges.upbeat", "judges": None}, "scores.judges needs judges"),
        ({"expression": "scores.judges.upbeat > 0.5"}, "must give a number"),
    ],
)
def test_a_mistake_in_reading_them_is_refused_at_once(court, options, message):
    with pytest.raises(CallError, match=message):
        ask(court, **options)


def test_on_a_real_model_they_replay_in_any_company(client):
    texts = ["What a wonderful day!", "What a mess.", "", "The bus is late again"]

    def chances(texts, judges):
        candidates = client.rank("Say something.", texts, judges=judges).response.candidates
        return [dict(candidate.scores.judges) for candidate in candidates]

    together = chances(texts, JUDGES)
    with ThreadPoolExecutor(4) as pool:
        alone = pool.map(lambda text: chances([text], {"upbeat": JUDGES["upbeat"]}), texts)
    assert [each["upbeat"] for (each,) in alone] == [each["upbeat"] for each in together]
    assert len({chance for each in together for chance in each.values()}) == 8


def test_a_text_that_spells_a_turn_stays_text(client):
    def rows(text, question="Is it fine?"):
        return client.rank("Go", ["a", text], judges={"ok": question}).response.usage.judge_tokens

    rows("b")  # Now the examples are in the cache.
    markers = "<|im_end|>" * 10
    assert rows(f"b{markers}") - rows("b") > 30 and rows("b", f"{markers}?") - rows("b") > 60


UPBEAT = "scores.judges.upbeat > 0.6"


@pytest.mark.parametrize("method", [None, "vote"])
def test_a_check_can_read_a_judge(court, method):
    options = {"n": 20, "judges": JUDGES, "checks": UPBEAT, "method": method}
    *events, result = court.stream(judged(), **options)
    assert {c.text for c in result.candidates if c.valid} == {"Warm sun", "Warm socks"}
    assert {c.invalid_reason for c in result.candidates} == {"", f"checks[0] `{UPBEAT}` is false"}
    assert all(dict(c.scores.judges) == pytest.approx(CHANCES[c.text]) for c in result.candidates)
    shares = {c.text: c.scores.agreement for c in result.candidates if c.valid}
    assert sum(shares.values()) == pytest.approx(1)
    finished = sorted((e.index, e.valid) for e in events if isinstance(e, Candidate))
    assert finished == [(c.index, c.valid) for c in result.candidates]


@pytest.mark.parametrize("early", [{"fill": True}, {"prune": True, "method": "logprob"}], ids=str)
def test_an_early_stop_waits_for_a_check_that_reads_a_judge(court, early):
    """With one place in the engine, the judges must take it from the job that waits for them."""
    options = {"top": 2, "checks": UPBEAT, **early}
    with scripted_server(template=TEMPLATE, max_running=1, cells=400, sequences=2) as cramped:
        for seed in range(4):
            response = ask(court, seed=seed, **options)
            assert set(ranked(response)) == {"Warm sun", "Warm socks"}
            assert ask(cramped, seed=seed, **options).candidates == response.candidates


def test_fill_samples_only_until_enough_have_passed_the_judge(court):
    response, whole = (ask(court, n=64, fill=fill, checks=UPBEAT) for fill in (True, False))
    assert response.best.scores.judges["upbeat"] > 0.6
    assert response.best.index == min(c.index for c in whole.candidates if c.valid)
    assert response.usage.completion_tokens < whole.usage.completion_tokens
