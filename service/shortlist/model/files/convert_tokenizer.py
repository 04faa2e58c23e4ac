"""Carries a Hugging Face tokenizer and chat template over to GGUF metadata."""

import json
import re
from pathlib import Path
from typing import Any

import gguf

from shortlist.errors import SetupError

HOW_TO_CONVERT = "Convert it with llama.cpp's convert_hf_to_gguf.py and pass the .gguf file."

_LLAMA_3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp has each pre-tokenizer built in, under a name. A guess would tokenize subtly wrong.
_PRE_TOKENIZERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_LLAMA_3_SPLIT, "ByteLevel"): "llama-bpe",
}

Json = dict[str, Any]


def write_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: Json) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    model = tokenizer["model"]
    if model["type"] != "BPE":
        raise SetupError(f"cannot convert a {model['type']} tokenizer. {HOW_TO_CONVERT}")
    tokens, kinds = _tokens(tokenizer, config["vocab_size"])
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    special = gguf.SpecialVocab(folder, load_merges=not model.get("byte_fallback"))
    if model.get("byte_fallback"):
        writer.add_tokenizer_model("llama")
        writer.add_token_scores(_merge_scores(tokens, model["merges"]))
        writer.add_add_space_prefix(_prepends_space(tokenizer))
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_pre_tokenizer(tokenizer))
    special.add_special_token.setdefault("bos", False)
    if (template := folder / "chat_template.jinja").is_file():  # Transformers prefers it too.
        special.chat_template = template.read_text("utf-8")
    special.add_to_gguf(writer, quiet=True)


def _tokens(tokenizer: Json, size: int) -> tuple[list[str], list[int]]:
    tokens = [f"[PAD{token}]" for token in range(size)]
    kinds: list[int] = [gguf.TokenType.UNUSED] * size
    model = tokenizer["model"]
    for text, token in model["vocab"].items():
        is_byte = model.get("byte_fallback") and re.fullmatch(r"<0x[0-9A-F]{2}>", text)
        tokens[token], kinds[token] = text, gguf.TokenType["BYTE" if is_byte else "NORMAL"]
    for added in tokenizer.get("added_tokens", []):
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
    return tokens, kinds


def _pre_tokenizer(tokenizer: Json) -> str:
    outer = tokenizer.get("pre_tokenizer") or {}
    steps = outer.get("pretokenizers", [outer])
    name = _PRE_TOKENIZERS.get(
        tuple(step.get("pattern", {}).get("Regex", step.get("type")) for step in steps)
    )
    altered = tokenizer.get("normalizer") or any(
        step.get("add_prefix_space") or step.get("individual_digits") is False for step in steps
    )
    if name is None or altered:
        raise SetupError(f"cannot convert this model's pre-tokenizer. {HOW_TO_CONVERT}")
    return name


def _merge_scores(tokens: list[str], merges: list[str | list[str]]) -> list[float]:
    """SentencePiece merges the pair with the highest score first."""
    ranks: dict[str, int] = {}
    for rank, merge in enumerate(merges):
        ranks.setdefault("".join(merge.split(" ") if isinstance(merge, str) else merge), rank)
    return [-float(ranks.get(token, len(merges))) for token in tokens]


def _prepends_space(tokenizer: Json) -> bool:
    scheme = (tokenizer.get("pre_tokenizer") or {}).get("prepend_scheme", "never")
    return scheme != "never" or "Prepend" in json.dumps(tokenizer.get("normalizer"))
