"""The same calls from all three clients."""

import json
import math
import warnings

import pytest
from google.protobuf.json_format import MessageToDict

from harness.servers import eventually
from shortlist_client import TaskWarning, build_request
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.clients.drivers import case, drive_python, essence
from tests.clients.peers import playing
from tests.support.calling import CLOCK, NOW, function, values, written
from tests.support.scripted import saying


def test_all_clients_get_identical_results(drive, server):
    wide = {"prompt": "Grüße aus 東京 🦉", "schema": {"type": "string", "x-verbatim": True}, "n": 3}
    long = {"regex": "[a-z ]{2000}", "max_tokens": 2000}
    cases = [
        case(n=3, seed=4294967295, max_tokens=5, token_logprobs=True),
        case(seed=0, **wide),
        case("stream", seed=0, **wide),
        case("render", **wide),
        case("stream", choices=["é", "é"]),
        case(regex="a", checks="false", n=2),
        case("cancel", **long),
        case(timeout=0.3, **long),
    ]
    plan = {"address": server.address(), "cases": cases}
    cancelled = server.metric("requests_total", outcome="cancelled")
    outcomes = list(map(essence, *drive(plan)))
    eventually(lambda: server.metric("requests_total", outcome="cancelled") == cancelled + 2)
    assert outcomes == list(map(essence, drive_python(plan)))
    seeded, unary, streamed, rendered, refused, invalid, *given_up = outcomes
    assert seeded.seed == 4294967295 and unary == streamed and unary.best.valid
    assert "東京" in rendered["text"] and rendered["tokens"] > 0 and unary.best.fields[0].spans
    assert refused["field"] == "constraint.choices.options" and "'é'" in refused["message"]
    assert len(invalid["reasons"]) == 2 and given_up == ["CANCELLED", "DEADLINE_EXCEEDED"]


def test_all_clients_score_parse_and_rank_alike(drive, scripted):
    words = {"a": 4, "bb": 3, "ccc": 2, "xxxx": 2, "__proto__": 1e-3}
    as_json = [json.dumps({"word": word}) for word in words]
    scripted.model.script = saying(words | dict(zip(as_json, words.values(), strict=True)))
    pool = {"n": 32, "seed": 1, "temperature": 1, "distinct": True, "describe": False}
    choices, schema = {"choices": list(words), "describe": False}, {"schema": {"type": "object"}}
    slots = {"template": "{word}", "slots": {"word": {"choices": list(words)}}}
    ranker = {"examples": [("Go", "a")], "ranker": {"version": 1, "weights": {"given: known": 1}}}
    scored = [
        case("top", top=2, **pool | schema),
        case("top", top=2, **pool | slots),
        case("top", top=2, **pool | choices),
        case("top", **schema) | {"texts": [*as_json, "no JSON"]},
        case("top", fill=True, top=4, **pool | choices),
        case("top", method="logprob", **choices) | {"texts": ["xxxx"]},
        case("top", prune=True, **choices),
        case("stream", top=5, choices=list(words)[:4], **pool),  # toJson would drop "__proto__".
    ]
    cases = [
        *(each | {"scorer": True} for each in scored),
        case("top", method="exhaustive", top=2, **choices),
        case("top", **choices) | {"texts": ["bb", "a", "a"]},
        case("top", **choices | ranker),
    ]
    plan = {"address": scripted.addresses["grpc"], "cases": cases}
    with warnings.catch_warnings(action="ignore", category=TaskWarning):
        outcomes, expected = list(map(essence, *drive(plan))), map(essence, drive_python(plan))
    for own, theirs in zip(outcomes, expected, strict=True):
        if isinstance(theirs, dict) and "top" in theirs:
            theirs["probabilities"] = pytest.approx(theirs["probabilities"])
        assert own == theirs
    parsed, captured, chosen, ranked, filled, rejected, pruned, streamed, exact, *_ = outcomes
    assert [[value for _, value in each["top"]] for each in (parsed, captured, chosen, filled)] == [
        *[[{"word": "ccc"}, {"word": "bb"}]] * 2,
        ["ccc", "bb"],
        ["ccc", "bb", "a"],
    ]
    assert ranked["scores"] == [1, 2, 3, None, 9, None] and streamed.best.text == "ccc"
    assert streamed.warnings == ["only 3 of the top 5 are left after scoring"]
    assert rejected == {"reasons": ["the scorer rejected it"]} and pruned["field"] == "scorer"
    assert exact["probabilities"] == pytest.approx({w: p / 11.001 for w, p in words.items()}, 1e-4)


def test_all_clients_call_tools_alike(drive, scripted):
    calls = [("say", {"word": word}) for word in ("a", "bb", "xxx")]
    scripted.model.script = saying({written(call, NOW): 1 for call in calls})
    earlier = {"role": "assistant", "tool_calls": [{"id": "1", "name": "clock"}]}
    chat = [{"role": "user", "content": "Go"}, earlier, {"role": "tool", "tool_call_id": "1"}]
    tools = [function("say", word={"type": "string"}), CLOCK]
    options = {"tool_choice": "required", "parallel_tool_calls": True, "distinct": True}
    request = MessageToDict(build_request(chat, tools=tools, n=16, seed=1, **options))
    cases = [
        {"mode": mode, "request": request, "scorer": mode == "top"} for mode in ("top", "stream")
    ]
    plan = {"address": scripted.addresses["grpc"], "cases": cases}
    ranked, streamed = outcomes = list(map(essence, *drive(plan)))
    assert outcomes == list(map(essence, drive_python(plan)))
    assert [value for _, value in ranked["top"]] == [values(calls[at], NOW) for at in (1, 0)]
    assert [call.name for call in streamed.best.tool_calls] == ["say", "clock"]


def test_all_clients_read_a_task_alike(drive, scripted, tmp_path):
    ranker = {"version": 1, "model": "other", "n": 4, "weights": {"given: known": 2}}
    options = {"system": "Theirs", "choices": ["a", "b"], "examples": [("Gö", "b")], "n": 4}
    request = MessageToDict(build_request([], ranker=ranker, describe=False, **options))
    whole = json.dumps({"version": 1, "request": request, "added later": 1})
    files = {
        "good": "\ufeff" + whole,
        "is damaged": whole[:-9],
        "has version 3": json.dumps({"version": 3}),
        "from a newer Shortlist": json.dumps({"version": 1, "request": {"novelty": 1}}),
        "is not a task file": json.dumps({"type": "object"}),
    }
    for place, text in enumerate(files.values()):
        (tmp_path / str(place)).write_text(text)
    cases = [case(seed=1), case("stream", seed=1), case("render"), case("render", system="Mine")]
    cases.append(case(seed=1, choices=["b"], ranker=ranker | {"weights": {"given: bias": 0}}))
    cases.append(case("render", examples=[("Own", "a")]))
    cases = [each | {"task": tmp_path / "0"} for each in cases]
    cases += [case() | {"task": tmp_path / str(place)} for place in range(1, len(files) + 1)]
    with warnings.catch_warnings(action="ignore", category=TaskWarning):
        outcomes = map(essence, *drive({"address": scripted.addresses["grpc"], "cases": cases}))
    unary, streamed, theirs, mine, overridden, own, *refused = outcomes
    assert unary == streamed and unary.best.text == "b" and "another model" in unary.warnings[0]
    assert unary.best.scores.probability == pytest.approx(math.e**2 / (math.e**2 + 2))
    assert (theirs["text"], mine["text"]) == ("TheirsGöbGo\x02", "MineGöbGo\x02")
    assert own["text"] == "TheirsOwnaGo\x02" and overridden.best.scores.probability == 0.5
    for problem, outcome in zip([*files, "read"][1:], refused, strict=True):
        assert problem in outcome["message"] and outcome["field"] == "task"


def test_all_clients_prompt_judge_and_shortlist_alike(drive, scripted):
    scripted.model.script = saying({"abcdefgh": 4, "abcdefgi": 3, "other": 3})
    pool = {"n": 16, "seed": 1, "temperature": 1, "time_budget": 60}
    chat = [
        {"role": "user", "content": "Go", "name": "ann"},
        {"role": "assistant", "content": "So"},
    ]
    examples = [("Stop", "a"), ("Go on", "b")]
    cases = [
        case("render", choices={"a": "the first", "b": None}, describe=True),
        case("render", choices={"a": "the first", "b": None}, describe=False),
        case("render", chat, continue_final_message=True),
        case("render", examples=examples, shots=1),
        case(judges={"kind": "Is it kind?"}, **pool),
        case(max_similarity=0.5, method="logprob", **pool),
    ]
    plan = {"address": scripted.addresses["grpc"], "cases": cases}
    outcomes = list(map(essence, *drive(plan)))
    assert outcomes == list(map(essence, drive_python(plan)))
    described, plain, continued, shown, judged, varied = outcomes
    assert "the first" in described["text"] and plain["text"] == "Go\x02"
    assert (continued["text"], shown["text"]) == ("Go\x02So", "Go onbGo\x02")
    assert judged.best.scores.score == pytest.approx(judged.best.scores.judges["kind"])
    assert judged.method == pb.SELECTION_METHOD_JUDGES and not judged.partial
    assert [varied.candidates[at].text for at in varied.ranking] == ["abcdefgh", "other"]
    assert "abcdefgi" in [candidate.text for candidate in varied.candidates]


def test_no_client_counts_a_cut_sample_and_each_falls_back_on_a_natural_end(drive):
    def candidate(index, text, score, **more):
        scores = {"score": score, "agreement": 0.25}
        return pb.Candidate(index=index, text=text, seed=index, valid=True, scores=scores, **more)

    candidates = [candidate(0, "x", 3), candidate(1, "a", 2, forced_end=True), candidate(2, "b", 1)]
    cut = pb.GenerateResponse(best=candidates[0], candidates=candidates, ranking=[0], partial=True)
    cases = [case("top", choices=["x", "a", "b"]) | {"scorer": True}, case()]
    with playing({"Go": [cut]}) as player:
        ((scored, whole),) = drive({"address": player.address, "cases": cases})
    assert (scored["top"], scored["probabilities"]) == ([[2, "b"]], {})
    assert essence(whole).partial and essence(whole).candidates[1].forced_end
