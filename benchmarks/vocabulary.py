"""What sampling, scores and masks cost at 262,144 tokens: Gemma 4's, on Gemma 3's two smallest."""

import argparse
import tempfile
import timeit
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median

import gguf
import numpy as np

from benchmarks.datasets import SlotFilling
from benchmarks.report import print_machine, print_table
from benchmarks.sharing import idle_share
from harness.architectures import FAMILIES, Shape
from harness.llama_source import add_vocabulary
from harness.random_models import add_random_model, finish
from harness.servers import Shortlist
from shortlist.engine.sampler import Sampler, SamplerSettings
from shortlist.model.kernels.softmax import Softmax
from shortlist.model.protocol import Logits
from shortlist_client import build_request
from shortlist_client.v1 import shortlist_pb2 as pb

_MODELS = {
    "270M": Shape(640, 4, 1, 256, layers=18, expansion=3.2),
    "1B": Shape(1152, 4, 1, 256, layers=26, expansion=6),
}
_TOKENS, _WINDOW = 262_144, 512
_MOST_MILLISECONDS = 2.0
_SETTINGS = {
    "Temperature alone": SamplerSettings(),
    "top_k 40, top_p 0.95": SamplerSettings(top_k=40, top_p=0.95),
    "top_p 0.95": SamplerSettings(top_p=0.95),
    "min_p 0.05": SamplerSettings(min_p=0.05),
}


def write_model(path: Path, shape: Shape) -> Path:
    family = FAMILIES["gemma3"](shape)
    family = replace(family, settings={**family.settings, "attention.sliding_window": _WINDOW})
    writer = gguf.GGUFWriter(path, family.architecture)
    tokens, matrices = add_vocabulary(writer, "gemma-4"), gguf.GGMLQuantizationType.Q8_0
    add_random_model(writer, family, shape, tokens=tokens, context=32_768, matrices=matrices)
    finish(writer)
    return path


def milliseconds_a_row(settings: SamplerSettings) -> list[float]:
    """On logits that fall off as a real model's do, and on level ones; then both under a mask."""
    chance, sampler = np.random.default_rng(0), Sampler(settings)
    steep = chance.permutation(-1.3 * np.log(np.arange(1, _TOKENS + 1, dtype=np.float32)))
    level = chance.standard_normal(_TOKENS, np.float32)
    most = np.packbits(chance.random(_TOKENS) < 0.97).tobytes()

    def time(logits: Logits, allowed: bytes | None) -> float:
        return median(
            timeit.repeat(
                lambda: sampler.distribution(Softmax(logits, allowed)).draw(0.5),
                number=1,
                repeat=99,
            )
        )

    return [1000 * time(logits, allowed) for allowed in (None, most) for logits in (steep, level)]


def requests(n: int) -> Iterator[tuple[str, list[pb.GenerateRequest]]]:
    task = SlotFilling("AddToPlaylist")
    short = task.schema()
    short["properties"] = {name: {"type": "string", "maxLength": 24} for name in task.slots}
    kinds = {
        "Free text": None,
        "Strings": task.schema(),
        "Short strings": short,
        "Quotations": task.schema(verbatim=True),
    }
    for name, schema in kinds.items():
        yield (
            name,
            [
                build_request(
                    item.text, schema=schema, n=n, seed=1, max_tokens=24, top_k=40, top_p=0.95
                )
                for item in task.items[:4]
            ],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"some of: {', '.join(_MODELS)}")
    names = parser.parse_args().models or _MODELS
    print_machine()
    times = {name: milliseconds_a_row(settings) for name, settings in _SETTINGS.items()}
    print_table(
        ("Sampling, ms a row", "Steep", "Level", "Steep, masked", "Level, masked"),
        ([name, *(f"{each:.2f}" for each in row)] for name, row in times.items()),
    )
    shares: dict[str, dict[str, float]] = {}
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            path = write_model(Path(folder, "model.gguf"), _MODELS[name])
            with Shortlist("--model", path) as server, server.client() as client:
                for n in (1, 8):
                    own = {kind: idle_share(server, client, each) for kind, each in requests(n)}
                    shares[f"{name}, n={n}"] = own
    print_table(
        ("Model idle while decoding", *own),
        ([name, *(f"{share:.1%}" for share in row.values())] for name, row in shares.items()),
    )
    if max(times["top_k 40, top_p 0.95"]) > _MOST_MILLISECONDS:
        raise SystemExit(f"sampling took more than {_MOST_MILLISECONDS:g} ms a row")


if __name__ == "__main__":
    main()
