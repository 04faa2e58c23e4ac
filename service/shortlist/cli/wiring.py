"""The options that describe a model and its engine, and the pipeline that they make."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import psutil

from shortlist.cli.groups import setting
from shortlist.errors import SetupError
from shortlist.limits import Capacity
from shortlist.types.response import ServerInfo

if TYPE_CHECKING:
    from shortlist.pipeline.pipeline import Pipeline

_MOST_SEQUENCES = 255  # llama.cpp has 256, and exact replay may take one.
_EXPRESS_SHARE = 8
_THREAD_STACK_BYTES = 64 << 20


class ReplayMode(StrEnum):
    EXACT = "exact"
    FAST = "fast"


def _model(name: str, meaning: str, **more: Any) -> Any:
    return setting(name, meaning, "Model", **more)


def _capacity(name: str, meaning: str, **more: Any) -> Any:
    return setting(name, meaning, "Capacity", **more)


@dataclass(frozen=True)
class ModelOptions:
    model: Annotated[
        str, _model("model", "A .gguf file, a folder, or hf:owner/repo[:quant or file].")
    ] = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
    context: Annotated[int, _model("context", "Tokens that all requests share.", min=16)] = 8192
    threads: Annotated[int | None, _model("threads", "By default, one a core.", min=1)] = None
    gpu_layers: Annotated[int, _model("gpu-layers", "Layers to offload; -1 is all.", min=-1)] = 0
    replay: Annotated[
        ReplayMode,
        _model("replay", "fast uses llama.cpp's own kernels, which do not replay exactly."),
    ] = ReplayMode.EXACT
    template_date: Annotated[
        datetime, _model("template-date", "Today, to chat templates.", formats=["%Y-%m-%d"])
    ] = datetime(2026, 1, 1)


@dataclass(frozen=True)
class CapacityOptions:
    max_running: Annotated[int, _capacity("max-running", "Requests at once.", min=1)] = 16
    max_queued: Annotated[int, _capacity("max-queued", "Requests that may wait.", min=0)] = 64
    sequences: Annotated[
        int, _capacity("sequences", "Branches held at once.", min=2, max=_MOST_SEQUENCES)
    ] = 96
    cache_mb: Annotated[int, _capacity("cache-mb", "The prefix cache's budget.", min=0)] = 512


def build_pipeline(
    model: ModelOptions, capacity: CapacityOptions, on_death: Callable[[], object]
) -> "Pipeline":
    """Blocks while it downloads and loads."""
    # Commands that only call a server start faster without these.
    from shortlist.engine.engine import Engine
    from shortlist.engine.seating import SEQUENCES_PER_JOB
    from shortlist.model.loading import ModelSettings, load
    from shortlist.pipeline.pipeline import Pipeline

    if (needed := capacity.max_running * SEQUENCES_PER_JOB) > capacity.sequences:
        raise SetupError(f"--max-running {capacity.max_running} needs --sequences {needed} or more")
    # A grammar that fitted the sandbox's stack must fit ours.
    threading.stack_size(_THREAD_STACK_BYTES)
    express_cells = model.context // _EXPRESS_SHARE
    loaded = load(
        ModelSettings(
            reference=model.model,
            context=model.context,
            express_cells=express_cells,
            sequences=capacity.sequences,
            threads=model.threads or _usable_cores(),
            gpu_layers=model.gpu_layers,
            exact=model.replay == ReplayMode.EXACT,
            template_date=model.template_date.date(),
        )
    )
    engine = Engine(
        loaded.context,
        loaded.prompter.vocabulary,
        max_running=capacity.max_running,
        cache_bytes=capacity.cache_mb << 20,
        express_cells=express_cells,
        on_death=on_death,
    )
    limits = Capacity(loaded.context_tokens, capacity.max_running, capacity.max_queued)
    info = ServerInfo(
        loaded.name, loaded.fingerprint, loaded.replay, limits, loaded.context.kernels
    )
    return Pipeline(info, loaded.prompter, engine)


def _usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    physical = psutil.cpu_count(logical=False) or 1
    # Hyper-threads add little on a large machine, but a small virtual one has nothing else.
    return min(allowed or 1, max(physical, 4))
