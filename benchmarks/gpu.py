"""Checks a GPU build of llama.cpp against the CPU, and measures what n candidates cost on it.

The models have random weights in the shapes of real ones, so nothing is downloaded. A check
makes calls on a server under test, and has a CPU server score the same texts. Wrong cells in the
KV cache would show as logprobs that differ by more than rounding.
"""

import argparse
import os
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any, Unpack

import gguf
from gguf import GGMLQuantizationType as Format

from benchmarks.report import print_machine, print_table
from harness.architectures import FAMILIES, Shape
from harness.llama_source import add_vocabulary, template
from harness.prompts import filler
from harness.random_models import add_random_model, finish
from harness.servers import Shortlist, require_all_free
from shortlist_client import Candidate, Client, CutWarning, Delta, GenerateResponse, Options
from shortlist_client.v1 import shortlist_pb2 as pb


@dataclass(frozen=True)
class RandomModel:
    family: str
    shape: Shape
    matrices: Format | None = Format.Q8_0
    vocabulary: str = "llama-bpe"


_SMALL = Shape(width=256, heads=4, kv_heads=2, head_size=64, layers=6)
_MODELS = {
    "1B": RandomModel("llama", Shape(2048, 32, 8, 64, layers=16, expansion=4)),
    "8B": RandomModel("llama", Shape(4096, 32, 8, 128, layers=32, expansion=3.5), Format.Q4_0),
    **{name: RandomModel(name, _SMALL, None, "gpt-2") for name in FAMILIES},
    "llama": RandomModel("llama", _SMALL, Format.Q8_0, "gpt-2"),
    "deepseek2": RandomModel("deepseek2", replace(_SMALL, heads=16, kv_heads=1), None, "gpt-2"),
}
_ALL_LAYERS = ("--gpu-layers", "-1")
_NO_LAYERS = "--gpu-layers 0"
_SETUPS = (
    "--gpu-layers -1",
    "--gpu-layers -1 --context 512 --sequences 8 --max-running 4",
    "--gpu-layers -1 --replay fast --no-draft --cache-mb 0",
    "--gpu-layers 4",
    "--gpu-layers 1",
    _NO_LAYERS,
)
# No token holds both a digit and a letter, so Rank reads the very tokens that were sampled.
_CODE: Options = {"regex": "([0-9][a-z]){12}", "describe": False, "token_logprobs": True}
_FORM = {
    "type": "object",
    "properties": {
        "item": {"type": "string", "pattern": "^[a-z]{12}$"},
        "size": {"enum": ["small", "medium", "large"]},
        "is_gift": {"type": "boolean"},
    },
    "required": ["item", "size", "is_gift"],
}
_SHORTLIST: dict[str, Any] = {
    "max_tokens": 16,
    "n": 20,
    "top": 5,
    "fill": True,
    "checks": "size(text) >= 10",
    "max_similarity": 0.6,
    "judges": {"upbeat": "Is it upbeat?"},
}
_CALLERS = 8
_SIZES = (1, 8, 20, 64)
_REPEATS = 5

Call = tuple[str, GenerateResponse]
"""A prompt, and the response to it."""


def write_model(folder: Path, name: str) -> None:
    model = _MODELS[name]
    blueprint = FAMILIES[model.family](model.shape)
    writer = gguf.GGUFWriter(folder / f"{name}.part", blueprint.architecture)
    tokens = add_vocabulary(writer, model.vocabulary)
    writer.add_chat_template(template("meta-llama-Llama-3.1-8B-Instruct"))
    add_random_model(
        writer, blueprint, model.shape, tokens=tokens, context=1 << 17, matrices=model.matrices
    )
    finish(writer)
    (folder / f"{name}.part").rename(folder / f"{name}.gguf")


@contextmanager
def serving(model: Path, *options: object) -> Iterator[tuple[Shortlist, Client]]:
    with Shortlist("--model", model, *options) as server, server.client(timeout=120) as client:
        try:
            yield server, client
        except Exception as error:
            error.add_note(f"The server's log ends:\n{server.log[-3000:]}")
            raise


def ask_for_codes(
    client: Client, number: int, before: str = "", **options: Unpack[Options]
) -> Call:
    prompt = f"{before}{filler(1, number)}"
    usual: Options = {"n": 4, "seed": number, "max_tokens": 32}
    return prompt, client.generate(prompt, **_CODE | usual | options).response


def make_each_kind_of_call(client: Client) -> list[Call]:
    """Returns the calls whose logprobs the CPU can check."""
    form = client.generate("Order a mug.", schema=_FORM, n=8, seed=1, max_tokens=64)
    assert form.value.keys() == {"item", "size", "is_gift"}

    stream = client.stream("Name a boat.", n=4, seed=1, max_tokens=16)
    deltas = [event for event in stream if isinstance(event, Delta)]
    for candidate in stream.answer().response.candidates:
        assert candidate.text == "".join(d.text for d in deltas if d.index == candidate.index)

    assert len(client.generate("Write a subject line.", seed=1, **_SHORTLIST).top) == 5

    pruned = ask_for_codes(client, 1, n=8, prune=True)
    filled = ask_for_codes(client, 2, n=20, top=3, fill=True, checks="text < '7'")
    assert len(filled[1].ranking) == 3
    judged = ask_for_codes(client, 3, judges={"upbeat": "Is it upbeat?"})
    assert all(0 < each.scores.judges["upbeat"] < 1 for each in judged[1].candidates)
    prompt, pool = wide = ask_for_codes(client, 4, n=20)
    ranked = client.rank(prompt, [each.text for each in pool.candidates[:4]], **_CODE).response
    behind_a_prefix = [ask_for_codes(client, number, filler(20, 0)) for number in (5, 6, 7, 5)]
    return [pruned, filled, judged, wide, (prompt, ranked), *behind_a_prefix]


def logprob_gap(cpu: Client, call: Call) -> float:
    """The mean difference per token from the CPU's logprobs, for the call's worst candidate."""
    prompt, response = call
    candidates = [each for each in response.candidates if each.valid]
    expected = cpu.rank(prompt, [each.text for each in candidates], **_CODE).response.candidates
    return max(map(_gap, candidates, expected))


def _gap(candidate: Candidate, expected: Candidate) -> float:
    assert [token.id for token in candidate.tokens] == [token.id for token in expected.tokens]
    pairs = zip(candidate.tokens, expected.tokens, strict=True)
    return fmean(abs(token.logprob - other.logprob) for token, other in pairs)


def check(model: Path, setup: str, cpu: Client, *options: object) -> list[object]:
    """Makes each kind of call, and then the same seeded calls one by one and all at once."""
    with serving(model, *setup.split(), *options) as (server, client):
        replay = client.server_info().replay
        lacks_a_gpu = setup != _NO_LAYERS and not server.events("loaded")[0]["gpus"]
        calls = make_each_kind_of_call(client)
        cached = calls[-1][1].usage.cached_prompt_tokens
        ask = partial(ask_for_codes, client)
        alone = list(map(ask, range(10, 10 + _CALLERS)))
        with ThreadPoolExecutor(_CALLERS) as callers:
            together = list(callers.map(ask, range(10, 10 + _CALLERS)))
        require_all_free(server)
    pairs = [
        pair
        for (_, first), (_, second) in zip(alone, together, strict=True)
        for pair in zip(first.candidates, second.candidates, strict=True)
    ]
    same_texts = sum(first.text == second.text for first, second in pairs)
    same_bits = sum(first == second for first, second in pairs)
    gap = max(logprob_gap(cpu, call) for call in [*calls, *together])
    control = logprob_gap(cpu, (filler(1, 99), together[0][1]))
    problems = {
        "no GPU was found": lacks_a_gpu,
        "far from the CPU": gap > control / 2,
        "not exact, as it claims": replay == pb.REPLAY_EXACT and same_bits < len(pairs),
    }
    return [
        pb.Replay.Name(replay).removeprefix("REPLAY_"),
        f"{same_texts} / {same_bits} of {len(pairs)}",
        cached,
        f"{gap:.4f}",
        f"{control:.2f}",
        "; ".join(f"FAILED: {name}" for name, found in problems.items() if found) or "passed",
    ]


def check_setups(model: Path) -> Iterator[list[object]]:
    with serving(model) as (_, cpu):
        for setup in _SETUPS:
            yield [f"`{setup}`", *_or_failure(partial(check, model, setup, cpu))]


def check_family(model: Path) -> list[object]:
    def run() -> list[object]:
        with serving(model, "--threads", 1) as (_, cpu):
            return check(model, " ".join(_ALL_LAYERS), cpu, "--threads", 1)

    return [model.stem, *_or_failure(run)]


def _or_failure(run: Callable[[], list[object]]) -> list[object]:
    try:
        return run()
    except Exception as error:
        traceback.print_exception(error)
        return [f"FAILED: {type(error).__name__}"]


def print_checks(heading: str, rows: Iterable[list[object]]) -> bool:
    """Returns whether all passed."""
    verdicts = []

    def noted() -> Iterator[list[object]]:
        for row in rows:
            verdicts.append(row[-1] == "passed")
            yield row

    columns = ("Replay", "Same text / bits under load", "Cached tokens", "Gap", "Control", "")
    print_table((heading, *columns), noted())
    return all(verdicts)


def print_costs(model: Path) -> None:
    """Each repeat goes through every n, so that a drift in speed touches all."""
    works: dict[str, dict[str, Any]] = {
        "64 tokens of free text": {"max_tokens": 64, "temperature": 0.8},
        "A JSON form": {"max_tokens": 64, "temperature": 0.8, "schema": _FORM},
    }
    seeds = range(0, 100 * (1 + _REPEATS), 100)  # The first repeat only warms up.
    with serving(model, *_ALL_LAYERS) as (server, client):

        def timed(prompt: str, options: dict[str, Any]) -> tuple[float, float]:
            """The call's seconds, and the share of them spent in the model."""
            before, started = server.metric("model_seconds_total"), time.perf_counter()
            client.generate(prompt, **options)
            seconds = time.perf_counter() - started
            return seconds, (server.metric("model_seconds_total") - before) / seconds

        def row(name: str) -> list[str]:
            repeats = [
                [timed(filler(3, seed + n), works[name] | {"n": n, "seed": seed}) for n in _SIZES]
                for seed in seeds
            ][1:]
            sizes = [_medians(times) for times in zip(*repeats, strict=True)]
            unit = sizes[0][0]
            costs = (f"{seconds / unit:.2f} ({share:.0%})" for seconds, share in sizes)
            return [name, f"{unit * 1000:.0f} ms", *costs]

        print(f"\n{model.stem} on {server.events('loaded')[0]['gpus']}")
        headings = ("Time (share in the model)", "The unit", *(f"n={n}" for n in _SIZES))
        print_table(headings, map(row, works))
        shortlists = [timed(filler(3, seed), _SHORTLIST | {"seed": seed}) for seed in seeds][1:]
        seconds, share = _medians(shortlists)
        print(f"\nA judged shortlist, 5 of up to 20: {seconds * 1000:.0f} ms ({share:.0%})")
        prompts = [f"{number}. {filler(350, number)}" for number in range(_REPEATS)]
        cold, cached = zip(
            *([timed(prompt, {"max_tokens": 1}) for _ in range(2)] for prompt in prompts),
            strict=True,
        )
        tokens = client.render_prompt(prompts[0]).tokens
        times = [f"{_medians(each)[0] * 1000:.0f} ms" for each in (cold, cached)]
        print_table(("Prompt tokens", "Cold", "Cached"), [(tokens, *times)])


def _medians(pairs: Sequence[tuple[float, float]]) -> tuple[float, float]:
    return median(first for first, _ in pairs), median(second for _, second in pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = partial(parser.add_argument, nargs="*", choices=_MODELS, metavar="MODEL")
    add("--setups", default=["1B"], help="models to check under each set of server options")
    add("--families", default=list(FAMILIES), help="models to check with all layers on the GPU")
    add("--costs", default=["1B", "8B"], help="models to time")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the models: 6 GB")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", CutWarning)
    print_machine()
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        folder.mkdir(exist_ok=True)
        names = {*arguments.setups, *arguments.families, *arguments.costs}
        paths = {name: folder / f"{name}.gguf" for name in names}
        missing = sorted(name for name in names if not paths[name].exists())
        with ProcessPoolExecutor() as writers:
            list(writers.map(partial(write_model, folder), missing))
        passed = [print_checks(name, check_setups(paths[name])) for name in arguments.setups]
        if arguments.families:
            with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2)) as checkers:
                rows = checkers.map(check_family, map(paths.__getitem__, arguments.families))
                passed.append(print_checks("Family", rows))
        for name in arguments.costs:
            print_costs(paths[name])
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
