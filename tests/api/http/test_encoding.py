"""/v1/embeddings, /v1/rerank, and the names of models over HTTP."""

import json
from urllib.error import HTTPError

import openai
import pytest

from harness.servers import fetch
from shortlist.api.http import openai_tokens
from tests.support.scripted import saying, scripted_server
from tests.support.scripted_encoder import ScriptedEncoder, letters
from tests.support.several import several_models
from tests.support.strict import connect

GO = [{"role": "user", "content": "Go"}]


@pytest.fixture(scope="module")
def several():
    with several_models() as several:
        yield several


@pytest.fixture
def api(several):
    with connect(several.addresses["http"]) as api:
        yield api


@pytest.fixture
def post(several):
    return lambda path, **body: json.loads(fetch(f"http://{several.addresses['http']}{path}", body))


def error_of(post, path, **body):
    with pytest.raises(HTTPError) as failure:
        post(path, **body)
    with failure.value as reply:
        assert reply.code == 400
        return json.load(reply)["error"]


@pytest.mark.parametrize("format", [openai.omit, "float"])
def test_openais_sdk_gets_the_vectors_as_base64_or_floats(api, format):
    texts = ["ab", "", "ccc"]
    reply = api.embeddings.create(model="any", input=texts, encoding_format=format, user="u")
    assert [(each.index, each.embedding) for each in reply.data] == [
        *enumerate(map(letters, texts))
    ]
    assert (reply.model, reply.usage.prompt_tokens, reply.usage.total_tokens) == ("embedder", 8, 8)
    assert api.embeddings.create(model="any", input="a", dimensions=4).data[0].embedding == letters(
        "a"
    )


def test_openais_tokens_are_read_as_the_text_that_they_spell(post, several):
    banana, umlaut = [88847, 22239], [127, 120]  # By cl100k_base. Each of the last two is a byte.
    for given in (banana, [banana, umlaut]):
        several.embedder.batches.clear()
        post("/v1/embeddings", input=given)
    assert several.embedder.texts == ["banana cab", "ü"]
    for others in ([101, 7592, 102], [200_000], [-1], [1.5]):  # The first are BERT's for "hello".
        error = error_of(post, "/v1/embeddings", input=[banana, others])
        assert error["param"] == "input[1]" and "check_embedding_ctx_length" in error["message"]


def test_without_the_vocabulary_tokens_are_refused_with_advice(post, monkeypatch, caplog):
    monkeypatch.setattr(openai_tokens, "_pieces", [])
    monkeypatch.setattr(openai_tokens, "_SHA_256", "another")
    monkeypatch.setattr(openai_tokens, "_fetch", openai_tokens._fetch.__wrapped__)
    error = error_of(post, "/v1/embeddings", input=[1])
    assert (
        "could not fetch" in error["message"] and "check_embedding_ctx_length" in error["message"]
    )
    assert "its vocabulary has changed" in caplog.text


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank", "/rerank", "/v1/reranking"])
def test_rerank_has_the_shape_of_coheres_and_jinas(post, path):
    documents = ["z", {"text": "y x", "title": "ignored"}, "x"]
    reply = post(
        path, model="any", query="x y", documents=documents, top_n=2, return_documents=True
    )
    assert reply["results"] == [
        {"index": 1, "relevance_score": 2, "document": {"text": "y x"}},
        {"index": 2, "relevance_score": 1, "document": {"text": "x"}},
    ]
    assert (reply["model"], reply["usage"]["total_tokens"]) == ("reranker", 20)
    plain = post(path, query="x", documents=documents, top_n=9)["results"]
    assert [sorted(each) for each in plain] == [["index", "relevance_score"]] * 3


@pytest.mark.parametrize(
    "asking",
    [{"truncate": True}, {"truncate": "END"}, {"truncation": True}, {"truncate_prompt_tokens": -1}],
)
def test_each_servers_way_to_ask_for_truncation_works(post, asking):
    texts = ["a", "b" * 99]
    error = error_of(post, "/v1/embeddings", input=texts)
    assert (error["param"], error["code"]) == ("input[1]", "context_length_exceeded")
    assert error_of(post, "/v1/rerank", query="q", documents=texts)["param"] == "documents[1]"
    for path, body in (
        ("embeddings", {"input": texts}),
        ("rerank", {"query": "q", "documents": texts}),
    ):
        about = post(f"/v1/{path}", **body, **asking)["shortlist"]
        assert (about["truncated"], about["warnings"]) == ([1], [])


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({}, "input"),
        ({"input": []}, "input"),
        ({"input": 3}, "input"),
        ({"input": ["a", None]}, "input[1]"),
        ({"input": ["a", [1]]}, "input[1]"),
        ({"input": [[1], "a"]}, "input[1]"),
        ({"input": "\ud800"}, "input"),
        ({"input": "a" * 99}, "input"),
        ({"input": [""] * 2049}, "input"),
        ({"input": "a", "dimensions": 2}, "dimensions"),
        ({"input": "a", "encoding_format": "int8"}, "encoding_format"),
        ({"input": "a", "truncate": "START"}, "truncate"),
        ({"input": "a", "trucate": True}, "trucate"),
        ({"query": "q"}, "documents"),
        ({"query": "q", "documents": []}, "documents"),
        ({"query": "", "documents": ["a"]}, "query"),
        ({"query": "q", "documents": [{"title": "a"}]}, "documents[0].text"),
        ({"query": "q", "documents": ["a"], "top_n": 0}, "top_n"),
        ({"query": "q", "documents": ["a"], "rank_fields": ["title"]}, "rank_fields"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_refusal_names_the_callers_field(post, body, param):
    path = "/v1/rerank" if "query" in body else "/v1/embeddings"
    assert error_of(post, path, **body)["param"] == param


def test_an_unknown_field_gets_a_warning(post):
    assert post("/v1/embeddings", input="a", input_type="query")["shortlist"]["warnings"] == [
        "ignored input_type: it is not a field that this server knows"
    ]


def test_among_several_models_the_name_counts_and_an_unknown_one_gets_the_list(several, api):
    several.model.script, several.large.script = saying({"scripted": 1}), saying({"large": 1})
    assert [each.id for each in api.models.list()] == ["scripted", "large", "embedder", "reranker"]
    assert api.models.retrieve("embedder").shortlist["dimensions"] == 4
    for name in ("scripted", "large"):
        reply = api.chat.completions.create(model=name, messages=GO)
        assert reply.model == reply.choices[0].message.content == name
        assert api.responses.create(model=name, input="Go").model == name
        assert {
            each.model for each in api.completions.create(model=name, prompt="Go", stream=True)
        } == {name}
    for call in (
        lambda: api.chat.completions.create(model="gpt", messages=GO, stream=True),
        lambda: api.models.retrieve("gpt"),
    ):
        with pytest.raises(openai.NotFoundError, match="use scripted, large") as caught:
            call()
        assert caught.value.code == "model_not_found"


def test_any_name_leads_to_the_only_model_of_a_kind():
    others = {"one": ScriptedEncoder(), "two": ScriptedEncoder(lambda text: [2])}
    with (
        scripted_server(others=others, script=saying({"a": 1})) as s,
        connect(s.addresses["http"]) as api,
    ):
        for name in ("gpt", "one"):
            assert api.chat.completions.create(model=name, messages=GO).model == "scripted"
        assert api.models.retrieve("gpt").id == "scripted"
        assert api.embeddings.create(model="two", input="a").data[0].embedding == [2]
        with pytest.raises(openai.NotFoundError, match="use one, two"):
            api.embeddings.create(model="three", input="a")
