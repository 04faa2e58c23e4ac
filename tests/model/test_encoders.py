"""Encoders, as GGUF files and converted. tests/converter holds them to sentence-transformers."""

import random
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from harness.servers import EMBEDDER, RERANKER
from shortlist.errors import SetupError
from shortlist.model.files.locate import locate
from shortlist.types.response import ModelKind, Replay
from tests.support.checkpoints import as_json, folder_of, safetensors
from tests.support.encoders import AS_RERANKER, encoder_files, modules, write_encoder
from tests.support.loading import loaded_model
from tests.support.tiny_models import write_tiny_model

TEXTS = ["a b c", "d", "", "aa b " * 5, "A [SEP] z"]


@pytest.fixture
def tmp_path(tmp_path, monkeypatch):
    """A test with files of its own has a cache of its own."""
    monkeypatch.setenv("SHORTLIST_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path


def inputs_of(context, texts, query="a d"):
    framing = context.framing
    if context.is_reranker:
        return [framing.pair(framing.read(query), framing.read(text)) for text in texts]
    return [framing.single(framing.read(text)) for text in texts]


def outputs_of(reference, texts=TEXTS, **settings):
    with loaded_model(reference, **settings) as model:
        return np.array(model.context.encode(inputs_of(model.context, texts)))


@contextmanager
def refused(problem):
    with pytest.raises(SetupError) as caught:
        yield
    assert problem in str(caught.value)


@pytest.mark.parametrize("reference", [EMBEDDER, RERANKER])
def test_a_real_texts_bits_depend_neither_on_its_neighbours_nor_on_the_threads(reference):
    chance, words = (
        random.Random(0),
        ["the", "cat", "sat", "on", "a", "mat,", "über", "東京", "quickly", "42"],
    )
    texts = [" ".join(chance.choices(words, k=chance.randrange(30))) for _ in range(24)]
    with loaded_model(reference) as one, loaded_model(reference, threads=2) as two:
        assert one.info.replay is Replay.EXACT and one.info.name.endswith("-F16")
        assert one.info.fingerprint == two.info.fingerprint
        inputs = inputs_of(one.context, texts)
        alone = [one.context.encode([each])[0] for each in inputs]
        for _ in range(10):
            batch = chance.sample(range(len(texts)), chance.randint(2, 5))
            together = two.context.encode([inputs[at] for at in batch])
            assert np.array_equal(together, [alone[at] for at in batch])


def test_real_models_have_the_lengths_that_their_files_state():
    with loaded_model(EMBEDDER) as embedder, loaded_model(RERANKER) as reranker:
        assert (embedder.info.context_tokens, embedder.info.dimensions) == (256, 384)
        assert (reranker.info.context_tokens, reranker.info.kind) == (512, ModelKind.RERANKER)
        assert 0.9 < embedder.spread < 1


@pytest.mark.parametrize("pooling", ["mean", "cls", "lasttoken"])
def test_a_gguf_embedding_model_gives_what_its_conversion_does(tmp_path, pooling):
    file = write_encoder(tmp_path / "e.gguf", pooling=pooling.removesuffix("token").upper())
    converted = outputs_of(f"{folder_of(encoder_files(pooling), tmp_path / 'e')}:F32")
    np.testing.assert_allclose(outputs_of(file), converted, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(converted, axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(outputs_of(file, replay="fast"), converted, atol=5e-3)


def test_each_pooling_gives_another_vector_and_the_default_is_the_mean(tmp_path):
    kinds = ("MEAN", "CLS", "LAST", None)
    found = [outputs_of(write_encoder(tmp_path / f"{k}.gguf", pooling=k)).tobytes() for k in kinds]
    assert len({*found}) == 3 and found[0] == found[-1]


def test_a_model_without_a_normalize_step_is_not_normalized(tmp_path):
    files = encoder_files("mean")
    normalized = outputs_of(folder_of(files, tmp_path / "a"))
    plain = outputs_of(
        folder_of(files | {"modules.json": modules("Transformer", "Pooling")}, tmp_path / "b")
    )
    lengths = np.linalg.norm(plain, axis=1, keepdims=True)
    assert lengths.min() > 2 and np.allclose(plain / lengths, normalized, atol=1e-6)


def test_a_gguf_reranker_gives_the_logit_of_which_its_conversion_takes_the_sigmoid(tmp_path):
    logits = outputs_of(write_encoder(tmp_path / "r.gguf", is_reranker=True))
    chances = outputs_of(f"{folder_of(encoder_files(**AS_RERANKER), tmp_path / 'r')}:F32")
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), chances, atol=1e-6)
    assert len({*logits.ravel()}) == len(TEXTS)


@pytest.mark.parametrize("is_converted", [True, False])
def test_a_special_token_in_a_text_is_plain_text(tmp_path, is_converted):
    converted = folder_of(encoder_files(), tmp_path / "e")
    with loaded_model(converted if is_converted else write_encoder(tmp_path / "e.gguf")) as model:
        assert model.context.framing.tokenize("[SEP]") == model.context.framing.tokenize("[ sep ]")


def test_a_decoder_that_embeds_is_an_embedding_model(tmp_path):
    path = write_tiny_model(tmp_path / "q.gguf", "qwen3", pooling="LAST")
    with loaded_model(path) as model:
        assert (model.info.kind, model.info.replay) == (ModelKind.EMBEDDER, Replay.EXACT)
        inputs = inputs_of(model.context, TEXTS)
        together = model.context.encode(inputs)
        assert np.array_equal(together, [model.context.encode([each])[0] for each in inputs])
        assert len({each.tobytes() for each in together}) == len(TEXTS)


def test_a_reranker_that_lost_its_pooler_is_refused(tmp_path):
    path = write_encoder(tmp_path / "r.gguf", is_reranker=True, without=["cls.weight", "cls.bias"])
    with refused("lacks a layer of the reranker's head"):
        outputs_of(path)


def test_an_encoders_default_format_is_not_whichever_was_converted_before(tmp_path):
    folder = folder_of(encoder_files(), tmp_path / "e")
    assert [locate(each).name for each in (f"{folder}:Q8_0", folder)] == [
        "e-Q8_0.gguf",
        "e-F16.gguf",
    ]


def test_a_stated_length_cuts_the_positions(tmp_path):
    files = encoder_files() | {"sentence_bert_config.json": as_json({"max_seq_length": 9})}
    with loaded_model(folder_of(files, tmp_path / "e")) as model:
        assert model.info.context_tokens == 9


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        (encoder_files(model_type="mpnet"), "the model_type 'mpnet', only these"),
        (encoder_files(hidden_act="relu"), "the activation 'relu'"),
        (encoder_files(position_embedding_type="relative_key"), "'relative_key' positions"),
        (encoder_files(architectures=["BertForTokenClassification"]), "neither embeds nor reranks"),
        (encoder_files(**AS_RERANKER | {"id2label": {"0": "", "1": ""}}), "2 labels"),
        (encoder_files() | {"config.json": encoder_files(**AS_RERANKER)["config.json"]}, "pooler"),
        (encoder_files(num_attention_heads=5), "does not divide"),
        (encoder_files(vocab_size=5), "config.json's vocab_size is 5"),
        (encoder_files(hidden_size=64), "in the shape"),
        (encoder_files("max"), "the pooling [max]"),
        (encoder_files(["mean", "cls"]), "the pooling [mean, cls]"),
        (encoder_files("mean") | {"1_Pooling/config.json": None}, "no 1_Pooling/config.json"),
        (encoder_files() | {"modules.json": modules("Transformer", "Pooling", "Dense")}, "Dense"),
        (encoder_files() | {"modules.json": b"{}"}, "modules.json"),
        (encoder_files() | {"tokenizer.json": None}, "no tokenizer.json"),
        (encoder_files() | {"tokenizer.json": b"{"}, "cannot read"),
        (encoder_files() | {"model.safetensors": safetensors({"x": [1]})}, "has no place"),
        (
            encoder_files()
            | {
                "config_sentence_transformers.json": as_json(
                    {"default_prompt_name": "query", "prompts": {"query": "query: "}}
                )
            },
            "a default prompt",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_checkpoint_that_would_convert_wrongly_is_refused(tmp_path, files, problem):
    with refused(problem):
        locate(folder_of(files, tmp_path / "e"))
    assert not [*Path(tmp_path, "cache").rglob("*.gguf")]
