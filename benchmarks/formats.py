"""Shortlist against llama-server on mixture-of-experts models, and on other formats of weights."""

import tempfile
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
from harness.quantized import MODELS, quantize
from harness.random_models import add_random_model, finish
from harness.servers import GRANITE, MODEL, SMOLLM3

_LAYERS = 4
QWEN3_30B = Shape(2048, 32, 4, 128, _LAYERS, expansion=768 / 2048, experts=128, chosen_experts=8)
GPT_OSS_20B = Shape(2880, 64, 8, 64, _LAYERS, expansion=1, experts=32, chosen_experts=4)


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


def random_layers(family: str, shape: Shape, experts: Format, kind: str = "") -> str:
    """A file's path, made on first use. The rest is Q8_0, and `kind` requantizes the whole."""
    if not (target := MODELS / f"random-{family}-{kind or experts.name}.gguf").exists():
        MODELS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=MODELS) as folder:
            path = write_random(Path(folder, "source.gguf"), family, shape, Format.Q8_0, experts)
            (quantize(path, kind, path.with_stem(kind)) if kind else path).rename(target)
    return str(target)


def all_work() -> dict[str, Callable[[], Work]]:
    """A model's file is made only when one of its rows is chosen."""
    usual = speed.all_work()
    kinds = {
        "1": replace(usual["free"], name="free text, n=1", n=1, peer_n=1, calls=2),
        "8": replace(usual["free"], name="free text, n=8"),
        "20": replace(usual["free"], name="free text, n=20", n=20, peer_n=20),
        "cold": speed.cold_prompt("a cold 600-token prompt", sentences=56),
    }
    qwen = partial(random_layers, "qwen3moe", QWEN3_30B, Format.Q8_0, "Q4_K_M")
    gpt_oss = partial(random_layers, "gpt-oss", GPT_OSS_20B, Format.MXFP4)
    iq3 = partial(random_layers, "qwen3moe", QWEN3_30B, Format.IQ3_S)
    models: dict[str, tuple[str, Callable[[], str], str | None, str]] = {
        "granite": ("Granite 3.1 1B-A400M Q4_K_M", lambda: GRANITE, None, "1 8 cold"),
        "smollm3": ("SmolLM3-3B Q4_K_M", lambda: SMOLLM3, None, "20 cold"),
        "q4": ("360M Q4_0", lambda: MODEL, "Q4_0", "1 8 cold"),
        "iq4": ("360M IQ4_NL", lambda: MODEL, "IQ4_NL", "1 8 cold"),
        "f16": ("360M F16", lambda: MODEL, "F16", "1 8 cold"),
        "bf16": ("360M BF16", lambda: MODEL, "BF16", "1 8 cold"),
        "qwen": ("Qwen3-30B-A3B's layers, Q4_K_M", qwen, None, "1 8"),
        "gpt-oss": ("gpt-oss-20b's layers, MXFP4", gpt_oss, None, "1 8"),
        "iq3": ("Qwen3-30B-A3B's layers, IQ3_S experts", iq3, None, "1 8 cold"),
    }

    def work(model: str, kind: str) -> Work:
        title, reference, file_type, _ = models[model]
        name = f"{title}: {kinds[kind].name}"
        return replace(kinds[kind], name=name, model=(reference(), file_type))

    rows = ((model, kind) for model, (*_, wanted) in models.items() for kind in wanted.split())
    return {f"{model}-{kind}": partial(work, model, kind) for model, kind in rows}


if __name__ == "__main__":
    speed.run(__doc__, all_work())
