"""A web page cannot use the server unless its origin is listed, and other clients can."""

import http.client
import json
import ssl
from contextlib import closing

import pytest

from harness.misbehaving import GENERATE
from harness.sockets import GrpcCall, connect
from shortlist_client import build_request
from tests.support.scripted import scripted_server

BODY = json.dumps({"messages": [{"role": "user", "content": "Go"}], "regex": "fine"})
ROUTES = [
    ("http", "POST", "/v1/chat/completions"),
    ("http", "GET", "/v1/models"),
    ("metrics", "GET", "/metrics"),
]


def send(scripted, listener, method, path, *, tls=None, **headers):
    """Its body is plain text, which a browser sends to any site without asking first."""
    with closing(http.client.HTTPConnection(scripted.addresses[listener], timeout=30)) as channel:
        channel.connect()
        if tls:
            channel.sock = tls.wrap_socket(channel.sock, server_hostname="localhost")
        body = BODY if method == "POST" else None
        channel.request(method, path, body, {"content-type": "text/plain", **headers})
        response = channel.getresponse()
        return response.status, response.read().decode()


def statuses(scripted, **headers):
    return [send(scripted, *route, **headers)[0] for route in ROUTES]


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://evil.example"},
        {"origin": "null"},  # A sandboxed frame, or a local file.
        {"origin": "http://localhost:3000"},
        {"origin": "http://printer:8080", "host": "printer:8080"},
        {"origin": "https://evil.example", "host": "api.example", "x-forwarded-for": "10.0.0.7"},
        {"origin": "http://evil.example:8080", "host": "evil.example:8080"},
        {"host": "evil.example:8080"},
        {"host": "EVIL.example."},
        {"host": "localhost.evil.example"},
        {"host": "127.0.0.1.evil.example"},
        {"host": "evil.notlocalhost"},
        {"host": "[evil.example"},
    ],
    ids=str,
)
def test_another_sites_origin_or_host_is_refused_before_any_work(scripted, headers):
    steps = scripted.model.steps
    assert statuses(scripted, **headers) == [403] * 3
    assert scripted.model.steps == steps


def test_a_refusal_says_what_was_sent_and_how_to_allow_it(scripted):
    for header, flag in (("origin", "--cors-origin"), ("host", "--allow-anyone")):
        error = json.loads(send(scripted, *ROUTES[0], **{header: "a.example"})[1])["error"]
        assert f"{header} 'a.example'" in error["message"] and flag in error["message"]


@pytest.mark.parametrize(
    "host",
    [
        *("127.0.0.1:8080", "[::1]:8080", "10.0.0.7", "localhost", "LocalHost.:8080"),
        *("api.localhost", "host.docker.internal:8080", "shortlist_upstream"),
    ],
)
def test_a_host_that_no_site_could_own_is_served(scripted, host):
    assert statuses(scripted, host=host) == [200] * 3


@pytest.mark.parametrize("host", ["localhost:3000", "127.0.0.1:8080", "[::1]:8080"])
def test_a_page_from_the_very_address_that_it_calls_is_no_other_site(scripted, host):
    assert statuses(scripted, host=host, origin=f"http://{host}") == [200] * 3


@pytest.mark.parametrize("header", ["x-forwarded-for", "forwarded", "via", "x-real-ip"])
def test_a_reverse_proxy_may_pass_on_its_own_name_but_a_page_cannot_pose_as_one(scripted, header):
    for host in ("api.example", "api.example:8443"):
        assert statuses(scripted, host=host, **{header: "10.0.0.7"}) == [200] * 3
    for route in ROUTES:
        rebound = scripted.addresses[route[0]].replace("127.0.0.1", "evil.example")
        assert send(scripted, *route, host=rebound, **{header: "10.0.0.7"})[0] == 403


def test_a_health_probe_may_send_any_host_or_none(scripted):
    probe = ("http", "GET", "/health")
    assert send(scripted, *probe, host="api.example")[0] == 200
    assert send(scripted, *probe, origin="https://evil.example")[0] == 403
    assert send(scripted, "metrics", "GET", "/health", host="evil.example")[0] == 403
    for listener, path in (("http", b"/v1/models"), ("metrics", b"/metrics")):
        with connect(scripted.addresses[listener]) as old:
            old.sendall(b"GET %b HTTP/1.0\r\n\r\n" % path)
            assert old.recv(100).startswith(b"HTTP/1.0 200")


def test_a_listed_origin_opens_the_routes_to_that_site_alone_and_never_the_metrics():
    with scripted_server(network={"cors_origin": ["https://app.example"]}) as scripted:
        through_a_proxy = {"origin": "https://app.example", "host": "api.example"}
        assert statuses(scripted, **through_a_proxy) == [200, 200, 403]
        assert statuses(scripted, host="app.example") == [200, 200, 403]
        for origin in ("http://app.example", "https://app.example:8443", "null"):
            assert statuses(scripted, origin=origin) == [403] * 3
        assert statuses(scripted, host="evil.example") == [403] * 3


def test_a_star_lists_every_site():
    with scripted_server(network={"cors_origin": ["*"]}) as scripted:
        for headers in ({"origin": "null"}, {"host": "any.example"}):
            assert statuses(scripted, **headers) == [200, 200, 403]


@pytest.mark.parametrize("reason", ["tokens", "tls", "allow_anyone"])
def test_behind_a_proxy_any_host_is_served_but_no_unlisted_origin(certificates, reason):
    files = {"tls_cert": certificates / "server.pem", "tls_key": certificates / "server.key"}
    trusting = ssl.create_default_context(cafile=certificates / "ca.pem")
    settings, sent = {
        "tokens": ({"tokens": ["secret"]}, {"authorization": "Bearer secret"}),
        "tls": ({"network": files}, {"tls": trusting}),
        "allow_anyone": ({"network": {"allow_anyone": True}}, {}),
    }[reason]
    with scripted_server(**settings) as scripted:
        assert send(scripted, *ROUTES[0], host="api.example", **sent)[0] == 200
        assert send(scripted, *ROUTES[0], origin="https://evil.example", **sent)[0] == 403
        scraped = send(scripted, *ROUTES[2], host="evil.example")[0]
        assert scraped == (200 if reason == "allow_anyone" else 403)


@pytest.mark.parametrize("proxied", [False, True])
def test_a_pages_post_to_the_grpc_port_is_no_call_unless_it_came_as_grpc_web(scripted, proxied):
    headers = {"content-type": "text/plain", "sec-fetch-site": "cross-site"}
    headers |= {"x-grpc-web": "1"} if proxied else {}
    steps = scripted.model.steps
    with closing(GrpcCall(scripted.addresses["grpc"], GENERATE, **headers)) as call:
        call.send(build_request("Go", max_tokens=1).SerializeToString())
        assert (b"a web page may not" in call.wait_for_trailers()) != proxied
    assert (scripted.model.steps > steps) == proxied
