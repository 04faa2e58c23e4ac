"""A converted tokenizer gives the tokens that the `tokenizers` library gives."""

import json
from contextlib import closing

import gguf
import pytest
from tokenizers import Tokenizer

from shortlist.model.files.locate import locate
from shortlist.model.weights import Weights
from tests.model.files.pipelines import (
    BYTES,
    LLAMA_3,
    PREPEND,
    QWEN_2,
    REPLACE,
    TEKKEN,
    byte_level,
    digits,
    in_sequence,
    metaspace,
    split,
    starting_with,
)
from tests.support.checkpoints import BODY, as_json, folder_of, safetensors, settings

pytestmark = pytest.mark.usefixtures("hub")  # Each test gets caches of its own.

TEXTS = ["He'S  got 12345 camelCase!\n/é 中", "whole", "a\n\n b <tag> c"]
ADDED = {"<s>": True, "<e>": True, "<tag>": False, "<|fim|>": False, "<x>": True, "<y>": True}
ID = {text: token for token, text in enumerate(ADDED)}


def bpe(alphabet, spell, texts, unmerged=()):
    """Merges every two and three letters, so that each split in the wrong place shows."""
    spelled = list(map(spell, texts))
    runs = [
        text[at : at + n] for n in (2, 3) for text in spelled for at in range(len(text) - n + 1)
    ]
    runs = [run for run in dict.fromkeys(runs) if not {*run} - {*alphabet}]
    merges = [[run[:cut], run[cut:]] for run in runs for cut in range(1, len(run))]
    tokens = [*ADDED, *alphabet, *runs, *unmerged]
    return {"type": "BPE", "vocab": {text: n for n, text in enumerate(tokens)}, "merges": merges}


def of_bytes(*steps, normalizer=None, **model):
    letters = gguf.vocab.bytes_to_unicode()

    def spell(text):
        return "".join(letters[byte] for byte in text.encode())

    made = bpe(letters.values(), spell, TEXTS, unmerged=["whole"])
    return {"model": made | model, "normalizer": normalizer, "pre_tokenizer": in_sequence(*steps)}


def of_pieces(texts=TEXTS, **steps):
    letters = sorted({*"".join(TEXTS).replace(" ", "▁")} - {"中"})
    made = bpe([*BYTES, *letters], lambda text: f" {text}".replace(" ", "▁"), texts)
    return {"model": made | {"byte_fallback": True}, **steps}


def with_added(tokenizer):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [{"id": ID[text], "content": text, "special": ADDED[text]} | flags for text in ADDED]
    return {"version": "1.0", "added_tokens": added, **tokenizer}


def vocabulary_of(tokenizer, folder, texts=(), roles=None, generation=None):
    size = len(tokenizer["model"]["vocab"]) + 3  # Real models have spare rows too.
    files = settings(vocab_size=size, tie_word_embeddings=True) | {
        "model.safetensors": safetensors(BODY | {"model.embed_tokens.weight": [size, 32]}),
        "tokenizer.json": as_json(with_added(tokenizer)),
        "tokenizer_config.json": as_json(roles or {}),
        "generation_config.json": as_json(generation or {}),
    }
    with closing(Weights(locate(folder_of(files, folder / "m")), vocab_only=True)) as weights:
        vocabulary = weights.vocabulary
        return vocabulary, [vocabulary.tokenize(text, parse_control=True) for text in texts]


WORDS = " ".join(TEXTS).split()
TOKENIZERS = {
    "GPT-2": of_bytes(byte_level()),
    "ByteLevel with byte_fallback": of_bytes(byte_level(), byte_fallback=True),
    "SmolLM2": of_bytes(digits(), byte_level()),
    "Llama 3": of_bytes(*split(LLAMA_3), ignore_merges=True),
    "Llama 3, with every merge": of_bytes(*split(LLAMA_3)),
    "an inverted split": of_bytes(*split(LLAMA_3, "Removed", invert=True)),
    "Qwen": of_bytes(*split(QWEN_2), normalizer={"type": "NFC"}),
    "Tekken": of_bytes(*split(TEKKEN), ignore_merges=True),
    "Llama 2": of_pieces(normalizer={"type": "Sequence", "normalizers": [PREPEND, REPLACE]}),
    "no space first": of_pieces(normalizer=REPLACE),
    "Metaspace": of_pieces(pre_tokenizer=metaspace("first")),
    "Metaspace in a Sequence": of_pieces(pre_tokenizer=in_sequence(metaspace("first"))),
    "always a space first": of_pieces(pre_tokenizer=in_sequence(metaspace("always"))),
    "never a space first": of_pieces(pre_tokenizer=in_sequence(metaspace("never"))),
    "split at spaces": of_pieces(WORDS, pre_tokenizer=metaspace("first", split=True)),
}


def resaved(tokenizer):
    """In version 2.0 of the format."""
    return json.loads(Tokenizer.from_str(json.dumps(tokenizer)).to_str())


@pytest.mark.parametrize("form", [dict, resaved])
@pytest.mark.parametrize("tokenizer", TOKENIZERS.values(), ids=TOKENIZERS)
def test_tokens_are_those_of_the_tokenizers_library(tokenizer, form, tmp_path):
    # After an added token, llama.cpp always puts a space, and Metaspace does not.
    texts = [*TEXTS[:2], "a\n\n b" if "Metaspace" in str(tokenizer) else f"<s>{TEXTS[2]}"]
    theirs = Tokenizer.from_str(json.dumps(with_added(tokenizer))).compile()
    _, ours = vocabulary_of(form(with_added(tokenizer)), tmp_path, texts)
    assert ours == [list(theirs.encode(text).ids) for text in texts]


def test_added_tokens_are_controls_if_marked_or_spelled_as_one(tmp_path):
    tokenizer = TOKENIZERS["GPT-2"]
    spare = len(tokenizer["model"]["vocab"])
    roles = {"added_tokens_decoder": {spare: {"content": "<late>", "special": True}}}
    vocabulary, _ = vocabulary_of(tokenizer, tmp_path, roles=roles)
    assert vocabulary.added == {"<tag>": ID["<tag>"]}
    assert {*vocabulary.controls} == {*ADDED, "<late>"} - {"<tag>"}


@pytest.mark.parametrize(
    ("processor", "roles", "bos"),
    [
        (None, {"bos_token": "<s>"}, None),
        (None, {"bos_token": {"content": "<s>"}, "add_bos_token": True}, ID["<s>"]),
        (starting_with("<x>", ID["<x>"]), {}, ID["<x>"]),
        (starting_with("<s>", ID["<s>"]), {"add_bos_token": False}, None),
    ],
)
@pytest.mark.parametrize("form", [dict, resaved])
def test_bos_is_added_only_if_the_tokenizer_adds_it(tmp_path, form, processor, roles, bos):
    tokenizer = form(with_added(TOKENIZERS["Llama 3"] | {"post_processor": processor}))
    assert vocabulary_of(tokenizer, tmp_path, roles=roles)[0].bos == bos


def test_each_of_several_end_tokens_ends_an_answer(tmp_path):
    roles, generation = {"eos_token": "<x>"}, {"eos_token_id": [ID["<y>"], ID["<e>"]]}
    vocabulary, _ = vocabulary_of(TOKENIZERS["GPT-2"], tmp_path, (), roles, generation)
    assert {*vocabulary.end_tokens} == {ID["<x>"], ID["<y>"], ID["<e>"]}
