"""What n candidates cost on a dense model and on one with experts, and how near that is to the
machine's limits. With experts, it also counts how many of them the candidates share.
"""

import ctypes
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from ctypes import c_char_p, c_int, c_void_p
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean, median

import gguf
import llama_cpp
import numpy as np
import psutil
from numpy.typing import NDArray

from benchmarks import speed
from benchmarks.datasets import chat
from benchmarks.report import print_machine, print_table
from harness.quantized import model_file
from harness.servers import GRANITE, ROOT, SMOLLM3
from shortlist.model.context import Context
from shortlist.model.kernels.library import variants
from shortlist.model.protocol import Span
from shortlist.model.weights import Weights
from shortlist_client import Client

_SIZES = (1, 8, 20)
_REPEATS = 5
_TOPICS = (
    "bread volcanoes chess jazz sleep inflation bees Rome vaccines surfing compilers divorce "
    "glaciers opera taxes sharks poetry bridges coffee Mars"
)

Routes = NDArray[np.int32]
"""For one candidate: [token][layer][choice], the experts that the router chose."""

_ggml = llama_cpp.llama_cpp._lib
_name_of = ctypes.CFUNCTYPE(c_char_p, c_void_p)(("ggml_get_name", _ggml))
_count_of = ctypes.CFUNCTYPE(ctypes.c_int64, c_void_p)(("ggml_nelements", _ggml))
_element_of = ctypes.CFUNCTYPE(c_int, c_void_p, c_int)(("ggml_get_i32_1d", _ggml))


class Routing(Context):
    """A context that notes the router's choices in each layer."""

    def routes(self, prompt: Sequence[int], answer: Sequence[int]) -> Routes:
        self._layers: list[list[int]] = []
        self.decode([Span(0, prompt, 0)])
        self._layers.clear()
        self.decode([Span(0, answer, len(answer))])
        self.free(0)
        return np.reshape(self._layers, (len(self._layers), len(answer), -1)).swapaxes(0, 1)

    def _parameters(self) -> llama_cpp.llama_context_params:
        params = super()._parameters()
        params.cb_eval = self._callback = llama_cpp.ggml_backend_sched_eval_callback(self._see)
        return params

    def _see(self, node: int, is_asking: bool, _: object) -> bool:
        if not is_asking:
            self._layers.append([_element_of(node, i) for i in range(_count_of(node))])
        return bool(_name_of(node).startswith(b"ffn_moe_topk"))


def experts_per_step(candidates: Sequence[Routes]) -> float:
    """The different experts in a layer, if the candidates' first tokens share a step, and so on."""
    steps = np.concatenate([each[: min(map(len, candidates))] for each in candidates], axis=2)
    return fmean(len(set(layer)) for step in steps for layer in step)


def experts_used(client: Client, path: Path) -> dict[int, tuple[float, float]]:
    """For n candidates of one prompt, and for one candidate from each of n prompts."""
    with (
        closing(Weights(path)) as weights,
        closing(Routing(weights, cells=256, sequences=1, threads=psutil.cpu_count() or 1)) as model,
    ):

        def routes(topic: str, n: int) -> list[Routes]:
            messages = chat("You are a writer.", [], f"Write 500 words about {topic}.")
            prompt = weights.vocabulary.tokenize(
                client.render_prompt(messages).text, parse_control=True
            )
            answer = client.generate(messages, n=n, seed=1, max_tokens=64, token_logprobs=True)
            written = ([token.id for token in each.tokens] for each in answer.response.candidates)
            return [model.routes(prompt, tokens) for tokens in written]

        siblings = [routes(topic, max(_SIZES)) for topic in _TOPICS.split()[:4]]
        strangers = [routes(topic, 1)[0] for topic in _TOPICS.split()]
    return {
        n: (fmean(experts_per_step(each[:n]) for each in siblings), experts_per_step(strangers[:n]))
        for n in _SIZES
    }


@dataclass(frozen=True)
class Matrices:
    """What a step must read and multiply, for a model whose embedding is also its output."""

    dense_bytes: float = 0
    dense_weights: float = 0
    expert_bytes: float = 0
    expert_weights: float = 0
    """These two are for one expert in every layer."""

    @classmethod
    def of(cls, path: Path) -> "Matrices":
        tensors = gguf.GGUFReader(path).tensors
        dense, experts = ([t for t in tensors if len(t.shape) == rank] for rank in (2, 3))
        return cls(
            sum(t.n_bytes for t in dense),
            sum(t.n_elements for t in dense),
            sum(t.n_bytes / t.shape[2] for t in experts),
            sum(t.n_elements / t.shape[2] for t in experts),
        )


def machine_limits(program: Path) -> tuple[float, float]:
    """Bytes read per second, and multiply-adds per second."""
    reading, multiplying = map(float, subprocess.check_output(program).split())
    return reading, multiplying


def measure(reference: str, program: Path) -> Iterator[list[object]]:
    threads, path = psutil.cpu_count() or 1, model_file(reference, None)
    work = {
        n: replace(speed.all_work()["free"], n=n, peer_n=1, model=(reference, None)) for n in _SIZES
    }
    setting, matrices = speed.fastest_setting(work[1], threads), Matrices.of(path)
    results = defaultdict[int, list[tuple[float, ...]]](list)
    with (
        speed.warm_server(work[max(_SIZES)], threads, "--no-draft") as (_, client),
        speed.warm_peer(work[1], setting, threads) as peer,
    ):
        used = (
            experts_used(client, path) if matrices.expert_bytes else dict.fromkeys(_SIZES, (0, 0))
        )
        per_token = matrices.dense_weights + used[1][0] * matrices.expert_weights
        for number in range(10, 10 + _REPEATS):
            reading, multiplying = machine_limits(program)
            unit = speed.seconds_a_call(partial(speed.call_peer, peer, work[1]), work[1], [number])
            for n in _SIZES:
                started = time.perf_counter()
                response = speed.call_ours(client, work[n], 100 * number + n)
                cost, decoding = (time.perf_counter() - started) / unit, response.timing.decode
                steps = response.usage.completion_tokens / n - 1
                read = (
                    steps * (matrices.dense_bytes + used[n][0] * matrices.expert_bytes) / decoding
                )
                multiplied = response.usage.evaluated_tokens * per_token / decoding
                results[n].append(
                    (cost, read / reading, multiplied / multiplying, reading, multiplying)
                )
    for n in _SIZES:
        cost, memory, arithmetic, reading, multiplying = map(median, zip(*results[n], strict=True))
        shares = (
            f"{memory:.0%} of {reading / 1e9:.0f} GB/s",
            f"{arithmetic:.0%} of {multiplying / 1e9:.0f} G/s",
        )
        experts = "{:.1f} / {:.1f}".format(*used[n]) if matrices.expert_bytes else ""
        yield [path.stem, n, f"{cost:.2f}", *shares, experts]


def main() -> None:
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        program, layer = Path(folder, "limits"), variants()[0].name.replace("-", "_")
        flags = [
            "-O2",
            "-march=native",
            "-fopenmp",
            "-Wall",
            "-Werror",
            f'-DSIMD_LAYER="{layer}.h"',
        ]
        sources = [
            f"-I{ROOT}/service/shortlist/model/kernels/native",
            f"{ROOT}/benchmarks/limits.c",
        ]
        subprocess.run(["cc", *flags, *sources, "-lm", "-o", program], check=True)
        print_table(
            ("Model", "n", "Cost", "Memory", "Multiply-adds", "Experts: one prompt / n prompts"),
            (row for reference in (SMOLLM3, GRANITE) for row in measure(reference, program)),
        )


if __name__ == "__main__":
    main()
