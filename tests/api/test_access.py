import hashlib
import json
import logging
import re
import socket
import ssl
import urllib.error
import urllib.request

import grpc
import pytest

from harness.servers import ROOT, Shortlist, eventually
from shortlist.errors import SetupError
from shortlist.server import listeners
from shortlist.server.parts import build_admission
from shortlist.server.settings import CapacitySettings, ModelSettings, NetworkSettings
from shortlist_client import CallError, Client, Tls
from tests.support.scripted import respond, scripted_server
from tests.support.tools import ENVIRONMENT, run, shortlist, shortlist_process


def http_status(url, token=None, context=None):
    request = urllib.request.Request(
        url, headers={"authorization": f"Bearer {token}"} if token else {}
    )
    try:
        with urllib.request.urlopen(request, context=context, timeout=30) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


@pytest.fixture
def tls_only(certificates):
    return {"tls_cert": certificates / "server.pem", "tls_key": certificates / "server.key"}


@pytest.fixture
def mutual_tls(certificates, tls_only):
    return tls_only | {"tls_client_ca": certificates / "ca.pem"}


def tls_context(certificates, name=None):
    context = ssl.create_default_context(cafile=certificates / "ca.pem")
    if name:
        context.load_cert_chain(certificates / f"{name}.pem", certificates / f"{name}.key")
    return context


@pytest.fixture
def beyond_loopback(monkeypatch):
    """Servers take loopback for a public address, so that no test has to listen on a real one."""
    monkeypatch.setattr(listeners._Address, "is_loopback", False)


@pytest.fixture
def taken_port():
    """A server that tries to open it on every interface fails to."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        yield taken.getsockname()[1]


@pytest.fixture(scope="module")
def guarded(tiny_model, tmp_path_factory):
    file = tmp_path_factory.mktemp("tokens") / "tokens"
    file.write_text("# Ann's\r\nann-secret\r\n\r\n", encoding="utf-16")
    env = ENVIRONMENT | {"SHORTLIST_TOKENS": "bob-secret", "SHORTLIST_HTTP": "127.0.0.1:0"}
    with Shortlist("--model", tiny_model, "--token-file", file, env=env) as server:
        yield server


@pytest.mark.parametrize("token", [None, "wrong", "ann-secre", "#"])
def test_both_routes_need_a_known_token(guarded, token):
    with guarded.client(token=token) as client:
        for call in (
            client.server_info,
            lambda: client.generate("a"),
            lambda: next(client.stream("a")),
            lambda: client.check_constraint(regex="a"),
        ):
            with pytest.raises(CallError) as refusal:
                call()
            assert refusal.value.code is grpc.StatusCode.UNAUTHENTICATED
    url = f"http://{guarded.address('http')}/v1/models"
    assert (http_status(url, token), http_status(url, "bob-secret")) == (401, 200)


def test_one_tenant_cannot_detect_anothers_prompt(guarded):
    def cached(token):
        with guarded.client(token=token) as client:
            return respond(client, "private " * 9, max_tokens=1).usage.cached_prompt_tokens

    assert [bool(cached(f"{name}-secret")) for name in ("ann", "bob", "ann")] == [
        False,
        False,
        True,
    ]


def test_one_log_line_a_request_with_no_prompt_output_or_token(guarded):
    before = len(guarded.events("request"))
    with guarded.client(token="ann-secret") as client:
        client.generate("zebra", regex="giraffe", seed=4294967295)
        respond(client, "zebra", regex="giraffe", checks="text == 'okapi'")
        with pytest.raises(CallError):
            client.generate("zebra", regex="(giraffe")
    host, port = guarded.address("http").split(":")
    with socket.create_connection((host, int(port))) as raw:
        raw.sendall(b"GET / HTTP/1.1\r\nauthorization : Bearer ann-secret\r\n\r\n")
        assert b"400" in raw.recv(100)
    ok, none_valid, invalid = eventually(lambda: guarded.events("request")[before:])
    assert (ok["outcome"], ok["seed"], ok["tenant"], len(ok["id"])) == ("ok", 4294967295, "1", 32)
    assert (none_valid["outcome"], invalid["outcome"]) == ("none_valid", "invalid")
    assert not any(word in guarded.log for word in ("zebra", "giraffe", "okapi", "secret"))
    assert all(json.loads(line) for line in guarded.log.splitlines())


def test_metrics_follow_the_calls(guarded):
    names = ["prompt_tokens", "completion_tokens", "evaluated_tokens", "cached_prompt_tokens"]
    watched = [f"{name}_total" for name in (*names, "candidates")] + ["first_token_seconds_count"]
    before = [guarded.metric(name) for name in watched]
    with guarded.client(token="ann-secret") as client:
        usage = client.generate("count me", regex="[a-z]{5}", n=3).response.usage
    gains = [guarded.metric(name) - value for name, value in zip(watched, before, strict=True)]
    assert gains == [*(getattr(usage, name) for name in names), 3, 1]


def test_status_describes_a_server_and_reads_its_token_from_the_environment(guarded):
    command = ("status", "--server", guarded.address())
    assert shortlist(*command, env={"SHORTLIST_TOKEN": "bob-secret"}).stdout.startswith(
        "SERVING tiny"
    )
    assert "UNAUTHENTICATED" in shortlist(*command, status=1).stderr


@pytest.mark.parametrize("is_mutual", [False, True])
def test_tls_on_both_routes(certificates, is_mutual):
    ca, cert, key = (certificates / name for name in ("ca.pem", "client.pem", "client.key"))
    network = {"tls_cert": certificates / "server.pem", "tls_key": certificates / "server.key"}
    with scripted_server(
        network=network | {"tls_client_ca": ca if is_mutual else None}
    ) as scripted:

        def grpc_works(tls):
            with Client(scripted.addresses["grpc"], tls=tls, retries=0) as client:
                try:
                    return client.server_info().model == "scripted"
                except CallError:
                    return False

        def http_works(*chain):
            context = ssl.create_default_context(cafile=ca)
            if chain:
                context.load_cert_chain(*chain)
            try:
                return (
                    http_status(f"https://{scripted.addresses['http']}/v1/models", None, context)
                    == 200
                )
            except OSError:
                return False

        assert not grpc_works(None) and not grpc_works(Tls())
        assert grpc_works(Tls(ca)) == http_works() == (not is_mutual)
        assert grpc_works(Tls(ca, cert, key)) and http_works(cert, key)


@pytest.mark.parametrize("token", [None, "shared"])
def test_each_client_certificate_is_a_tenant_on_both_routes(
    certificates, mutual_tls, token, caplog
):
    def over_grpc(name, prompt):
        tls = Tls(*(certificates / file for file in ("ca.pem", f"{name}.pem", f"{name}.key")))
        with Client(scripted.addresses["grpc"], tls=tls, token=token) as client:
            return respond(client, prompt, max_tokens=1).usage.cached_prompt_tokens

    def over_http(name, prompt):
        request = urllib.request.Request(
            f"https://{scripted.addresses['http']}/v1/chat/completions",
            json.dumps({"messages": [{"role": "user", "content": prompt}], "regex": "a"}).encode(),
            {"authorization": f"Bearer {token}"},
        )
        with urllib.request.urlopen(request, context=tls_context(certificates, name)) as response:
            return json.load(response)["usage"]["prompt_tokens_details"]["cached_tokens"]

    caplog.set_level(logging.INFO, "shortlist")
    ann, bob = "client", "server"  # Two certificates with the same names in them.
    with scripted_server(network=mutual_tls, tokens=[token] if token else []) as scripted:
        for first, second, prompt in ((over_grpc, over_http, "x"), (over_http, over_grpc, "y")):
            calls = [(first, ann), (first, bob), (second, ann)]
            assert [bool(call(name, prompt * 80)) for call, name in calls] == [False, False, True]
    der = ssl.PEM_cert_to_DER_cert((certificates / "client.pem").read_text())
    logged = next(line.facts["tenant"] for line in caplog.records if line.msg == "request")
    assert logged == "1 " * bool(token) + f"sha256:{hashlib.sha256(der).hexdigest()}"


@pytest.mark.parametrize("listener", ["listen", "http", "metrics"])
@pytest.mark.parametrize("host", ["0.0.0.0", "[::]"])
def test_no_port_opens_beyond_loopback_to_callers_who_need_show_nothing(
    tls_only, taken_port, listener, host
):
    address = f"{host}:{taken_port}"
    for network in ({}, tls_only):
        with (
            pytest.raises(SetupError, match=f"reach {re.escape(address)} .*--allow-anyone"),
            scripted_server(network=network | {listener: address}),
        ):
            pass


def test_allow_anyone_serves_beyond_loopback_with_a_warning(beyond_loopback, caplog):
    with scripted_server(network={"allow_anyone": True}) as scripted:
        assert scripted.client.generate("a", regex="a").text == "a"
        assert scripted.metric("requests_total", outcome="ok") == 1
    assert "anyone who can reach these addresses may call" in caplog.messages


@pytest.mark.parametrize("allow_anyone", [False, True])
def test_beyond_loopback_tokens_guard_the_metrics_too(beyond_loopback, allow_anyone):
    with scripted_server(tokens=["secret"], network={"allow_anyone": allow_anyone}) as scripted:
        for listener in ("http", "metrics"):
            url = f"http://{scripted.addresses[listener]}/v1/models"
            assert [http_status(url, token) for token in (None, "x", "secret")] == [401, 401, 200]


def test_beyond_loopback_client_certificates_guard_the_metrics_too(
    beyond_loopback, certificates, mutual_tls
):
    with scripted_server(network=mutual_tls) as scripted:
        url = f"https://{scripted.addresses['metrics']}/metrics"
        assert http_status(url, context=tls_context(certificates, "client")) == 200
        with pytest.raises(OSError):
            http_status(url, context=tls_context(certificates))


@pytest.mark.slow
def test_the_image_starts_only_with_tokens_or_the_choice_to_go_without(tmp_path, taken_port):
    def instruction(name):
        return re.search(f"(?m)^{name} (.*)", (ROOT / "Dockerfile").read_text())[1]

    command = [*json.loads(instruction("ENTRYPOINT")), *json.loads(instruction("CMD"))]
    env = dict(re.findall(r"(SHORTLIST_\w+)=(\S+)", instruction("ENV")))
    env["SHORTLIST_MODEL"] = str(tmp_path / "missing.gguf")  # Whatever happens, it cannot serve.
    env["SHORTLIST_LISTEN"] = env["SHORTLIST_LISTEN"].replace("50051", str(taken_port))
    (line,) = run(*command, env=env, status=1).stderr.splitlines()
    assert f"0.0.0.0:{taken_port}" in line and "SHORTLIST_ALLOW_ANYONE=1" in line
    for choice in ({"SHORTLIST_ALLOW_ANYONE": "1"}, {"SHORTLIST_TOKENS": "secret"}):
        assert "already in use" in run(*command, env=env | choice, status=1).stderr


def test_a_ray_replica_starts_only_with_tokens_or_the_choice_to_go_without(tmp_path, monkeypatch):
    monkeypatch.delenv("SHORTLIST_TOKENS", raising=False)
    model = ModelSettings([str(tmp_path / "missing.gguf")])
    with pytest.raises(SetupError, match=r"token_file .* allow_anyone"):
        build_admission(model, CapacitySettings(), NetworkSettings(), print)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "env", "cause"),
    [
        (["--token-file", "/dev/null"], {}, "holds no tokens"),
        ([], {"SHORTLIST_TOKENS": " "}, "holds no tokens"),
        (["--tls-cert", "/dev/null"], {}, "--tls-key"),
        (["--tls-cert", "/dev/null", "--tls-key", "/dev/null"], {}, "not a PEM certificate"),
        (["--listen", "50051"], {}, "HOST:PORT"),
        (["--sequences", 4], {}, "--sequences 32"),
    ],
)
def test_a_server_that_would_not_be_what_was_asked_does_not_start(tiny_model, options, env, cause):
    command = ("serve", "--model", tiny_model, "--listen", "127.0.0.1:0", *options)
    (line,) = shortlist_process(*command, env=env, status=1).stderr.splitlines()
    assert cause in line
