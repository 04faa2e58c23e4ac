"""Embed and Rerank: agreement with sentence-transformers, speed beside llama-server, and turns."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from huggingface_hub import snapshot_download

from benchmarks.datasets import banking_messages
from benchmarks.fairness import cold_call
from benchmarks.labelled_documents import abstracts
from benchmarks.peer import Peer
from benchmarks.report import print_machine, print_table
from harness.sentence_references import AWKWARD_TEXTS, convert_with_llama_cpp, cosines, reference
from harness.servers import EMBEDDER, MODEL, RERANKER, SMOLLM3, Shortlist, eventually, fetch
from shortlist_client import Client

_REPEATS = 3
_PASSAGE_WORDS = 100
_QUERY = "Which gene is mutated in this disease?"
_PEER_SETTINGS = (("-np", 4, "-fa", "on"), ("-np", 32, "-fa", "on"), ("-np", 32, "-fa", "off"))
"""Each row takes the fastest of these."""

Body = dict[str, object]


def texts() -> tuple[list[str], list[str]]:
    """Messages of about 15 tokens, and passages of about 150."""
    messages = [text for own in banking_messages().values() for text in own[:10]]
    return messages, [" ".join(each.text.split()[:_PASSAGE_WORDS]) for each in abstracts()][:96]


def agreement(client: Client, label: str) -> list[object]:
    messages, passages = texts()
    every = [*AWKWARD_TEXTS, *messages[::4], *passages]
    alike = cosines(client.embed(every, truncate=True), reference(EMBEDDER, every))
    queries = [_QUERY, messages[0], messages[400]]
    ours = [client.rerank(query, every, truncate=True).response.scores for query in queries]
    apart = abs(np.ravel(ours) - reference(RERANKER, [(q, t) for q in queries for t in every]))
    return [label, len(alike), f"{alike.min():.6f}", len(apart), f"{apart.max():.3f}"]


def workloads() -> Iterator[tuple[str, str, list[Body]]]:
    """Each has a name, a route and its bodies."""

    def parts(every: Sequence[str], size: int) -> list[Sequence[str]]:
        return [every[start : start + size] for start in range(0, len(every), size)]

    messages, passages = texts()
    for name, batches in (
        ("Embed, one message a call", parts(messages[:300], 1)),
        ("Embed, 64 messages a call", parts(messages, 64)),
        ("Embed, 32 passages a call", parts(passages, 32)),
    ):
        yield name, "embeddings", [{"input": each, "encoding_format": "base64"} for each in batches]
    for name, batches in (
        ("Rerank, 64 messages a call", parts(messages, 64)),
        ("Rerank, 32 passages a call", parts(passages, 32)),
    ):
        yield name, "rerank", [{"query": _QUERY, "documents": each} for each in batches]


def texts_per_second(url: str, bodies: Sequence[Body]) -> float:
    started = time.perf_counter()
    for body in bodies:
        fetch(url, body)
    listed = (body.get("input") or body["documents"] for body in bodies)
    return sum(len(each) for each in listed if isinstance(each, list)) / (
        time.perf_counter() - started
    )


def speed(server: Shortlist, folder: Path) -> Iterator[list[object]]:
    """The servers take turns. llama-server runs llama.cpp's own conversion, also in F16."""
    files = {}
    for route, model in (("embeddings", EMBEDDER), ("rerank", RERANKER)):
        source = snapshot_download(model.removeprefix("hf:"), allow_patterns=["*.json", "model.s*"])
        files[route] = convert_with_llama_cpp(Path(source), folder / f"{route}.gguf")
    for name, route, bodies in workloads():
        with ExitStack() as peers:
            options = "-m", files[route], f"--{route}", "-t", 2, "-c", 16384, "-b", 2048, "-ub", 512
            urls = [peers.enter_context(Peer(*options, *more)).url for more in _PEER_SETTINGS]
            urls.append(f"http://{server.address('http')}")
            runs = [
                [texts_per_second(f"{url}/v1/{route}", bodies) for url in urls]
                for _ in range(_REPEATS)
            ]
        *theirs, ours = np.median(runs, axis=0)
        yield [name, f"{ours:.0f}", f"{max(theirs):.0f}", f"{ours / max(theirs):.2f}"]


def turns(server: Shortlist, client: Client) -> Iterator[list[object]]:
    """Quick calls, one after another, while SmolLM3 reads a cold prompt of 2,000 tokens."""
    numbers = count()
    calls: dict[str, Callable[[], object]] = {
        "Embed one message": lambda: client.embed([f"Where is parcel {next(numbers)}?"]),
        "Eight tokens from 360M": lambda: client.generate(
            f"Describe parcel {next(numbers)}.", model=MODEL, max_tokens=8
        ),
    }

    def timed(call: Callable[[], object]) -> float:
        time.sleep(0.2)
        started = time.perf_counter()
        call()
        return 1000 * (time.perf_counter() - started)

    long_call = partial(cold_call, client, 197, 1)
    yield ["None", "", "", f"{long_call()[0]:.1f}"]
    for name, call in calls.items():
        alone, beside = [timed(call) for _ in range(11)], []
        with ThreadPoolExecutor(1) as pool:
            long = pool.submit(long_call)
            eventually(lambda: server.metric("running"))
            while not long.done():
                beside.append(timed(call))
        waits = f"{median(beside):.0f} ({max(beside):.0f})"
        yield [name, f"{median(alone):.0f}", waits, f"{long.result()[0]:.1f}"]


def main() -> None:
    print_machine()
    rows = []
    for label in ("F16", "Q8_0"):
        models = "--model", f"{EMBEDDER}:{label}", "--model", f"{RERANKER}:{label}"
        with Shortlist(*models) as server, server.client() as client:
            rows.append(agreement(client, label))
    print_table(("Format", "Texts", "Lowest cosine", "Pairs", "Largest gap in score"), rows)
    models = "--model", EMBEDDER, "--model", RERANKER
    with Shortlist(*models, "--http", "127.0.0.1:0") as server, TemporaryDirectory() as folder:
        print_table(
            ("Texts a second", "Ours", "llama-server", "Ratio"), speed(server, Path(folder))
        )
    with Shortlist("--model", SMOLLM3, "--model", MODEL, *models) as server, server.client() as c:
        headings = ("Alone, ms", "Beside it, ms: median (longest)", "The long call, s")
        print_table(("Quick calls", *headings), turns(server, c))


if __name__ == "__main__":
    main()
