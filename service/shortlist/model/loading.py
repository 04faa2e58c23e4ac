"""Loads a model from its reference and settings, probes it, and computes its fingerprint."""

import hashlib
import json
import logging
import platform
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from shortlist.errors import SetupError
from shortlist.limits import MAX_ENCODED_TOKENS
from shortlist.model.context import Context, new_context
from shortlist.model.encoder import EncoderContext
from shortlist.model.files.locate import locate
from shortlist.model.files.names import parts_of, unsplit_name
from shortlist.model.files.store import check_if_cached, known_hash, remembered
from shortlist.model.kernels.library import source_digest, variants
from shortlist.model.probe import (
    affordable_sequences,
    bytes_per_token,
    gives_logits,
    spread_of,
    why_encoder_not_exact,
    why_never_exact,
    why_not_exact,
)
from shortlist.model.states import StateContext
from shortlist.model.weights import Weights, cpu_features
from shortlist.types.response import ModelInfo, ModelKind, Replay

_log = logging.getLogger(__name__)

OUTPUT_REVISION = 8
"""Increase this whenever a change to the Python code changes what a request and seed give.

That includes a change to what the probe decides, since its verdicts are kept by fingerprint.
"""

# What must fit in memory for the weights to be packed: their copy, and the rest of the server.
_PACKED_GROWTH = 1.1
_SERVER_BYTES = 500_000_000

_LIBRARIES_THAT_SHAPE_OUTPUT = (
    "shortlist llama-cpp-python llguidance formatron kbnf numpy regex jinja2 jsonschema-rs "
    "cel-expr-python semantic-text-splitter"
)


@dataclass(frozen=True)
class ModelSpec:
    reference: str
    context: int
    express_cells: int
    """Cells beyond the context."""
    most_sequences: int
    fewest_sequences: int
    """The floor for a model whose recurrent states are too large for `most_sequences`."""
    threads: int
    gpu_layers: int
    replay: Literal["auto", "exact", "fast"]
    memory: int
    """The most bytes that this process can have."""
    chat_template: str = ""
    """The operator's template, if it replaces the file's."""


@dataclass(frozen=True)
class LoadedModel:
    info: ModelInfo
    context: Context
    states: StateContext
    weights: Weights
    chat_template: str
    """The operator's template, which replaces the model's own. It is empty if there is none."""


@dataclass(frozen=True)
class LoadedEncoder:
    info: ModelInfo
    context: EncoderContext
    weights: Weights
    spread: float
    """One minus the usual cosine of unrelated texts."""


def name_of(path: Path) -> str:
    return unsplit_name(path.name).removesuffix(".gguf")


def load(spec: ModelSpec, owned: ExitStack) -> LoadedModel | LoadedEncoder:
    """Closing `owned` frees the model, also if loading failed half way."""
    path = locate(spec.reference)
    hashes = list(map(_checked_hash, parts_of(path)))
    weights = owned.enter_context(closing(_open(path, spec)))
    finish = _load_encoder if weights.is_encoder else _load_generator
    return finish(spec, path, hashes, weights, owned)


def _load_generator(
    spec: ModelSpec, path: Path, hashes: list[str], weights: Weights, owned: ExitStack
) -> LoadedModel:
    kernels = [weights.uses_own_kernels, weights.is_paged]
    exact = spec.replay != "fast" and _is_exact(weights, spec, _fingerprint(hashes, kernels))
    sequences = affordable_sequences(
        weights, spec.threads, fewest=spec.fewest_sequences, most=spec.most_sequences
    )
    cells = spec.context + spec.express_cells
    context = new_context(
        weights, cells=cells, sequences=sequences, threads=spec.threads, exact=exact
    )
    owned.callback(context.close)
    if not gives_logits(context, weights.vocabulary):
        raise _damaged(path)
    context_tokens = min(spec.context, weights.trained_context or spec.context)
    shaping = [context_tokens, kernels, exact, _offload(spec, weights), spec.chat_template]
    info = ModelInfo(
        name=name_of(path),
        kind=ModelKind.GENERATOR,
        fingerprint=_fingerprint(hashes, shaping),
        replay=Replay.EXACT if exact else Replay.BEST_EFFORT,
        digest=_digest(hashes),
        kernels=context.kernels,
        context_tokens=context_tokens,
        sampling=weights.recommended_sampling,
    )
    states = owned.enter_context(closing(StateContext(weights, context, spec.threads)))
    return LoadedModel(info, context, states, weights, spec.chat_template)


def _load_encoder(
    spec: ModelSpec, path: Path, hashes: list[str], weights: Weights, owned: ExitStack
) -> LoadedEncoder:
    tokens = min(weights.trained_context or MAX_ENCODED_TOKENS, MAX_ENCODED_TOKENS)
    context = EncoderContext(weights, path, max_tokens=tokens, threads=spec.threads)
    owned.callback(context.close)
    if (spread := spread_of(context)) is None:
        raise _damaged(path)
    exact = spec.replay != "fast"
    if exact and (reason := why_encoder_not_exact(context)):
        _log.warning("the results of %s may depend on their batch: %s", name_of(path), reason)
        exact = False
    kernels = [weights.uses_own_kernels, weights.is_paged]
    shaping = [tokens, kernels, exact, _offload(spec, weights), version("tokenizers")]
    info = ModelInfo(
        name=name_of(path),
        kind=ModelKind.RERANKER if context.is_reranker else ModelKind.EMBEDDER,
        fingerprint=_fingerprint(hashes, shaping),
        replay=Replay.EXACT if exact else Replay.BEST_EFFORT,
        digest=_digest(hashes),
        kernels=context.kernels,
        context_tokens=tokens,
        dimensions=context.dimensions,
    )
    return LoadedEncoder(info, context, weights, spread)


def require_memory(paths: Sequence[Path], memory: int) -> None:
    """Refuses models that would each be copied into memory, and do not fit there together.

    Paging some of them instead would change what their seeds give.
    """
    copied = [path for path in paths if not _is_paged(_size(path), memory)]
    if copied and _is_paged(total := sum(map(_size, copied)), memory):
        each = ", ".join(f"{name_of(path)} has {_size(path) / 1e9:.1f} GB" for path in copied)
        raise SetupError(
            f"the models will not fit in memory together: with the server they need about "
            f"{_needed(total) / 1e9:.1f} GB, and there is {memory / 1e9:.1f} GB. {each}. "
            "Serve fewer models, or smaller formats such as Q4_K_M"
        )


def warn_of_caches(
    models: Sequence[LoadedModel | LoadedEncoder], prefix_cache_bytes: int, memory: int
) -> None:
    """Each model that generates has two caches, which take memory only as they fill."""
    held = [each for each in models if not (each.weights.is_paged or each.weights.gpus)]
    contexts = [each.context for each in held if isinstance(each, LoadedModel)]
    caches = sum(each.cells * bytes_per_token(each) + prefix_cache_bytes for each in contexts)
    if (total := _needed(sum(each.weights.size for each in held)) + caches) > memory:
        _log.warning(
            "the models will not fit in memory once their caches are full: they will need about "
            "%.1f GB, and there is %.1f GB. Lower --context or --cache-mb",
            total / 1e9,
            memory / 1e9,
        )


def _size(path: Path) -> int:
    return sum(part.stat().st_size for part in parts_of(path))


def _needed(weights_bytes: int) -> float:
    return _PACKED_GROWTH * weights_bytes + _SERVER_BYTES


def _is_paged(weights_bytes: int, memory: int) -> bool:
    return _needed(weights_bytes) > memory


def _offload(spec: ModelSpec, weights: Weights) -> object:
    return [spec.gpu_layers, weights.gpus] if weights.gpus else False


def _damaged(path: Path) -> SetupError:
    return SetupError(f"{path} is damaged or unfinished: the model's output is blank or infinite")


def _open(path: Path, spec: ModelSpec) -> Weights:
    is_paged = _is_paged(size := _size(path), spec.memory)
    weights = Weights(
        path, own_kernels=spec.replay != "fast", is_paged=is_paged, gpu_layers=spec.gpu_layers
    )
    if spec.gpu_layers and not weights.gpus:
        _log.warning("--gpu-layers is ignored: llama.cpp was built for no GPU, or has found none")
    if is_paged and not weights.gpus:
        _log.warning(
            "the model's %.1f GB do not fit beside the server in %.1f GB of memory, so they are "
            "paged from disk: llama.cpp's slower kernels multiply them, and each step waits for "
            "the disk to read the weights that are not in memory. A smaller file would be faster",
            size / 1e9,
            spec.memory / 1e9,
        )
    return weights


def _is_exact(weights: Weights, spec: ModelSpec, identity: str) -> bool:
    """Whether seeds will replay exactly. If not, the log says why."""
    probe = partial(why_not_exact, weights, spec.threads, insists=spec.replay == "exact")
    if not weights.gpus:  # A GPU's verdict is not kept, since `identity` leaves out its driver.
        probe = partial(remembered, ["probe", identity, spec.replay], probe)
    if reason := why_never_exact(weights) or probe():
        _log.warning("seeds replay on a best-effort basis: %s", reason)
    return not reason


def _checked_hash(path: Path) -> str:
    check_if_cached(path, sha256 := known_hash(path))
    return sha256


def _fingerprint(hashes: list[str], settings: object) -> str:
    """The file's hashes also cover its chat templates and its recommended sampling."""
    versions = [version(library) for library in _LIBRARIES_THAT_SHAPE_OUTPUT.split()]
    versions.append(str(OUTPUT_REVISION))
    # llama.cpp's kernels are chosen at build time, ours at run time. Sampling always uses ours.
    kernels = [cpu_features(), variants()[0].name, source_digest()]
    facts = [hashes, versions, platform.machine(), platform.libc_ver(), kernels, settings]
    return _digest(facts)


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
