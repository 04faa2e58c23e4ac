"""Memory at the default options against llama-server's, for hybrids in the shapes of Qwen3.5."""

import argparse
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import gguf

from benchmarks.peer import Peer
from benchmarks.report import print_machine, print_table
from harness.architectures import FAMILIES, Shape
from harness.llama_source import template, vocabulary_file
from harness.prompts import filler
from harness.random_models import add_random_model, finish
from harness.servers import Process, Shortlist
from shortlist.server.settings import ModelSettings
from shortlist_client import Options

_SMALL = Shape(1024, 8, 2, 256, layers=24, expansion=3.5, delta_key_heads=16, delta_value_heads=16)
_LARGE = Shape(2560, 16, 4, 256, layers=32, expansion=3.6, delta_key_heads=16, delta_value_heads=32)
_MODELS = {
    "0.8B-Q4_0": (_SMALL, gguf.GGMLQuantizationType.Q4_0),
    "0.8B-Q8_0": (_SMALL, gguf.GGMLQuantizationType.Q8_0),
    "4B-Q4_0": (_LARGE, gguf.GGMLQuantizationType.Q4_0),
}
_TOKENS, _TRAINED_CONTEXT = 248_320, 262_144
_CALLERS, _CALLS = 4, 16
_OPTIONS: Options = {"n": 4, "max_tokens": 4}
_MOST_AT_START = 2.0


def write_model(path: Path, shape: Shape, matrices: gguf.GGMLQuantizationType) -> None:
    blueprint = FAMILIES["qwen35"](shape)
    writer = gguf.GGUFWriter(path, blueprint.architecture)
    _add_vocabulary(writer)
    add_random_model(
        writer, blueprint, shape, tokens=_TOKENS, context=_TRAINED_CONTEXT, matrices=matrices
    )
    finish(writer)


def _add_vocabulary(writer: gguf.GGUFWriter) -> None:
    """llama.cpp's sample is smaller than the real one, so more words are merged from its own."""
    fields = gguf.GGUFReader(vocabulary_file("qwen35")).fields
    tokens, kinds, merges = (
        fields[f"tokenizer.ggml.{name}"].contents() for name in ("tokens", "token_type", "merges")
    )
    known = set(tokens)
    words = (
        token for token, kind in zip(tokens, kinds, strict=True) if kind == gguf.TokenType.NORMAL
    )
    stems = list(islice((word for word in words if f"{word}s" not in known), _TOKENS - len(tokens)))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen35")
    writer.add_token_list([*tokens, *(f"{stem}s" for stem in stems)])
    writer.add_token_types([*kinds, *[gguf.TokenType.NORMAL] * len(stems)])
    writer.add_token_merges([*merges, *(f"{stem} s" for stem in stems)])
    writer.add_eos_token_id(tokens.index("<|im_end|>"))
    writer.add_chat_template(template("Qwen3.5-4B"))


def _messages(call: int) -> list[dict[str, str]]:
    """Each caller has a system prompt of its own."""
    system, user = filler(6, call % _CALLERS), filler(2, _CALLERS + call)
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def _peaks(server: Process, call: Callable[[int], object]) -> tuple[float, float]:
    at_start = server.megabytes("VmHWM")
    with ThreadPoolExecutor(_CALLERS) as callers:
        list(callers.map(call, range(_CALLS)))
    return at_start, server.megabytes("VmHWM")


def compare(name: str) -> tuple[float, list[object]]:
    """The ratio at the start, and the table's row."""
    with tempfile.TemporaryDirectory() as folder:
        write_model(path := Path(folder, f"{name}.gguf"), *_MODELS[name])
        with Shortlist("--model", path) as server, server.client() as client:
            (chosen,) = server.events("loaded")
            ours = _peaks(server, lambda call: client.generate(_messages(call), **_OPTIONS))
        with Peer("-m", path, "-c", ModelSettings.context) as peer:
            theirs = _peaks(peer, lambda call: peer.chat(messages=_messages(call), **_OPTIONS))
        size = path.stat().st_size / 1e6
    cells = (f"{a:.0f} / {b:.0f} | {a / b:.2f}" for a, b in zip(ours, theirs, strict=True))
    row = [name, f"{size:.0f}", chosen["sequences"], chosen["max_running"], *cells]
    return ours[0] / theirs[0], row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"some of: {', '.join(_MODELS)}")
    names = parser.parse_args().models or _MODELS
    print_machine()
    ratios, rows = zip(*map(compare, names), strict=True)
    peaks = ("At the start, MB: ours / peer", "Ratio", "After work", "Ratio")
    print_table(("Model", "File, MB", "Sequences", "Running", *peaks), rows)
    if max(ratios) > _MOST_AT_START:
        raise SystemExit(f"a model started in more than {_MOST_AT_START} times the peer's memory")


if __name__ == "__main__":
    main()
