import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import openai
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from harness.misbehaving import HEALTH
from harness.servers import Shortlist, free_port, model_flags, require_all_free
from harness.soak import MODELS, Soak
from harness.sockets import GrpcCall
from shortlist_client import CallError, Client
from tests.support.scripted import endless, scripted_server
from tests.support.tools import ENVIRONMENT, shortlist, shortlist_process

LONG = {"regex": "[a-z]{4000}", "max_tokens": 4000, "n": 16}


def is_serving(address):
    with grpc.insecure_channel(address) as channel:
        reply = HealthStub(channel).Check(HealthCheckRequest(), wait_for_ready=True, timeout=60)
    return reply.status == HealthCheckResponse.SERVING


def code_of(call, *arguments, **options):
    with pytest.raises(CallError) as failure:
        call(*arguments, **options)
    return failure.value.code


def test_beyond_the_queue_calls_are_refused_at_once_and_admitted_ones_finish():
    with scripted_server(max_running=1, max_queued=2) as scripted:
        scripted.model.hold()
        streams = [scripted.stream(endless, max_tokens=5) for _ in range(3)]
        for stream in streams:
            next(stream)
        assert code_of(scripted.ask, endless) is grpc.StatusCode.RESOURCE_EXHAUSTED
        url = f"http://{scripted.addresses['http']}/v1"
        with pytest.raises(openai.RateLimitError):
            openai.OpenAI(base_url=url, api_key="x", max_retries=0).completions.create(
                model="", prompt="a"
            )
        assert scripted.client.server_info().limits.max_queued == 2
        scripted.model.release()
        assert [len(stream.answer().text) for stream in streams] == [5] * 3
        assert scripted.ask(endless, max_tokens=1).best.valid


def test_while_loading_it_is_not_serving_and_can_be_stopped(tmp_path):
    os.mkfifo(never := tmp_path / "never.gguf")
    address = f"127.0.0.1:{free_port()}"
    with Shortlist("--model", never, "--listen", address) as server:
        assert not is_serving(address)
        assert "loading" in shortlist("status", "--server", address, status=1).stderr
    assert server.process.returncode == 0


def test_a_drain_starts_with_not_serving_and_goaway_and_started_calls_finish():
    with scripted_server(network={"grace": 60}) as scripted:
        address = scripted.addresses["grpc"]
        with grpc.insecure_channel(address) as channel, closing(GrpcCall(address, HEALTH)) as raw:
            watch = HealthStub(channel).Watch(HealthCheckRequest())
            assert next(watch).status == HealthCheckResponse.SERVING
            scripted.model.hold()
            next(stream := scripted.stream(endless, regex="[ab]{9}"))
            scripted.server.stop()
            assert next(watch).status == HealthCheckResponse.NOT_SERVING
            raw.wait_for_goaway()
            assert watch.code() is grpc.StatusCode.UNAVAILABLE
        with Client(address, retries=0) as late:
            assert code_of(late.generate, "a") is grpc.StatusCode.UNAVAILABLE
        scripted.model.release()
        assert len(stream.answer().text) == 9


@pytest.mark.slow
def test_sigterm_lets_a_call_finish_cuts_one_that_outlasts_the_grace_and_exits_0(tiny_model):
    with Shortlist("--model", tiny_model, "--grace", 3, "--threads", 1) as server:
        client = server.client(retries=0)
        short, long = client.stream("a", regex="[a-z]{30}"), client.stream("a", **LONG)
        next(short), next(long)
        server.process.send_signal(signal.SIGTERM)
        assert len(short.answer().text) == 30
        assert code_of(long.answer) is grpc.StatusCode.UNAVAILABLE
        assert server.process.wait(30) == 0


def test_if_the_engine_dies_every_call_fails_and_the_process_exits_1(tiny_model):
    program = "tests.support.doomed"
    with Shortlist("--model", tiny_model, "--max-running", 1, program=program) as server:
        client = server.client(retries=0, timeout=30)
        with ThreadPoolExecutor(3) as pool:
            codes = set(pool.map(lambda _: code_of(client.generate, "a", **LONG), range(3)))
        assert codes == {grpc.StatusCode.UNAVAILABLE}
        assert server.process.wait(30) == 1 and "the disk fell off" in server.log


@pytest.mark.slow
@pytest.mark.parametrize("listener", ["listen", "http", "metrics"])
def test_a_port_in_use_is_one_line_and_status_1(server, tiny_model, listener):
    network = ("--listen", "127.0.0.1:0", f"--{listener}", server.address())
    (line,) = shortlist_process(
        "serve", "--model", tiny_model, *network, status=1
    ).stderr.splitlines()
    assert server.address() in line and "in use" in line


def test_a_client_waits_out_a_server_that_is_starting():
    address = f"127.0.0.1:{free_port()}"
    with Client(address, retries=30) as client, ThreadPoolExecutor(1) as pool:
        call = pool.submit(client.generate, "a", regex="late")
        threading.Event().wait(0.3)
        with scripted_server(network={"listen": address}):
            assert call.result().text == "late"


@pytest.mark.slow
def test_a_short_soak():
    options = *model_flags(MODELS), "--threads", 1
    with Shortlist(*options, env=ENVIRONMENT) as server, server.client() as client:
        (soak := Soak(client)).run(range(120), callers=32)
        require_all_free(server)
        assert not server.events("fault")
    expected = {"answered and replayed", "cancelled", "DEADLINE_EXCEEDED", "INVALID_ARGUMENT"}
    expected |= {"embedded", "reranked", "extracted and replayed"}
    assert expected <= soak.outcomes.keys()


def test_calls_that_are_still_being_judged_when_the_grace_ends_are_unavailable():
    with scripted_server() as scripted:
        streams = [
            scripted.stream(endless, n=128, max_tokens=9, checks=["true"] * 32) for _ in range(5)
        ]
        for stream in streams:
            next(stream)
        scripted.server.stop()
        assert {code_of(stream.answer) for stream in streams} == {grpc.StatusCode.UNAVAILABLE}
