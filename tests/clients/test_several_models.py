"""Every client embeds, reranks, chooses among a server's models and follows an escalation."""

import base64
import json

import grpc
import pytest
from google.protobuf.json_format import MessageToDict

from shortlist_client import build_request
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.clients.drivers import case, essence
from tests.clients.peers import stand_in
from tests.clients.voting import play, sent, texts, voting
from tests.support.scripted import ScriptedModel, saying, scripted_server
from tests.support.scripted_encoder import ScriptedEncoder

pytestmark = pytest.mark.filterwarnings("ignore::shortlist_client.TaskWarning")

ALL = ["python", "asyncio", "typescript", "go"]
POOL = {"n": 16, "seed": 1, "temperature": 1}
GREEDY = {"temperature": 0}
LONG = "a" * 100


def only(*clients):
    marks = dict.fromkeys(("typescript", "go"), pytest.mark.slow)
    return pytest.mark.parametrize(
        "kind", [pytest.param(c, marks=marks.get(c, ())) for c in clients]
    )


@pytest.fixture(scope="module")
def models():
    return {
        "letters": ScriptedEncoder(),
        "lengths": ScriptedEncoder(lambda text: [len(text), 1]),
        "words": ScriptedEncoder.reranker(),
        "shortest": ScriptedEncoder.reranker(lambda query, text: [-len(text)]),
        "large": ScriptedModel(saying({"big": 3, "Yes": 1}), cells=2048),
    }


@pytest.fixture(scope="module")
def address(models):
    script = saying({"one": 5, "Go on": 3, "x": 2})
    with scripted_server(script=script, others=models) as scripted:
        yield scripted.addresses["grpc"]


@pytest.fixture
def run(driver_for, kind, address):
    drive = driver_for("python" if kind == "asyncio" else kind)
    plan = {"address": address, "async": kind == "asyncio"}
    return lambda *cases, **settings: drive(plan | settings | {"cases": cases})[0]


def embed(texts, **more):
    return case("embed") | {"texts": texts, **more}


def rerank(query, texts, **more):
    return case("rerank") | {"query": query, "texts": texts, **more}


def fields(outcomes):
    assert {outcome.get("code") for outcome in outcomes} == {"INVALID_ARGUMENT"}
    return [outcome["field"] for outcome in outcomes]


@only(*ALL)
def test_embed_gives_a_vector_for_each_text_and_the_whole_response(run):
    first, named, cut = run(
        embed(["abb", "c🦉"]), embed(["abb"], model="lengths"), embed(["b", LONG], truncate=True)
    )
    assert first["vectors"] == [[1, 2, 0, 1], [0, 0, 1, 1]] and named["vectors"] == [[3, 1]]
    assert first["whole"].items() >= {"model": "letters", "fingerprint": "fletters"}.items()
    assert cut["vectors"][1] == [63, 0, 0, 1] and cut["whole"]["truncated"] == [1]


@only(*ALL)
def test_rerank_gives_the_most_relevant_first_and_the_whole_response(run):
    given = ["no", "red owl 🦉", "owl", "no"]
    first, named, cut = run(
        rerank("red owl", given),
        rerank("red owl", given[1:], model="shortest"),
        rerank("owl", ["b", f"owl {LONG}"], truncate=True),
    )
    assert first["ranked"] == [[1, 2, "red owl 🦉"], [2, 1, "owl"], [0, 0, "no"], [3, 0, "no"]]
    assert first["whole"].items() >= {"model": "words", "scores": [0, 2, 1, 0]}.items()
    assert named["ranked"] == [[2, -2, "no"], [1, -3, "owl"], [0, -9, "red owl 🦉"]]
    assert cut["ranked"][0] == [1, 1, f"owl {LONG}"] and cut["whole"]["truncated"] == [1]


@only(*ALL)
def test_the_servers_refusals_name_their_fields(run):
    refused = run(embed(["a", LONG]), embed([]), rerank("a", [LONG]), rerank("", ["a"]))
    assert fields(refused) == ["texts[1]", "texts", "texts[0]", "query"]
    for outcome in run(embed(["a"], model="words"), rerank("a", ["a"], model="letters")):
        assert outcome["field"] == "model" and "has that name" in outcome["message"]


@only("python", "asyncio", "typescript")
def test_a_lone_string_or_a_wrong_type_is_refused_before_any_call(run):
    cases = [embed("abc"), rerank("a", "abc"), rerank(["a"], ["b"]), embed(["a"], truncate="yes")]
    cases += [embed(["a"], model=1), case("info") | {"model": 1}]
    with stand_in("up") as up:
        refused = run(*cases, address=up.address)
    assert fields(refused) == ["texts", "texts", "query", "truncate", "model", "model"]
    assert up.heard == []


@only("go")
def test_a_text_that_is_not_utf8_is_refused_by_name(run):
    broken = {"bytes": base64.b64encode(b"caf\xe9").decode()}
    refused = run(embed(["a"], **broken), rerank("a", [], **broken), rerank("", ["a"], **broken))
    assert fields(refused) == ["texts[1]", "texts[0]", "query"]


@only(*ALL)
def test_embed_and_rerank_are_retried_and_move_on_to_another_server(run):
    cases = embed(["a"]), rerank("a", ["b"])
    with stand_in("up") as up, stand_in(grpc.StatusCode.UNAVAILABLE) as draining:
        failed = run(*cases, address=draining.address, retries=1, token="t")
        assert [outcome["code"] for outcome in failed] == ["UNAVAILABLE"] * 2
        assert [heard["authorization"] for heard in draining.heard] == ["Bearer t"] * 4
        moved = run(*cases * 4, address=f"{draining.address},{up.address}", retries=0)
    assert [outcome["whole"]["model"] for outcome in moved] == ["up"] * 8


@only(*ALL)
def test_embed_and_rerank_end_at_their_timeout(run, models):
    models["letters"].hold()
    try:
        late = run(embed(["a"], timeout=0.2))
    finally:
        models["letters"].release()
    models["words"].hold()
    try:
        late += run(rerank("a", ["b"], timeout=0.2))
    finally:
        models["words"].release()
    assert [outcome["code"] for outcome in late] == ["DEADLINE_EXCEEDED"] * 2


@only(*ALL)
def test_the_server_info_and_a_constraints_check_are_about_the_named_model(run, models):
    info, check = case("info"), case("check", schema={"type": "array", "uniqueItems": True})
    named = [info | {"model": name} for name in ("large", "words")]
    *infos, checked = run(info, *named, check | {"model": "large"})
    assert [each["whole"]["model"] for each in infos] == ["scripted", "large", "words"]
    assert [each["name"] for each in infos[0]["whole"]["models"]] == ["scripted", *models]
    assert checked == {"unmasked": ["/uniqueItems"]}
    unknown = run(info | {"model": "none such"}, check | {"model": "words"})
    assert [outcome["field"] for outcome in unknown] == ["model", "model"]


@only(*ALL)
def test_a_request_names_the_models_that_answer_judge_rerank_and_encode(run, models):
    examples = {"examples": [("no", "one"), ("far longer", "one")], "shots": 1}
    outcomes = run(
        case(**GREEDY),
        case(model="large", **GREEDY),
        case(reranker="words", method="relevance", **POOL),
        case(encoder="lengths", **examples),
    )
    first, large, reranked, encoded = map(essence, outcomes)
    assert (first.model, first.best.text) == ("scripted", "one")
    assert (large.model, large.best.text) == ("large", "big")
    steps = models["large"].steps
    (judged,) = map(essence, run(case(judge_model="large", judges={"kind": "Is it kind?"})))
    assert judged.model == "scripted" and models["large"].steps > steps
    assert (reranked.best.text, reranked.best.scores.relevance) == ("Go on", 1)
    assert reranked.method == pb.SELECTION_METHOD_RELEVANCE
    assert encoded.fingerprint != first.fingerprint and "far longer" in models["lengths"].texts


@only(*ALL)
def test_a_call_escalates_if_no_answer_is_valid_or_sure(run):
    outcomes = run(
        case(escalate="large", **GREEDY),
        case(escalate="large", checks="text == 'big'", **GREEDY),
        case(escalate={"model": "large", "below": 0.9}, **GREEDY),
    )
    assert [(each.model, each.best.text) for each in map(essence, outcomes)] == [
        ("scripted", "one"),
        *[("large", "big")] * 2,
    ]


@only("python", "typescript", "go")
def test_streams_scorers_and_keys_see_only_the_model_that_answered(run):
    options = {"escalate": {"model": "large", "below": 1}, **POOL}
    unary, streamed, partials, voted = run(
        case(**options), case("stream", **options), case("partials", **options), voting(**options)
    )
    assert essence(unary) == essence(streamed) and essence(unary).model == "large"
    assert {value for _, value, *_ in partials["partials"]} <= {"big", "Yes"}
    assert partials["partials"][-1][1:] == ["big", "big", True]
    assert voted["asked"] == ["key big", "key Yes"] and essence(voted).model == "large"


@only(*ALL)
def test_a_task_goes_to_the_model_that_it_was_fitted_on_and_may_escalate(run, tmp_path):
    ranker = {"version": 1, "model": "large", "model_digest": "dlarge", "n": 16}
    ranker["weights"] = {"given: known": 1}
    request = build_request([], ranker=ranker, examples=[("Go", "big")], **POOL)
    task = tmp_path / "task.json"
    task.write_text(json.dumps({"version": 1, "request": MessageToDict(request)}))
    cases = case(), case(escalate="scripted", checks="text == 'one'"), case(model="scripted")
    fitted, escalated, other = map(essence, run(*(each | {"task": task} for each in cases)))
    assert (fitted.model, fitted.warnings) == ("large", [])
    assert escalated.model == other.model == "scripted"
    assert "escalated to scripted" in escalated.warnings[0] and "another model" in other.warnings[0]


@only("python", "typescript", "go")
def test_a_wider_request_that_another_model_answers_worse_loses_no_answer(driver_for, kind):
    """Each repeat under `fill` decides afresh whether to escalate."""

    def answering(*later):
        def respond(request):
            if request.selection.top == 2:
                lost = {"valid": False}
                return [sent("a", "q", lost, lost, seed=1, model="small")]
            return [sent(*later, seed=1, model="large")]

        return respond

    plays = {"worse": answering("q", "qq", "z", "zz"), "better": answering("b", "c", "q", "z")}
    options = {"n": 4, "top": 2, "fill": True, "escalate": {"model": "large", "below": 0.5}}
    cases = [voting(prompt=name, **options) for name in plays]
    (worse, better), _ = play(driver_for(kind), plays, *cases)
    assert (essence(worse).model, texts(worse), essence(worse).partial) == ("small", ["a"], False)
    assert essence(worse).warnings == ["only 1 of the top 2 are left after voting"]
    assert (essence(better).model, texts(better)) == ("large", ["b", "c"])
