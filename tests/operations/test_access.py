import json
import socket
import ssl
import urllib.error
import urllib.request

import grpc
import pytest

from harness.servers import Shortlist, eventually
from shortlist.server.listeners import exposed_addresses
from shortlist_client import CallError, Client, Tls
from tests.support.scripted import respond, scripted_server
from tests.support.tools import ENVIRONMENT, shortlist


def http_status(url, token=None, context=None):
    request = urllib.request.Request(
        url, headers={"authorization": f"Bearer {token}"} if token else {}
    )
    try:
        with urllib.request.urlopen(request, context=context, timeout=30) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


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


def test_only_addresses_beyond_loopback_earn_the_warning():
    network = [("127.0.0.1", 1), ("::1", 2), ("0.0.0.0", 3), ("::", 4), ("192.0.2.1", 5)]
    assert exposed_addresses(network) == ["0.0.0.0:3", "[::]:4", "192.0.2.1:5"]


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
    (line,) = shortlist(*command, env=env, status=1).stderr.splitlines()
    assert cause in line
