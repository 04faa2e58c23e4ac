"""All three clients reach, share and leave servers in the same ways."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import grpc
import pytest
import trustme

from harness.servers import free_port
from tests.clients.drivers import LANGUAGES, case, essence
from tests.clients.peers import NameServer, Relay, silent_address, stand_in
from tests.support.scripted import logits_for, scripted_server

IMPATIENT = dict.fromkeys(
    ("grpc.keepalive_time_ms", "grpc.keepalive_timeout_ms", "grpc.min_reconnect_backoff_ms"), 1000
)


def plan_for(address, calls=1, mode="unary", **settings):
    return {"address": address, "retries": 0, "cases": [case(mode)] * calls, **settings}


def said(outcomes):
    """Each call's text, or its status."""
    return [outcome.get("code") or essence(outcome).best.text for outcome in outcomes]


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


@pytest.mark.slow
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
