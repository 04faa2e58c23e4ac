"""Each family against llama.cpp's converter and Transformers, in `make test-converter`.

The weights are tiny and random. The tokenizers are real, rebuilt from the vocabularies in
llama.cpp's source, since its converter refuses one that it does not recognize.
"""

import json
from contextlib import closing
from functools import cache, lru_cache
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import pytest

from harness.llama_source import PACKAGE, vocabulary_file
from harness.servers import ROOT
from shortlist.model.files.convert import convert
from shortlist.model.files.families import FAMILIES
from shortlist.model.weights import Weights
from tests.model.files.pipelines import (
    LLAMA_3,
    QWEN_2,
    byte_level,
    digits,
    in_sequence,
    split,
    starting_with,
)
from tests.support.checkpoints import as_json, folder_of, metadata_of
from tests.support.tools import run

pytestmark = pytest.mark.timeout(900)

SHAPE = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 4}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
GRANITE = {"attention_multiplier": 0.4, "embedding_multiplier": 3.0, "residual_multiplier": 0.5}
GRANITE |= {"logits_scaling": 0.7}
STRETCH = {"factor": 4.0, "original_max_position_embeddings": 64}
BANDS = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **STRETCH}
SAMPLING = {"do_sample": True, "temperature": 0.6, "top_p": 0.9, "top_k": 20, "min_p": 0.1}
SAMPLING |= {"repetition_penalty": 1.1}
TEMPLATES = {"default": "{{ messages }}", "tool_use": "{{ tools }}"}


def case(family, tokenizer, spare_rows=0, **config):
    config = {"model_type": family, **SHAPE, **config}
    return {
        "config": config,
        "tokenizer": tokenizer,
        "spare_rows": spare_rows,
        "generation": SAMPLING,
    }


CASES = {
    "llama-2": case(
        "llama",
        "legacy-spm",
        attention_bias=True,
        mlp_bias=True,
        rope_scaling={"rope_type": "linear", "factor": 2.0},
    ),
    "llama-3": case("llama", "llama-bpe", rope_scaling=BANDS, tie_word_embeddings=True),
    "mistral": case("mistral", "spm", head_dim=32, sliding_window=None),
    "smollm3": case("smollm3", "llama-bpe-without-bos"),
    "granite": case("granite", "refact", **GRANITE),
    "granitemoe": case("granitemoe", "refact", num_local_experts=4, **GRANITE),
    "qwen2": case("qwen2", "qwen2-bpe", 5, rope_scaling={"rope_type": "yarn", **STRETCH}),
    "qwen3": case("qwen3", "qwen2-bpe", 5, head_dim=32, tie_word_embeddings=True),
}
UNUSED = {"GGUF.kv_count", "general.name", "general.size_label", "general.type"}
UNUSED |= {"tokenizer.ggml.add_eos_token", "tokenizer.ggml.add_sep_token"}
SHOWN_BY_TOKENS = {"tokenizer.ggml.pre", "tokenizer.ggml.scores"}
"""Several names stand for one pre-tokenizer, and only the order of the scores matters."""
BOTH = ("ours.gguf", "theirs.gguf")
PROMPT = list(range(1000, 1048))
TEXTS = vocabulary_file("qwen2").with_suffix(".gguf.inp").read_text("utf-8")
TEXTS = [text for text in TEXTS.split("\n__ggml_vocab_test__\n") if text]


@cache
def vocabulary(name):
    return metadata_of(vocabulary_file(name))


def byte_level_files(name, steps, roles, *, adds_bos=False, normalizer=None, **model):
    found = vocabulary(name)
    tokens, kinds = found["tokenizer.ggml.tokens"], found["tokenizer.ggml.token_type"]
    vocab = {text: n for n, text in enumerate(tokens) if not text.startswith("[PAD")}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": token, "content": text, "special": True, **flags}
        for text, token in vocab.items()
        if kinds[token] != gguf.TokenType.NORMAL
    ]
    bos = roles["bos_token"]
    tokenizer = {
        "added_tokens": added,
        "normalizer": normalizer,
        "pre_tokenizer": in_sequence(*steps),
        "post_processor": starting_with(bos, vocab[bos]) if adds_bos else None,
        "decoder": byte_level(),
        "model": {"type": "BPE", "vocab": vocab, "merges": found["tokenizer.ggml.merges"], **model},
    }
    options = roles | {"chat_template": TEMPLATES}
    return {"tokenizer.json": as_json(tokenizer), "options.json": as_json(options)}


def sentencepiece_files(legacy):
    found = vocabulary("llama-spm")
    columns = (found[f"tokenizer.ggml.{name}"] for name in ("tokens", "scores", "token_type"))
    options = {"legacy": legacy, "add_prefix_space": True, "chat_template": TEMPLATES["default"]}
    pieces = list(zip(*columns, strict=True))
    return {"pieces.json": as_json(pieces), "options.json": as_json(options)}


def tokenizer_files():
    llama = {"bos_token": "<|begin_of_text|>", "eos_token": "<|end_of_text|>"}
    plain = dict.fromkeys(("bos_token", "eos_token", "pad_token"), "<|endoftext|>")
    return {
        "legacy-spm": sentencepiece_files(legacy=True),
        "spm": sentencepiece_files(legacy=False),
        "llama-bpe": byte_level_files(
            "llama-bpe", split(LLAMA_3), llama, adds_bos=True, ignore_merges=True
        ),
        "llama-bpe-without-bos": byte_level_files(
            "llama-bpe", split(LLAMA_3), llama, ignore_merges=True
        ),
        "refact": byte_level_files("refact", [digits(), byte_level()], plain),
        "qwen2-bpe": byte_level_files("qwen2", split(QWEN_2), plain, normalizer={"type": "NFC"}),
    }


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("converter")
    for name, files in tokenizer_files().items():
        folder_of(files, folder / name)
    folder_of({"cases.json": as_json({"cases": CASES, "texts": TEXTS, "prompt": PROMPT})}, folder)
    program = Path(__file__).with_name("references.py")
    python, source = ROOT / "build/converter/bin/python", PACKAGE / "vendor/llama.cpp"
    run(python, program, source, folder, env={"HF_HUB_OFFLINE": "1"})
    return folder


@pytest.fixture(scope="module", params=CASES)
def folder(request, work):
    folder = work / request.param
    convert(folder / "checkpoint", folder / "ours.gguf", "Q8_0")
    convert(folder / "checkpoint", folder / "exact.gguf", "F32")
    return folder


def test_every_family_has_a_case():
    assert {each["config"]["model_type"] for each in CASES.values()} == {*FAMILIES}


@lru_cache(2)
def read(path):
    """It takes seconds, for the vocabulary."""
    return gguf.GGUFReader(path)


def test_tensors_are_llama_cpps_to_the_byte(folder):
    ours, theirs = ({each.name: each for each in read(folder / name).tensors} for name in BOTH)
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        assert ours[name].tensor_type == tensor.tensor_type, name
        assert ours[name].shape.tolist() == tensor.shape.tolist(), name
        if name == "rope_freqs.weight":  # We compute it in 64 bits, and they in 32.
            np.testing.assert_allclose(ours[name].data, tensor.data, rtol=1e-6)
        else:
            assert ours[name].data.tobytes() == tensor.data.tobytes(), name


def test_metadata_is_llama_cpps(folder):
    ours, theirs = (
        {key: field.contents() for key, field in read(folder / name).fields.items()}
        for name in BOTH
    )
    differing = {key for key in theirs if ours.get(key) != theirs[key]}
    assert differing <= UNUSED | SHOWN_BY_TOKENS
    assert {"general.sampling.temp", "tokenizer.chat_template"} <= theirs.keys()


def tokens_of(path):
    with closing(Weights(path, vocab_only=True)) as weights:
        start = [] if weights.vocabulary.bos is None else [weights.vocabulary.bos]
        return [start + weights.vocabulary.tokenize(text) for text in TEXTS]


def test_tokens_are_those_of_llama_cpps_conversion_and_of_transformers(folder):
    ours, theirs = (tokens_of(folder / name) for name in BOTH)
    expected = json.loads((folder / "tokens.json").read_bytes())
    for text, our, their, right in zip(TEXTS, ours, theirs, expected, strict=True):
        if folder.name == "mistral" and text.startswith(" "):
            assert our == their  # llama.cpp puts a space before a space, and Metaspace does not.
        elif folder.name == "smollm3" and text == "Cửa Việt":
            assert our == right != their  # llama.cpp's converter loses `ignore_merges`.
        else:
            assert our == their == right, text


def test_logits_are_those_of_transformers(folder):
    options = {"n_threads": 1, "n_threads_batch": 1, "logits_all": True, "verbose": False}
    with closing(llama_cpp.Llama(str(folder / "exact.gguf"), n_ctx=64, **options)) as model:
        model.eval(PROMPT)
        found = model.scores[: len(PROMPT)]
        assert abs(found - np.load(folder / "logits.npy")).max() < 0.02
