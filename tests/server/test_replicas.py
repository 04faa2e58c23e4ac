"""Two replicas behind HAProxy, and under Ray Serve. One is killed or frozen under load."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import psutil
import pytest

from harness.servers import ROOT, Process, Shortlist, eventually, free_port, haproxy
from shortlist_client import CallError, Client, Delta
from tests.support.encoders import write_encoder
from tests.support.scripted import scripted_server
from tests.support.tools import ENVIRONMENT, require, skip_outside_ci

pytestmark = pytest.mark.slow

# With clusters off, Ray keeps its own services on loopback.
SWITCHED_OFF_IN_RAY = (
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER",
    "RAY_USAGE_STATS_ENABLED",
    "RAY_DEDUP_LOGS",
)
OPTIONS = {"regex": "[a-z]{200}", "n": 2}


@pytest.fixture(scope="module")
def expected(tiny_model):
    """What each seed gives on an undisturbed server."""
    with Shortlist("--model", tiny_model, "--threads", 1) as server, server.client() as client:
        return [
            client.generate("a", seed=seed, **OPTIONS).response.candidates for seed in range(24)
        ]


def assert_survives(kill, client, expected):
    def call(seed):
        return client.generate("a", seed=seed, prefix=str(seed), **OPTIONS).response.candidates

    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(call, seed) for seed in range(len(expected))]
        calls[0].result()
        kill()
        assert not calls[-1].done()
        assert [call.result() for call in calls] == expected


def test_behind_haproxy(tiny_model, expected):
    require("haproxy")
    options = ("--model", tiny_model, "--threads", 1)
    with (
        Shortlist(*options) as first,
        Shortlist(*options) as second,
        haproxy([first.address(), second.address()]) as address,
        Client(address) as client,
    ):

        def spread(prefixes):
            before = [r.metric("requests_total", route="Generate") for r in (first, second)]
            for prefix in prefixes:
                client.generate("a", regex="a", prefix=prefix)
            after = [r.metric("requests_total", route="Generate") for r in (first, second)]
            return sorted(b - a for a, b in zip(before, after, strict=True))

        assert spread(["one system prompt"] * 10) == [0, 10]
        assert spread([None] * 10) == [5, 5]
        assert spread(map(str, range(20)))[0] > 0
        assert_survives(first.process.kill, client, expected)


def test_haproxy_sends_nothing_to_a_replica_that_is_not_serving(tiny_model):
    require("haproxy")
    options = ("--model", tiny_model, "--threads", 1)
    with (
        Shortlist(*options, "--grace", 60) as draining,
        Shortlist(*options) as second,
        haproxy([draining.address(), second.address()]) as address,
        Client(address, retries=0) as client,
        draining.client() as direct,
        direct.stream("a", regex="[a-z]{4000}", max_tokens=4000, n=64) as keeping_it_alive,
    ):

        def four_calls_succeed():
            with suppress(CallError):
                return all(client.server_info() for _ in range(4))

        next(keeping_it_alive)
        draining.process.terminate()
        eventually(lambda: draining.events("draining"))
        eventually(four_calls_succeed, 10)
        assert draining.process.poll() is None


def test_haproxy_ends_the_calls_of_a_frozen_replica_and_lets_a_draining_one_finish(tiny_model):
    require("haproxy")
    with (
        Shortlist("--model", tiny_model, "--threads", 1) as frozen,
        scripted_server(network={"grace": 60}) as healthy,
        haproxy([frozen.address(), healthy.addresses["grpc"]], FROZEN_SECONDS="0") as address,
        Client(address, timeout=60) as client,
        ThreadPoolExecutor(12) as pool,
    ):
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            prefixes = [None, None, *map(str, range(10))]  # For both of the file's backends.
            answers = pool.map(lambda each: client.generate("a", regex="a", prefix=each), prefixes)
            assert [answer.text for answer in answers] == ["a"] * 12
        finally:
            frozen.process.kill()

        healthy.model.hold()
        next(stream := client.stream("a", regex="[ab]{9}"))
        healthy.server.stop()
        time.sleep(4)  # Two health checks fail, and then frozen.lua looks.
        healthy.model.release()
        assert len(stream.answer().text) == 9


def test_under_ray_serve(tiny_model, expected, tmp_path):
    try:
        import ray  # noqa: F401
    except ImportError:
        skip_outside_ci("needs the ray extra")
    port = free_port()
    (tokens := tmp_path / "tokens.txt").write_text("secret")
    command = [sys.executable, "-m", "tests.support.ray_cluster", ROOT / "deploy/ray-serve.yaml"]
    # Without this file, Ray asks the clouds' metadata addresses where it is, even with stats off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    env = ENVIRONMENT | dict.fromkeys(SWITCHED_OFF_IN_RAY, "0") | {"HOME": str(tmp_path)}
    with (
        Process(
            [*command, tiny_model, write_encoder(tmp_path / "e.gguf"), tokens, port], env
        ) as cluster,
        Client(f"127.0.0.1:{port}", retries=10, token="secret") as client,
    ):
        cluster.wait_for(lambda: "cluster is ready" in cluster.log)

        def replicas():
            family = psutil.Process(cluster.process.pid).children(recursive=True)
            with suppress(psutil.Error):
                return [p for p in family if "ServeReplica:shortlist" in " ".join(p.cmdline())]
            return []

        with Client(f"127.0.0.1:{port}") as stranger:
            for call in (stranger.server_info, lambda: next(stranger.stream("a"))):
                with pytest.raises(CallError, match="UNAUTHENTICATED"):
                    call()

        stream = client.stream("a", seed=0, **OPTIONS)
        text = "".join(e.text for e in stream if isinstance(e, Delta) and e.index == 0)
        assert text == expected[0][0].text and stream.answer().response.candidates == expected[0]
        assert client.check_constraint(schema={"uniqueItems": True}) == ["/uniqueItems"]
        assert [len(each) for each in client.embed(["a", "b c"], model="e")] == [32, 32]
        assert client.server_info(model="e").limits.context_tokens == 32
        extraction = client.extract("a b\n\n" * 20, schema={"const": 1}, n=1, piece_tokens=16)
        assert extraction.value == 1 and len(extraction.response.pieces) > 1
        with pytest.raises(CallError, match="document: is empty"):
            client.extract(" ", schema={"const": 1})
        for call in (client.generate, lambda *a, **o: next(client.stream(*a, **o))):
            with pytest.raises(CallError) as refusal:
                call("a", top_p=2)
            assert refusal.value.code is grpc.StatusCode.INVALID_ARGUMENT
            assert refusal.value.field == "sampling.top_p"

        endless = {"regex": "[a-z]{4000}", "max_tokens": 4000, "n": 64}
        with client.stream("a", **endless) as stream:
            next(stream)
        with pytest.raises(CallError, match="DEADLINE_EXCEEDED"):
            client.generate("a", timeout=1, **endless)
        eventually(lambda: cluster.log.count('"outcome": "cancelled"') == 2)

        victim, _ = eventually(replicas)
        assert_survives(lambda: os.kill(victim.pid, signal.SIGKILL), client, expected)
        cluster.process.send_signal(signal.SIGUSR1)
        eventually(lambda: len(set(replicas()) - {victim}) == 2, 120)

        cluster.wait_for(lambda: "second is ready" in cluster.log)
        for name, token, max_running in (("second", None, 1), ("shortlist", "secret", 16)):
            metadata = {"application": name}
            with Client(f"127.0.0.1:{port}", token=token, metadata=metadata) as addressed:
                assert addressed.server_info().limits.max_running == max_running
        with pytest.raises(CallError, match="NOT_FOUND"):
            client.server_info()
