"""Several models in one server: their names, their reports, and what they do to each other."""

import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

import shortlist
from harness.servers import EMBEDDER, RERANKER, Shortlist, eventually, fetch, model_flags
from shortlist.errors import SetupError
from shortlist.model import loading
from shortlist.server import parts
from shortlist.server.naming import Named, listed_in, named_references
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support import tools
from tests.support.encoders import write_encoder
from tests.support.scripted import endless, saying
from tests.support.several import refusal, several_models
from tests.support.tiny_models import write_tiny_model


@pytest.fixture(scope="module")
def several():
    with several_models() as several:
        yield several


def test_a_request_names_its_model_and_the_response_says_which_answered(several):
    several.large.script = saying({"large": 1})
    for name, answered, fingerprint in ((None, "scripted", "f"), ("large", "large", "flarge")):
        response = several.ask(saying({"scripted": 1}), model=name)
        assert (response.best.text, response.model) == (answered, answered)
        assert response.fingerprint == fingerprint
    started = next(several.stream(endless, model="large"))
    assert (started.model, started.fingerprint) == ("large", "flarge")


def test_every_call_takes_a_model_and_refuses_an_unknown_one_with_the_list(several):
    client, expected = several.client, "but no model that generates has that name"
    expected += "; use scripted, large, or load it with another --model"
    for name in ("nobody", "embedder"):
        for call in (client.generate, client.render_prompt, client.extract):
            assert refusal(call, "a", schema={}, model=name) == f"model: is {name!r}, {expected}"
        assert expected in refusal(client.rank, "a", ["b"], model=name)
        assert expected in refusal(client.check_constraint, regex="a", model=name)
    assert "has that name; use embedder," in refusal(client.embed, ["a"], model="large")
    assert "use scripted, large, embedder, reranker" in refusal(client.server_info, model="x")


def test_a_server_says_which_kind_of_model_it_lacks(scripted):
    assert "has no embedding model, only scripted" in refusal(scripted.client.embed, ["a"])
    assert "has no reranker" in refusal(scripted.client.rerank, "a", ["a"])
    assert "selection.reranker: this server" in refusal(scripted.client.generate, "a", reranker="r")


def test_the_server_describes_each_model(several):
    info, large = several.client.server_info(), several.client.server_info(model="large")
    assert [(each.name, pb.ModelKind.Name(each.kind), each.dimensions) for each in info.models] == [
        ("scripted", "MODEL_KIND_GENERATOR", 0),
        ("large", "MODEL_KIND_GENERATOR", 0),
        ("embedder", "MODEL_KIND_EMBEDDER", 4),
        ("reranker", "MODEL_KIND_RERANKER", 0),
    ]
    assert (info.model, info.limits.context_tokens) == ("scripted", 4096)
    assert (large.model, large.model_digest, large.limits.context_tokens) == (
        "large",
        "dlarge",
        2048,
    )


def test_each_model_has_its_own_prefix_cache(several):
    prompt = "A prompt that only this test sends. " * 3
    asked = (several.ask(endless, prompt, model=m, max_tokens=1) for m in ("large", None, "large"))
    assert [each.usage.cached_prompt_tokens > 90 for each in asked] == [False, False, True]


def test_the_metrics_and_the_log_give_each_model_its_own_tokens(caplog):
    with several_models() as several, caplog.at_level(logging.INFO, "shortlist"):
        assert 'shortlist_running{model="reranker"} 0.0' in fetch(
            f"http://{several.addresses['metrics']}"
        )
        several.large.script = saying({"abc": 1})
        several.ask(saying({"a": 1}), checks="text != 'a'", escalate="large", reranker="reranker")
        several.client.embed(["ab", "c"])
        eventually(lambda: several.metric("request_seconds_count") == 2)
        counts = {
            (name, model): several.metric(f"{name}_tokens_total", model=model)
            for name in ("completion", "encoded")
            for model in ("scripted", "large", "embedder", "reranker")
        }
    assert {key: count for key, count in counts.items() if count} == {
        ("completion", "scripted"): 2,
        ("completion", "large"): 4,
        ("encoded", "embedder"): 5,
        ("encoded", "reranker"): 7,
    }
    generated, embedded = (each.facts for each in caplog.records if each.message == "request")
    assert (generated["model"], generated["other_models"]) == ("large", ["reranker", "scripted"])
    assert (embedded["model"], embedded["texts"], embedded["tokens"]) == ("embedder", 2, 5)


def test_a_quick_call_ends_while_another_models_long_one_goes_on(several):
    several.large.script = endless
    with several.stream(endless, model="large", regex="[ab]{2000}", n=8, max_tokens=2000) as long:
        next(long), next(long)
        assert several.ask(saying({"quick": 1})).best.text == "quick"
        assert several.client.embed(["ab"]) == [[1, 1, 0, 1]]
        assert several.metric("running", model="large") == 1


def test_two_models_add_up_their_places_in_the_queue():
    with several_models(max_running=1, max_queued=1) as several, ExitStack() as streams:
        several.model.hold()
        for _ in range(3):
            next(streams.enter_context(several.stream(endless)))
        with pytest.raises(Exception, match="its limit of 2 running and 1 queued"):
            several.client.embed(["a"])


@pytest.mark.slow
def test_a_seed_gives_the_same_bits_beside_other_busy_models_on_one_set_of_threads(
    client, model_path, tiny_model
):
    def call(client, seed, **model):
        asked = {"n": 4, "seed": seed, "max_tokens": 12, "token_logprobs": True}
        response = client.generate(f"Name {seed} fruits.", **asked, **model).response
        return response.fingerprint, response.candidates

    models = [EMBEDDER, f"tiny={tiny_model}", f"real={model_path}", RERANKER]
    flags = model_flags(models)
    with Shortlist(*flags, "--threads", 2, env=tools.ENVIRONMENT) as server, server.client() as own:
        others = [
            lambda: own.embed(["a b c " * 20] * 50),
            lambda: own.rerank("a", ["b c " * 20] * 50),
            lambda: own.generate("a", model="tiny", regex="[a-z]{200}", n=4),
        ]
        with ThreadPoolExecutor(8) as pool:
            busy = [pool.submit(each) for each in others * 2]
            crowded = [*pool.map(lambda seed: call(own, seed, model="real"), range(6))]
        assert all(each.result() for each in busy)
        assert crowded == [call(client, seed) for seed in range(6)]
        assert call(own, 0, model=str(model_path)) == crowded[0]
        threads = psutil.Process(server.process.pid).threads()
        assert (
            sum(each.user_time > 0.25 * max(t.user_time for t in threads) for each in threads) <= 3
        )
        assert [each["model"] for each in server.events("loaded")][1:3] == ["tiny", "real"]
        assert server.events("ready")[0]["model"] == "tiny"
        assert re.findall(
            r"SERVING (\S+)", tools.shortlist("status", "--server", server.address()).stdout
        ) == [*("tiny", "all-MiniLM-L6-v2-F16", "real", "ms-marco-MiniLM-L6-v2-F16")]


def test_a_server_may_have_only_encoders(tmp_path):
    with shortlist.local([write_encoder(tmp_path / "e.gguf")], threads=1) as client:
        assert len(client.embed(["a b " * 10] * 1000)) == 1000  # A worker reads so large a request.
        assert client.server_info().model == "e"
        assert "has no model that generates, only e" in refusal(client.generate, "a")


def test_the_chat_template_is_for_the_first_model_that_generates(tiny_model, tmp_path):
    models = [write_encoder(tmp_path / "e.gguf"), f"a={tiny_model}", f"b={tiny_model}"]
    with shortlist.local(models, chat_template="chatml", threads=1) as client:
        first, second = (client.render_prompt("Hi", model=name).text for name in "ab")
        assert "<|im_start|>" in first and "<|im_start|>" not in second


def test_a_value_is_a_reference_with_or_without_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lr=0.1,wd=0").mkdir()
    given = ["a=b.gguf", "org/x-1.5=hf:o/r:Q4_0", "hf:o/r:a=b.gguf", "./a=b", "lr=0.1,wd=0:F16"]
    assert named_references(given) == [
        *(Named("a", "b.gguf"), Named("org/x-1.5", "hf:o/r:Q4_0")),
        *(Named("", each) for each in given[2:]),
    ]
    assert listed_in("my models/a.gguf, b=hf:o/r") == ["my models/a.gguf", "b=hf:o/r"]
    assert listed_in("lr=0.1,wd=0") == ["lr=0.1,wd=0"]


@pytest.mark.parametrize(
    ("models", "problem"),
    [
        ([], "an empty list"),
        ([3], "model is"),
        (["a="], "names no file"),
        (["a=x", "a=y"], "2 models are called a"),
        (["none=x"], "cannot be called 'none'"),
        ([f"{'a' * 129}=x"], "a limit of 128 characters"),
        ([*map(str, range(17))], "the limit is 16"),
    ],
)
def test_bad_names_are_refused_before_any_model_is_fetched(models, problem):
    with pytest.raises(SetupError, match=problem), shortlist.local(models):
        pass


def test_two_files_of_one_name_need_names(tiny_model, tmp_path):
    twin = write_tiny_model(tmp_path / tiny_model.name, "llama")
    with pytest.raises(SetupError, match="2 models are called tiny; give each a name"):
        shortlist.local([tiny_model, twin]).__enter__()


def test_the_variable_may_list_models_whose_paths_have_spaces(tiny_model, tmp_path):
    (path := tmp_path / "my model.gguf").symlink_to(tiny_model)
    env = {"SHORTLIST_MODEL": f"{path},b={tiny_model}"}
    flags = "--regex", "a", "--check", "false", "--escalate", "b", "--json"
    assert (
        json.loads(tools.shortlist("generate", "Go", *flags, env=env, status=3).stdout)["model"]
        == "b"
    )


def test_models_that_fit_only_one_at_a_time_are_refused_before_any_loads(tiny_model, monkeypatch):
    size = tiny_model.stat().st_size
    monkeypatch.setattr(parts, "usable_memory", lambda: int(loading._needed(size * 1.5)))
    monkeypatch.setattr(loading, "load", None)
    twin = tiny_model.with_name("twin.gguf")
    twin.hardlink_to(tiny_model)
    with pytest.raises(SetupError, match=r"will not fit in memory together.*tiny has .* twin has"):
        shortlist.local([tiny_model, twin]).__enter__()
    with pytest.raises(SetupError, match="will not fit in memory together"):
        shortlist.local([f"a={tiny_model}", f"b={tiny_model}"]).__enter__()


@pytest.mark.parametrize(("cache_mb", "warns"), [(1, False), (512, True)])
def test_caches_that_will_not_fit_get_a_warning(tiny_model, monkeypatch, caplog, cache_mb, warns):
    monkeypatch.setattr(parts, "usable_memory", lambda: 1 << 30)
    with shortlist.local([f"a={tiny_model}", f"b={tiny_model}"], cache_mb=cache_mb, threads=1):
        assert ("once their caches are full" in caplog.text) == warns
