"""Loads a model from its reference and settings, probes it, and computes its fingerprint."""

import hashlib
import json
import logging
import platform
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from shortlist.errors import SetupError
from shortlist.model.context import Context, new_context
from shortlist.model.files.locate import locate
from shortlist.model.files.names import parts_of, unsplit_name
from shortlist.model.files.store import check_if_cached, known_hash, remembered
from shortlist.model.kernels.library import source_digest, variants
from shortlist.model.probe import affordable_sequences, gives_logits, why_never_exact, why_not_exact
from shortlist.model.weights import Weights, cpu_features
from shortlist.types.response import Replay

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
    name: str
    digest: str
    context: Context
    weights: Weights
    context_tokens: int
    """The most tokens in one sequence: the cache's size, or what the model was trained for."""
    replay: Replay
    fingerprint: str


def load(spec: ModelSpec, owned: ExitStack) -> LoadedModel:
    """Closing `owned` frees the model, also if loading failed half way."""
    path = locate(spec.reference)
    hashes = list(map(_checked_hash, parts_of(path)))
    weights = owned.enter_context(closing(_open(path, spec)))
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
        raise SetupError(
            f"{path} is damaged or unfinished: the model's output is blank or infinite"
        )
    context_tokens = min(spec.context, weights.trained_context or spec.context)
    offload = [spec.gpu_layers, weights.gpus] if weights.gpus else False
    shaping = [context_tokens, kernels, exact, offload, spec.chat_template]
    return LoadedModel(
        name=unsplit_name(path.name).removesuffix(".gguf"),
        digest=_digest(hashes),
        context=context,
        weights=weights,
        context_tokens=context_tokens,
        replay=Replay.EXACT if exact else Replay.BEST_EFFORT,
        fingerprint=_fingerprint(hashes, shaping),
    )


def _open(path: Path, spec: ModelSpec) -> Weights:
    size = sum(part.stat().st_size for part in parts_of(path))
    is_paged = _PACKED_GROWTH * size + _SERVER_BYTES > spec.memory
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
