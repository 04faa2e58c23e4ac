"""Loads a model from its reference and settings, probes it, and computes its fingerprint."""

import hashlib
import json
import logging
import platform
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from shortlist.errors import SetupError
from shortlist.model.context import Context, context_class
from shortlist.model.files.locate import locate
from shortlist.model.files.names import parts_of, unsplit_name
from shortlist.model.files.store import check_if_cached, file_hash
from shortlist.model.kernels.library import source_digest, variants
from shortlist.model.probe import affordable_sequences, gives_logits, replays_exactly
from shortlist.model.weights import Weights, cpu_features
from shortlist.types.response import Replay

_log = logging.getLogger(__name__)

OUTPUT_REVISION = 7
"""Increase this whenever a change to the Python code changes what a request and seed give."""

_LIBRARIES_THAT_SHAPE_OUTPUT = (
    "shortlist llama-cpp-python llguidance formatron kbnf numpy regex jinja2 jsonschema-rs "
    "cel-expr-python"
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
    exact: bool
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
    weights = Weights(path, exact=spec.exact, gpu_layers=spec.gpu_layers)
    owned.callback(weights.close)
    if spec.gpu_layers and not weights.gpus:
        _log.warning("--gpu-layers is ignored: llama.cpp was built for no GPU, or has found none")
    exact = spec.exact and replays_exactly(weights, spec.threads)
    sequences = affordable_sequences(
        weights, spec.threads, fewest=spec.fewest_sequences, most=spec.most_sequences
    )
    context = context_class(weights)(
        weights, cells=spec.context + spec.express_cells, sequences=sequences, threads=spec.threads
    )
    owned.callback(context.close)
    if not gives_logits(context, weights.vocabulary):
        raise SetupError(
            f"{path} is damaged or unfinished: the model's output is blank or infinite"
        )
    context_tokens = min(spec.context, weights.trained_context or spec.context)
    offload = [spec.gpu_layers, weights.gpus] if weights.gpus else False
    shaping = [context_tokens, spec.exact, exact, offload, spec.chat_template]
    return LoadedModel(
        name=unsplit_name(path.name).removesuffix(".gguf"),
        digest=_digest(hashes),
        context=context,
        weights=weights,
        context_tokens=context_tokens,
        replay=Replay.EXACT if exact else Replay.BEST_EFFORT,
        fingerprint=_fingerprint(hashes, shaping),
    )


def _checked_hash(path: Path) -> str:
    check_if_cached(path, sha256 := file_hash(path))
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
