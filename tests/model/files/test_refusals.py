"""Whatever the small files can show is refused before any weights are downloaded."""

import math

import pytest

from shortlist.errors import SetupError
from shortlist.model.files.locate import locate
from tests.model.files.pipelines import (
    LLAMA_3,
    PREPEND,
    REPLACE,
    byte_level,
    digits,
    in_sequence,
    metaspace,
    split,
    starting_with,
)
from tests.support.checkpoints import INDEX, SHARDS, TOKENIZER, as_json, settings, sharded_model

LLAMA_3_ROPE = {"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 16}
LLAMA_3_ROPE |= {"low_freq_factor": 1, "high_freq_factor": 4}
FOUR = {"a": 0, "aa": 1, "b": 2, "c": 3}


def tokenizer(model=None, **parts):
    return {
        "tokenizer.json": as_json(TOKENIZER | parts | {"model": TOKENIZER["model"] | (model or {})})
    }


def steps(*pre_tokenizers, **model):
    return tokenizer(model, pre_tokenizer=in_sequence(*pre_tokenizers))


def rope(kind, **fields):
    return settings(rope_scaling={"type": kind, **fields})


REFUSALS = {
    "family": (
        settings(model_type="gpt2"),
        "model_type 'gpt2', only these: llama.*convert_hf_to_gguf",
    ),
    "no object": ({"config.json": b"[]"}, "config.json: Input should be an object"),
    "no width": (settings(hidden_size=None), "config.json: hidden_size: Input should be"),
    "quantized": (settings(quantization_config={"bits": 4}), "already quantized"),
    "classifier": (settings(architectures=["LlamaForSequenceClassification"]), "writes no text"),
    "bias": (settings(model_type="qwen3", attention_bias=True), "qwen3 model with attention_bias"),
    "MLP bias": (settings(model_type="smollm3", mlp_bias=True), "smollm3 model with mlp_bias"),
    "odd heads": (settings(head_dim=15), "heads of size 15"),
    "wide heads": (settings(model_type="qwen2", head_dim=32), "qwen2 model with heads of size 32"),
    "uneven heads": (settings(num_key_value_heads=3), "does not divide"),
    "experts": (settings(model_type="granitemoe", num_experts_per_tok=9), "more than num_local"),
    "NoPE": (settings(model_type="smollm3", no_rope_layers=[0]), "no_rope_layers other than"),
    "dynamic rope": (rope("dynamic", factor=2), "'dynamic' rotary scaling"),
    "no factor": (rope("linear"), "'linear' rotary scaling needs factor"),
    "tuned YaRN": (rope("yarn", factor=2, mscale=0.7), "its own mscale"),
    "no band": (settings(rope_scaling=LLAMA_3_ROPE | {"low_freq_factor": 4}), "must be more"),
    "Qwen as Llama 3": (settings(model_type="qwen2", rope_scaling=LLAMA_3_ROPE), "'llama3' rotary"),
    "partial rope": (settings(rope_parameters={"partial_rotary_factor": 0.5}), "partial_rotary"),
    "no tokenizer": ({"tokenizer.json": None}, "has no tokenizer.json"),
    "half a tokenizer": ({"tokenizer.json": b'{"model": '}, "tokenizer.json: Invalid JSON"),
    "Unigram": (tokenizer({"type": "Unigram", "vocab": [["a", 0]]}), "a Unigram tokenizer"),
    "suffix": (tokenizer({"end_of_word_suffix": "</w>"}), "the end of a word"),
    "no merges": (tokenizer({"merges": []}), "no merges"),
    "lower case": (tokenizer(normalizer={"type": "Lowercase"}), r"steps \[Lowercase, "),
    "prefix": (steps(byte_level(add_prefix_space=True)), "add_prefix_space=true"),
    "no regex": (steps(byte_level(use_regex=False)), r"steps \[ByteLevel\]"),
    "two regexes": (steps(split(LLAMA_3)[0], byte_level()), "steps .*, 's"),
    "other regex": (steps(*split("[0-9]+")), r"steps \[\[0-9\]"),
    "other split": (steps(*split(LLAMA_3, "MergedWithNext")), r"steps \[Split, "),
    "numbers": (steps(digits(individual=False), byte_level()), "individual_digits=false"),
    "whole words": (steps(byte_level(), ignore_merges=True), "ignore_merges"),
    "bytes lacking": (steps(byte_level(), byte_fallback=True), "needs byte_fallback for some"),
    "no bytes": (steps(metaspace("first")), "neither a ByteLevel step nor byte_fallback"),
    "no spaces": (steps(byte_fallback=True), r"steps \[\]"),
    "and digits": (steps(metaspace("first"), digits(), byte_fallback=True), "Metaspace, Digits"),
    "other space": (steps(metaspace("first") | {"replacement": "_"}), "replacement=_"),
    "other start": (tokenizer(normalizer=PREPEND | {"prepend": "_"}), r"Prepend\(_\)"),
    "other swap": (tokenizer(normalizer=REPLACE | {"pattern": {"String": "x"}}), 'Replace.*"x"'),
    "split spaces": (
        steps(metaspace("first", split=True), byte_fallback=True, merges=["▁ ▁"]),
        "splits at spaces, and also merges",
    ),
    "any blank": (
        tokenizer(
            pre_tokenizer=None, piece_normalizer=metaspace("first") | {"whitespace_match": "all"}
        ),
        "whitespace_match=all",
    ),
    "unmerged": (steps(metaspace("first"), byte_fallback=True, merges=[]), "for its token 'aa'"),
    "more tokens": (tokenizer({"vocab": FOUR}), "token 3, but config.json's vocab_size is 2"),
    "twins": (tokenizer(added_tokens=[{"id": 1, "content": "a"}]), "has 'a' twice"),
    "no end": (settings(eos_token_id=None), "no end token"),
    "four ends": (
        settings(vocab_size=4, eos_token_id=[0, 1, 2, 3]) | tokenizer({"vocab": FOUR}),
        "4 end tokens",
    ),
    "other BOS": (
        tokenizer(post_processor=starting_with("a", 0))
        | {"tokenizer_config.json": as_json({"bos_token": "aa"})},
        "something other than bos_token",
    ),
    "sampling": ({"generation_config.json": b'{"top_k": "many"}'}, "generation_config.json: top_k"),
    "template": ({"chat_template.jinja": b"caf\xe9 au lait"}, "chat_template.jinja, line 1"),
    "no template": ({"chat_template.jinja": b""}, "chat_template.jinja is empty"),
    "NaN": (settings(rope_theta=math.nan), "rope_theta: Input should be a finite number"),
    "index": ({INDEX: as_json({"weight_map": {"lm_head.weight": SHARDS[1]}})}, "not a whole model"),
}


def assert_refused_first(hub, changes, reference, cause):
    hub.push({name: data for name, data in (sharded_model() | changes).items() if data is not None})
    with pytest.raises(SetupError, match=cause):
        locate(reference)
    assert not [path for path in hub.requests if path.endswith(".safetensors")]


@pytest.mark.parametrize(("changes", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_each_cause_is_named_before_the_weights_are_fetched(hub, changes, cause):
    assert_refused_first(hub, changes, "hf:o/r", cause)


@pytest.mark.parametrize("label", ["Q4", "IQ1_S", "model.gguf"])
def test_so_is_a_label_that_conversion_cannot_give(hub, label):
    assert_refused_first(hub, {}, f"hf:o/r:{label}", f"gives no {label}, only Q8_0, .*Q4_K_M")
