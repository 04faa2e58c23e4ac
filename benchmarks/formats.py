"""Shortlist against llama-server on other formats of weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import gguf
from gguf import GGMLQuantizationType as Format

from benchmarks import speed
from benchmarks.speed import Work
from harness.architectures import FAMILIES, Shape
from harness.llama_source import add_vocabulary
from harness.quantized import MODELS
from harness.random_models import add_random_model, finish
from harness.servers import MODEL

_QWEN3_30B = Shape(2048, 32, 4, 128, layers=4, expansion=768 / 2048, experts=128, chosen_experts=8)


def write_random(path: Path, family: str, shape: Shape, matrices: Format, experts: Format) -> Path:
    """A small vocabulary keeps the output matrix in scale with a few layers."""
    blueprint = FAMILIES[family](shape)
    writer = gguf.GGUFWriter(path, blueprint.architecture)
    writer.add_chat_template("chatml")
    tokens = add_vocabulary(writer, "llama-spm")
    add_random_model(
        writer, blueprint, shape, tokens=tokens, context=32_768, matrices=matrices, experts=experts
    )
    finish(writer)
    return path


def iq3_layers() -> str:
    """A file's path, made on first use. All but the experts is Q8_0."""
    if not (target := MODELS / "random-qwen3moe-IQ3_S.gguf").exists():
        MODELS.mkdir(parents=True, exist_ok=True)
        unfinished = target.with_suffix(".partial")
        write_random(unfinished, "qwen3moe", _QWEN3_30B, Format.Q8_0, Format.IQ3_S).rename(target)
    return str(target)


def all_work() -> dict[str, Callable[[], Work]]:
    """A model's file is made only when one of its rows is chosen."""
    kinds = {
        "1": replace(speed.free_text(1), calls=2),
        "8": speed.free_text(8),
        "cold": speed.cold_prompt("a cold 600-token prompt", sentences=56),
    }
    models: dict[str, tuple[str, Callable[[], str], str | None]] = {
        "q4": ("360M Q4_0", lambda: MODEL, "Q4_0"),
        "f16": ("360M F16", lambda: MODEL, "F16"),
        "bf16": ("360M BF16", lambda: MODEL, "BF16"),
        "iq3": ("Qwen3-30B-A3B's layers, IQ3_S experts", iq3_layers, None),
    }

    def work(model: str, kind: str) -> Work:
        title, reference, file_type = models[model]
        name = f"{title}: {kinds[kind].name}"
        return replace(kinds[kind], name=name, model=(reference(), file_type))

    return {f"{model}-{kind}": partial(work, model, kind) for model in models for kind in kinds}


if __name__ == "__main__":
    speed.run(__doc__, all_work())
