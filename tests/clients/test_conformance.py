"""The same calls from all three clients. Two of them are built outside the checkout."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict

from harness.servers import ROOT, eventually, free_port
from shortlist_client import CallError, Client, Delta, NoValidCandidate, Tls, build_request
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.scripted import scripted_server
from tests.support.tools import require, run


def drive_python(plan):
    tls = Tls(plan["ca"], plan.get("cert"), plan.get("key")) if "ca" in plan else None
    settings = {name: plan[name] for name in ("token", "retries") if name in plan}

    def outcome(case):
        request, timeout = ParseDict(case["request"], pb.GenerateRequest()), case.get("timeout")
        if case["mode"] == "unary":
            return {"response": MessageToDict(client.generate(request, timeout=timeout).response)}
        with client.stream(request) as stream:
            if case["mode"] == "cancel":
                next(event for event in stream if isinstance(event, Delta))
                stream.close()
            return {"events": [{"result": MessageToDict(stream.answer().response)}]}

    def guarded(case):
        try:
            return outcome(case)
        except NoValidCandidate as error:
            return {"reasons": error.reasons}
        except CallError as error:
            return {"code": error.code.name, "message": error.message, "field": error.field}

    with Client(plan["address"], tls=tls, **settings) as client:
        return [guarded(case) for case in plan["cases"]]


@pytest.fixture(scope="module", params=["python", "typescript", "go"])
def drive(request, tmp_path_factory):
    if request.param == "python":
        return drive_python
    folder, package = tmp_path_factory.mktemp(request.param), ROOT / "clients" / request.param
    shutil.copytree(ROOT / "tests/clients" / request.param, folder, dirs_exist_ok=True)
    if request.param == "go":
        require("go")
        run("go", "mod", "edit", "-replace", f"shortlist={package}", cwd=folder)
        run("go", "mod", "tidy", cwd=folder)
        run("go", "build", "-o", "driver", ".", cwd=folder)
        command = [folder / "driver"]
    else:
        require("node", "npm")
        run("npm", "install", "--prefix", package)
        tarball = run("npm", "pack", "--silent", package, cwd=folder).stdout.strip()
        run("npm", "install", f"./{tarball}", cwd=folder)
        run("npm", "run", "build", cwd=folder)
        command = ["node", folder / "dist/driver.js"]
    return lambda plan: json.loads(run(*command, input=json.dumps(plan, default=str)).stdout)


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


def test_all_clients_get_identical_results(drive, server):
    wide = {"prompt": "Grüße aus 東京 🦉", "schema": {"type": "string", "x-verbatim": True}, "n": 3}
    long = {"regex": "[a-z ]{2000}", "max_tokens": 2000}
    cases = [
        case(n=3, seed=4294967295, max_tokens=5, token_logprobs=True),
        case(seed=0, **wide),
        case("stream", seed=0, **wide),
        case("stream", choices=["é", "é"]),
        case(regex="a", checks="false", n=2),
        case("cancel", **long),
        case(timeout=0.3, **long),
    ]
    plan = {"address": server.address(), "cases": cases}
    cancelled = server.metric("requests_total", outcome="cancelled")
    outcomes = list(map(essence, drive(plan)))
    eventually(lambda: server.metric("requests_total", outcome="cancelled") == cancelled + 2)
    assert outcomes == list(map(essence, drive_python(plan)))
    seeded, unary, streamed, refused, invalid, *given_up = outcomes
    assert seeded.seed == 4294967295 and unary == streamed and unary.best.valid
    assert refused["field"] == "constraint.choices.options" and "'é'" in refused["message"]
    assert len(invalid["reasons"]) == 2 and given_up == ["CANCELLED", "DEADLINE_EXCEEDED"]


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
            assert [essence(outcome).best.text for outcome in early.result()] == ["up", "up"]
            assert drive(plan | {"token": "wrong"})[0]["code"] == "UNAUTHENTICATED"
