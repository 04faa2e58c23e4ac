"""The same calls from all three clients."""

import json
import math
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from itertools import count

import grpc
import pytest
import trustme
from google.protobuf.json_format import MessageToDict, ParseDict

from harness.servers import eventually, free_port
from shortlist_client import TaskWarning, build_request
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.clients.drivers import LANGUAGES, build_driver, drive_python
from tests.clients.peers import NameServer, Relay, silent_address, stand_in
from tests.support.calling import CLOCK, NOW, function, values, written
from tests.support.scripted import logits_for, saying, scripted_server

IMPATIENT = dict.fromkeys(
    ("grpc.keepalive_time_ms", "grpc.keepalive_timeout_ms", "grpc.min_reconnect_backoff_ms"), 1000
)


@pytest.fixture(scope="module")
def driver_for(tmp_path_factory):
    return cache(lambda language: build_driver(language, tmp_path_factory.mktemp(language)))


@pytest.fixture(params=LANGUAGES)
def language(request):
    return request.param


@pytest.fixture
def drive(driver_for, language):
    return driver_for(language)


def case(mode="unary", prompt="Go", timeout=None, **options):
    deadline = {"timeout": timeout} if timeout else {}
    return {"mode": mode, "request": MessageToDict(build_request(prompt, **options)), **deadline}


def essence(outcome):
    """Leaves out what depends on the moment: timing, cache hits, how deltas were merged."""
    if "events" in outcome or "response" in outcome:
        whole = outcome.get("response") or outcome["events"][-1]["result"]
        return ParseDict({**whole, "usage": {}, "timing": {}}, pb.GenerateResponse())
    if outcome.get("code") in ("CANCELLED", "DEADLINE_EXCEEDED"):
        return outcome["code"]
    return outcome


def plan_for(address, calls=1, mode="unary", **settings):
    return {"address": address, "retries": 0, "cases": [case(mode)] * calls, **settings}


def said(outcomes):
    """Each call's text, or its status."""
    return [outcome.get("code") or essence(outcome).best.text for outcome in outcomes]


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
        case("stream", top=5, **pool | choices),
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
        "has version 2": json.dumps({"version": 2}),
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


def test_each_retries_until_a_server_with_mutual_tls_and_a_token_is_up(drive, certificates):
    port, ca = free_port(), certificates / "ca.pem"
    identity = {"ca": ca, "cert": certificates / "client.pem", "key": certificates / "client.key"}
    cases = [case("stream", regex="up"), case(regex="up")]
    plan = {"address": f"localhost:{port}", "retries": 30, "cases": cases, **identity}
    network = {"tls_cert": certificates / "server.pem", "tls_key": certificates / "server.key"}
    with ThreadPoolExecutor(1) as pool:
        early = pool.submit(drive, plan | {"token": "secret"})
        with pytest.raises(TimeoutError):
            early.result(1.5)
        network |= {"listen": f"127.0.0.1:{port}", "tls_client_ca": ca}
        with scripted_server(tokens=["secret"], network=network):
            assert [essence(outcome).best.text for outcome in early.result()[0]] == ["up", "up"]
            assert drive(plan | {"token": "wrong"})[0][0]["code"] == "UNAUTHENTICATED"


def test_only_other_machines_are_reached_through_a_proxy(drive, language, tmp_path, monkeypatch):
    port, path = free_port(), f"unix:{tmp_path}/socket"
    hosts = ["127.0.0.1", "127.8.9.10", "localhost", "LocalHost", "0.0.0.0", "[::ffff:127.0.0.1]"]
    hosts += ["dns:///localhost", "dns:127.0.0.1"]
    hosts += ["passthrough:///LOCALHOST" if language == "go" else "ipv4:127.0.0.1"]
    local = [*(f"{host}:{port}" for host in hosts), path]
    with (
        stand_in("direct", f"127.0.0.1:{port}", f"127.8.9.10:{port}", path),
        stand_in("proxied") as far,
        Relay(far.address, is_proxy=True) as proxy,
    ):
        env = dict.fromkeys(("http_proxy", "https_proxy", "HTTPS_PROXY"), f"http://{proxy.address}")
        env |= {
            "grpc_proxy": env["http_proxy"],
            "no_proxy": "",
            "no_grpc_proxy": "",
            "NO_PROXY": "",
        }
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        # Nothing listens on these. A call that succeeds went to the proxy.
        unheard = [f"[::1]:{port}", f"dns:///[0:0:0:0:0:0:0:1]:{port}"]
        remote = ["localhost.invalid:1", "127.0.0.1.invalid:1"]
        mixed = plan_for(f"{local[0]},replica.invalid:1", 40)
        *results, both = drive(*map(plan_for, local + unheard + remote), mixed, env=env)
    expected = ["direct"] * len(local) + ["UNAVAILABLE"] * 2 + ["proxied"] * 2
    assert [said(result)[0] for result in results] == expected
    assert set(said(both)) == {"direct", "proxied"}


def test_calls_take_turns_at_a_list_of_addresses_and_at_a_names_records(drive):
    port = free_port()
    with (
        stand_in("a", f"127.0.0.1:{port}"),
        stand_in("b", f"127.0.0.2:{port}"),
        NameServer("127.0.0.1", "127.0.0.2") as dns,
    ):
        listed = f"localhost:{port}, 127.0.0.2:{port}"
        results = drive(plan_for(listed, 60), plan_for(listed, 60, "stream"))
        named = plan_for(f"dns://{dns.address}/replicas.invalid.:{port}", 60)
        # Only with this does grpc-js ask the name server that a target names.
        results += drive(named, env={"GRPC_NODE_USE_ALTERNATIVE_RESOLVER": "true"})
    assert [Counter(said(result)[-10:]) for result in results] == [{"a": 5, "b": 5}] * 3


def test_a_call_moves_on_from_addresses_that_are_stopping_dead_or_silent(drive):
    with (
        stand_in("up") as up,
        stand_in(grpc.StatusCode.UNAVAILABLE) as draining,
        stand_in(grpc.StatusCode.CANCELLED) as stopping,
        silent_address() as silent,
    ):
        others = [silent, draining.address, stopping.address, f"127.0.0.1:{free_port()}"]
        address = ",".join([*others, up.address])
        started = time.monotonic()
        unary, streamed, nowhere, empty = drive(
            plan_for(address, 20),
            plan_for(address, 20, "stream"),
            plan_for(",".join(others[1:])),
            plan_for(f"{up.address},"),
        )
        assert time.monotonic() - started < 15, "it waited for the silent address"
    assert said(unary + streamed) == ["up"] * 40 and draining.heard and stopping.heard
    assert said(nowhere) == ["UNAVAILABLE"] and "empty entry" in empty


def test_no_call_fails_when_one_of_two_replicas_drains(drive, scripted):
    calls = count(1)

    def slowly_a(text):
        time.sleep(0.002)
        return logits_for({"a": 1})

    def b_then_drain_a(text):
        if not text and next(calls) == 10:
            a.server.stop()
        return logits_for({"b": 1})

    with scripted_server(network={"grace": 60}) as a:
        scripted.model.script = b_then_drain_a
        address = f"{a.addresses['grpc']},{scripted.addresses['grpc']}"
        cases = [case(regex="[ab]", max_tokens=2)] * 40
        with a.stream(slowly_a, max_tokens=4000) as keeping_it_draining:
            next(keeping_it_draining)
            (outcomes,) = drive(plan_for(address, cases=cases))
    assert set(said(outcomes)) == {"a", "b"} and said(outcomes)[-5:] == ["b"] * 5


def test_each_address_must_have_a_certificate_for_its_own_name(drive, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    first, second = (authority.issue_cert(name) for name in ("localhost", "127.0.0.2"))
    with (
        stand_in("a", f"127.0.0.1:{port}", certificate=first),
        stand_in("b", f"127.0.0.2:{port}", certificate=second),
        stand_in("impostor", f"127.0.0.3:{port}", certificate=first),
    ):
        address = f"localhost:{port},127.0.0.2:{port},127.0.0.3:{port}"
        (outcomes,) = drive(plan_for(address, 60, ca=ca))
    assert set(said(outcomes)) == {"a", "b"}


def test_a_call_to_a_frozen_server_ends_or_goes_elsewhere(driver_for):
    """All at once, since grpc-go waits at least 10 s before a ping."""
    relays = []
    with ExitStack() as stack:
        up, silent = stack.enter_context(stand_in("up")), stack.enter_context(silent_address())

        def freezing():
            relays.append(stack.enter_context(Relay(up.address, freezes_at=b"Freeze")))
            return relays[-1].address

        def plans():
            unary, stream = ([case(mode, "Freeze")] for mode in ("unary", "stream"))
            yield plan_for(silent), {"UNAVAILABLE"}
            yield plan_for(freezing(), cases=unary), {"UNAVAILABLE"}
            yield plan_for(freezing(), cases=stream), {"UNAVAILABLE"}
            yield plan_for(f"{freezing()},{up.address}", cases=[case()] * 40 + unary * 2), {"up"}

        work = [(driver_for(language), *each) for language in LANGUAGES for each in plans()]
        pool = ThreadPoolExecutor(len(work))
        results = [
            pool.submit(drive, plan | {"channelOptions": IMPATIENT}) for drive, plan, _ in work
        ]
        pool.shutdown(wait=False)
        heard = [set(said(*result.result(40))) for result in results]
    assert heard == [expected for *_, expected in work]
    assert all(relay.is_frozen for relay in relays)


def test_metadata_goes_with_every_call_and_bad_metadata_is_refused(drive):
    bad = [(key, "secret") for key in ("", "a b", "é", ":path", "grpc-timeout", "TE", "a-bin")]
    bad += [("Authorization", "secret"), ("x-shortlist-prefix", "secret"), ("key\n", "secret")]
    bad += [("key", value) for value in ("secret\n", "secreté", " secret")]
    with stand_in("up") as up:
        good = {"Application": "second one", "empty": ""}
        plan = plan_for(up.address, cases=[case(), case("stream")], token="t", metadata=good)
        outcomes, *refusals = drive(plan, *(plan | {"metadata": dict([pair])} for pair in bad))
    assert said(outcomes) == ["up", "up"]
    sent = {"application": "second one", "empty": "", "authorization": "Bearer t"}
    assert [{key: heard.get(key) for key in sent} for heard in up.heard] == [sent] * 2
    for (key, _), refusal in zip(bad, refusals, strict=True):
        assert "metadata key" in refusal and key.strip().lower() in refusal.lower()
        assert "secret" not in refusal
