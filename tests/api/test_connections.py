"""Connections, uploads and log lines are bounded, and bad HTTP gets an answer."""

import gzip
import http.client
import json
import logging
import resource
import time
import zlib
from contextlib import ExitStack, closing, suppress

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

from harness.misbehaving import GENERATE, HEALTH, MILLION_STOPS, gzip_bomb
from harness.servers import Shortlist, eventually, fetch
from harness.sockets import GrpcCall, connect, idle_connections, is_closed, post
from shortlist import limits
from shortlist.api.grpc import server as rpc_server
from shortlist_client import CallError, build_request
from shortlist_client.v1.shortlist_pb2_grpc import ShortlistServiceStub
from tests.support.scripted import endless, scripted_server
from tests.support.tools import ENVIRONMENT

BODY = json.dumps({"prompt": "Go", "regex": "fine"}).encode()


def answer(connection):
    with connection, closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        return response.status, json.load(response)


def send(scripted, body, **headers):
    return answer(post(scripted.addresses["http"], body, content_length=len(body), **headers))


@pytest.mark.slow
def test_a_thousand_idle_connections_to_http_on_1024_descriptors_silence_no_port(tiny_model):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(4096, hard)), hard))
    options = ("--model", tiny_model, "--http", "127.0.0.1:0")
    env = ENVIRONMENT | {"SHORTLIST_TOKENS": "secret"}
    with (
        Shortlist(*options, env=env, program="tests.support.few_descriptors") as server,
        idle_connections(server.address("http"), 1000),
        idle_connections(server.address("metrics"), 100),
        idle_connections(server.address(), 300),
        server.client(token="secret", retries=0, timeout=5) as client,
    ):
        assert client.generate("a", regex="[ab]", checks="true").text
        request = post(
            server.address("http"), BODY, content_length=len(BODY), authorization="Bearer secret"
        )
        assert answer(request)[0] == 200
        assert server.metric("requests_total", outcome="ok") == 2
        assert len(server.events("at the limit of connections")) == 2
        assert len(server.events("too few file descriptors for --max-connections")) == 1
        assert len(server.events("loaded")) == 1 and len(server.log.splitlines()) == 7


def test_a_connection_that_asks_nothing_is_closed_and_one_that_is_busy_is_not(monkeypatch):
    monkeypatch.setattr(limits, "HEADER_SECONDS", 0.5)
    with scripted_server(network={"max_connections": 4}) as scripted, ExitStack() as stack:
        scripted.model.hold()
        busy = post(scripted.addresses["http"], BODY, content_length=len(BODY))
        eventually(lambda: scripted.metric("admitted"))
        addresses = [*scripted.addresses.values(), *[scripted.addresses["http"]] * 9]
        silent = [stack.enter_context(connect(address)) for address in addresses]
        silent[-1].sendall(b"GET /v1/models HTTP/1.1\r\nhost: ")
        eventually(lambda: all(map(is_closed, silent)), 10)
        scripted.model.release()
        assert answer(busy)[0] == 200


def test_a_connection_that_never_reads_gives_way_to_a_new_one():
    def is_served():
        with suppress(ConnectionError):
            return send(scripted, BODY)[0] == 200

    with (
        scripted_server(network={"max_connections": 1}) as scripted,
        connect(scripted.addresses["http"]) as deaf,
    ):
        deaf.settimeout(1)
        with pytest.raises(TimeoutError):
            deaf.sendall(b"GET / HTTP/1.1\r\nhost: x\r\n\r\n" * 1_000_000)
        eventually(is_served, 30)


def test_a_reflection_stream_may_stay_open(scripted, monkeypatch):
    def requests():
        for _ in range(2):
            yield ServerReflectionRequest(list_services="")
            time.sleep(0.3)

    monkeypatch.setattr(limits, "UPLOAD_SECONDS", 0.1)
    with grpc.insecure_channel(scripted.addresses["grpc"]) as channel:
        assert len(list(ServerReflectionStub(channel).ServerReflectionInfo(requests()))) == 2


def test_the_grpc_port_has_a_limit_on_connections():
    with (
        scripted_server(network={"max_connections": 4}) as scripted,
        idle_connections(scripted.addresses["grpc"], 10) as connections,
    ):
        eventually(lambda: sum(map(is_closed, connections)) == 6, 5)


def test_uploads_that_stop_short_give_way_to_whole_ones_and_then_time_out(monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_SECONDS", 1.5)
    with scripted_server(max_running=1, max_queued=15) as scripted, ExitStack() as stack:
        over_http = [post(scripted.addresses["http"], b"{", content_length=99) for _ in range(20)]
        eventually(lambda: scripted.metric("requests_total", outcome="overloaded") == 4)
        over_grpc = [
            stack.enter_context(closing(GrpcCall(scripted.addresses["grpc"], path)))
            for path in (GENERATE, HEALTH)
        ]
        for call in over_grpc:
            call.upload(claimed=200_000, sent=199_999)
        assert scripted.ask(endless, regex="a").best.valid and send(scripted, BODY)[0] == 200
        assert [answer(upload)[0] for upload in over_http] == [429] * 6 + [408] * 14
        assert all(b"did not arrive within 1.5 s" in c.wait_for_trailers() for c in over_grpc)


def test_one_tenants_uploads_push_out_none_of_anothers():
    with scripted_server(max_running=1, max_queued=0, tokens=["a", "b"]) as scripted:

        def begin(token):
            headers = {"content_length": len(BODY), "authorization": f"Bearer {token}"}
            return post(scripted.addresses["http"], BODY[:1], **headers)

        patient, flood = begin("a"), [begin("b") for _ in range(30)]
        eventually(lambda: scripted.metric("requests_total", outcome="overloaded") == 15)
        patient.sendall(BODY[1:])
        assert answer(patient)[0] == 200
        for upload in flood:
            upload.close()


def test_a_body_with_no_token_is_refused_before_it_is_inflated(monkeypatch):
    monkeypatch.setattr(zlib, "decompressobj", None)
    with scripted_server(tokens=["secret"]) as scripted:
        assert send(scripted, gzip_bomb(16), content_encoding="gzip")[0] == 401
        allowed = {"content_encoding": "gzip", "authorization": "Bearer secret"}
        assert send(scripted, gzip.compress(BODY), **allowed)[0] == 200  # In a worker.


def test_a_call_with_no_token_is_refused_before_its_message_is_read():
    with (
        scripted_server(tokens=["secret"]) as scripted,
        closing(GrpcCall(scripted.addresses["grpc"], GENERATE)) as call,
    ):
        assert call.upload(claimed=4 << 20, sent=4 << 20) < 1 << 17
        assert b"Bearer TOKEN" in call.wait_for_trailers()


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("gzip", gzip.compress(BODY, mtime=0)),  # Or its id differs between test processes.
        ("Deflate", zlib.compress(BODY)),
        ("deflate", zlib.compress(BODY, wbits=-15)),
        ("identity", BODY),
    ],
)
def test_a_compressed_body_is_read(scripted, encoding, body):
    assert send(scripted, body, content_encoding=encoding)[1]["choices"][0]["text"] == "fine"


@pytest.mark.parametrize(
    ("encoding", "body", "cause"),
    [
        ("gzip", BODY, "is labelled gzip, and is not"),
        ("gzip", gzip.compress(BODY)[:-9], "not one whole gzip stream"),
        ("gzip", gzip_bomb(16), "over the limit"),
        ("br", BODY, "'br'; it may be gzip or deflate"),
        ("", b" " * (limits.MAX_REQUEST_BYTES + 1), "over the limit"),
        ("", MILLION_STOPS, "1000000"),
    ],
    ids=range(6),
)
def test_a_body_that_cannot_be_read_is_a_400_that_says_why(scripted, encoding, body, cause):
    status, reply = send(scripted, body, content_encoding=encoding)
    assert status == 400 and cause in reply["error"]["message"]


@pytest.mark.parametrize("pause", [0, 0.1])
def test_a_bad_chunk_size_is_a_400_whenever_it_comes(scripted, pause):
    connection = connect(scripted.addresses["http"])
    head = (
        b"POST /v1/completions HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\n1\r\n{\r\n"
    )
    if pause:
        connection.sendall(head)
        time.sleep(pause)
    connection.sendall(b"zz\r\n" if pause else head + b"zz\r\n")
    status, reply = answer(connection)
    assert status == 400 and "chunk size" in reply["error"]["message"]


def test_a_large_request_is_not_parsed_in_the_servers_process(scripted, monkeypatch):
    monkeypatch.setattr("shortlist.api.requests.validated", None)
    monkeypatch.setattr("shortlist.api.http.body.validated", None)
    assert scripted.client.generate("Go", source="a " * 20_000, regex="fine").text == "fine"
    chat = json.dumps({"messages": [{"role": "user", "content": "Go"}], "regex": "fine"}).encode()
    assert send(scripted, chat + b" " * 20_000, route="/v1/chat/completions")[0] == 200
    assert send(scripted, chat, route="/v1/chat/completions")[0] == 500
    assert send(scripted, BODY)[0] == 200  # However small, it may hold many prompts.


@pytest.mark.parametrize("path", [GENERATE, HEALTH])
def test_bytes_that_are_no_message_are_an_invalid_argument(scripted, path):
    with grpc.insecure_channel(scripted.addresses["grpc"]) as channel:
        with pytest.raises(grpc.RpcError) as failure:
            channel.unary_unary(path)(b"\xff\xff\xff")
        assert failure.value.code() is grpc.StatusCode.INVALID_ARGUMENT
        assert HealthStub(channel).Check(HealthCheckRequest()).status == HealthCheckResponse.SERVING


def test_refusals_are_all_counted_and_only_some_logged(caplog):
    caplog.set_level(logging.INFO, "shortlist")
    with scripted_server(tokens=["secret"]) as scripted:
        for _ in range(150):
            with pytest.raises(CallError):
                scripted.client.server_info()
        assert scripted.metric("requests_total", outcome="unauthenticated") == 150
    assert caplog.messages.count("request") == 100


def test_known_labels_start_at_zero():
    with scripted_server() as scripted:
        lines = fetch(f"http://{scripted.addresses['metrics']}/metrics").splitlines()
    for route in ("Generate", "StreamGenerate", "/v1/chat/completions"):
        assert f'shortlist_requests_total{{outcome="internal",route="{route}"}} 0.0' in lines
    assert 'shortlist_candidates_total{model="scripted",verdict="invalid"} 0.0' in lines


def test_a_client_that_vanishes_has_its_call_cancelled_when_a_ping_goes_unanswered(monkeypatch):
    monkeypatch.setattr(rpc_server, "_SILENT_SECONDS", 1)
    monkeypatch.setattr(rpc_server, "_PING_SECONDS", 0.5)
    with scripted_server() as scripted:
        scripted.model.hold()
        with closing(GrpcCall(scripted.addresses["grpc"], GENERATE)) as vanished:
            vanished.send(build_request("Go").SerializeToString())
            # gRPC's own limit on a ping is a minute.
            eventually(lambda: scripted.metric("requests_total", outcome="cancelled"), 30)


@pytest.mark.slow
def test_a_stock_stub_that_keeps_pinging_is_not_sent_away(scripted):
    """gRPC's default ends the connection at the fourth ping, whatever the interval."""
    options = [("grpc.keepalive_time_ms", 1000), ("grpc.http2.max_pings_without_data", 0)]
    with grpc.insecure_channel(scripted.addresses["grpc"], options) as channel:
        scripted.model.hold()
        call = ShortlistServiceStub(channel).Generate.future(build_request("Go", regex="[ab]"))
        time.sleep(5.5)
        scripted.model.release()
        assert call.result().best.valid
