"""Encoders against sentence-transformers, through a server, in `make test-converter`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download

import shortlist
from harness.sentence_references import (
    AWKWARD_TEXTS,
    TORCH_PYTHON,
    convert_with_llama_cpp,
    cosines,
    reference,
)
from harness.servers import EMBEDDER, RERANKER, ROOT
from tests.support.tools import run

pytestmark = pytest.mark.timeout(900)

PASSAGES = [each for each in (ROOT / "examples/minutes.md").read_text().split("\n\n") if each]
TEXTS = [*AWKWARD_TEXTS, *PASSAGES]
QUERIES = ["Who gets plot 12?", "Who is the treasurer?", "Wo ist das Café?", "Is it tea? " * 200]
SHAPE = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
TINY = {
    "roberta reranker": ("AutoModelForSequenceClassification", "roberta", {"num_labels": 1}),
    "xlm-roberta": ("AutoModelForMaskedLM", "xlm-roberta", {"type_vocab_size": 1}),
    "camembert": ("AutoModel", "camembert", {}),
    "distilbert": ("AutoModelForMaskedLM", "distilbert", {"hidden_dim": 96}),
}
SAVE_TINY = """
import json, sys, torch, transformers
from sentence_transformers import SentenceTransformer, models

folder, (head, kind, config) = sys.argv[1], json.loads(sys.argv[2])
torch.manual_seed(0)
model = getattr(transformers, head).from_config(transformers.AutoConfig.for_model(kind, **config))
for name, weight in model.named_parameters():
    weight.data = torch.randn(weight.shape) / weight.shape[-1] ** 0.5 + ("orm.weight" in name)
model.save_pretrained(folder)
if kind == "camembert":
    modules = [models.Transformer(folder), models.Pooling(64, "cls")]
    SentenceTransformer(modules=modules).save(folder)
"""


def snapshot(model):
    files = ["*.json", "model.safetensors"]
    return Path(snapshot_download(model.removeprefix("hf:"), allow_patterns=files))


def scores_apart(model):
    with shortlist.local(model) as client:
        ours = [client.rerank(query, TEXTS, truncate=True).response.scores for query in QUERIES]
    theirs = reference(model, [(query, text) for query in QUERIES for text in TEXTS])
    assert np.ptp(theirs) > 0.01
    return abs(np.ravel(ours) - theirs).max()


@pytest.mark.parametrize(
    "model", [EMBEDDER, "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"]
)
def test_real_embeddings_have_a_cosine_of_at_least_0_999_and_the_same_length(model):
    with shortlist.local(model) as client:
        ours, theirs = client.embed(TEXTS, truncate=True), reference(model, TEXTS)
    assert cosines(ours, theirs).min() >= 0.999
    np.testing.assert_allclose(*(np.linalg.norm(each, axis=1) for each in (ours, theirs)), 1e-2)


def test_the_real_rerankers_scores_are_within_0_1():
    assert scores_apart(RERANKER) <= 0.1


def test_llama_cpps_conversion_embeds_plain_texts_alike(tmp_path):
    with shortlist.local(convert_with_llama_cpp(snapshot(EMBEDDER), tmp_path / "e.gguf")) as client:
        assert cosines(client.embed(PASSAGES), reference(EMBEDDER, PASSAGES)).min() >= 0.999


def test_llama_cpps_conversion_of_the_reranker_is_refused(tmp_path):
    path = convert_with_llama_cpp(snapshot(RERANKER), tmp_path / "r.gguf")
    with pytest.raises(shortlist.SetupError, match="lacks a layer"), shortlist.local(path):
        pass


@pytest.mark.parametrize("name", TINY)
def test_each_other_family_agrees_on_random_weights(name, tmp_path, monkeypatch):
    """They borrow BERT's tokenizer, whose padding token is 0."""
    monkeypatch.setenv("SHORTLIST_CACHE_DIR", str(tmp_path / "cache"))
    (folder := tmp_path / "model").mkdir()
    shutil.copy(snapshot(EMBEDDER) / "tokenizer.json", folder)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": 48}
    settings |= {"pad_token": "[PAD]", "model_input_names": ["input_ids", "attention_mask"]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    head, kind, config = TINY[name]
    config = SHAPE | {"vocab_size": 30522, "pad_token_id": 0, "type_vocab_size": 1} | config
    run(TORCH_PYTHON, "-c", SAVE_TINY, folder, json.dumps([head, kind, config]))
    if "reranker" in name:
        assert scores_apart(str(folder)) < 0.005
        return
    with shortlist.local(folder) as client:
        ours = client.embed(TEXTS, truncate=True)
    np.testing.assert_allclose(ours, reference(str(folder), TEXTS), atol=0.02)
