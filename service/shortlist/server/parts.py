"""Builds the served model, with its engine, as the settings describe it."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from shortlist.access import read_tokens
from shortlist.engine.engine import Engine
from shortlist.engine.scheduler import Scheduler
from shortlist.errors import SetupError
from shortlist.limits import Capacity
from shortlist.prompt.jinja import source_problem
from shortlist.prompt.renderer import ChatRenderer
from shortlist.runtime.admission import Admission
from shortlist.runtime.metrics import Metrics
from shortlist.runtime.model import ServedModel
from shortlist.sandbox.processes import ForkServerProcess
from shortlist.sandbox.sandbox import Sandbox
from shortlist.server.concurrency import fewest_sequences, most_running, most_sequences
from shortlist.server.process import usable_cores, usable_memory
from shortlist.server.settings import CapacitySettings, ModelSettings, NetworkSettings
from shortlist.text_files import read_text
from shortlist.types.response import ServerInfo

if TYPE_CHECKING:
    from shortlist.model.weights import Weights

_log = logging.getLogger(__name__)

_EXPRESS_SHARE = 8


def load_served_model(
    model: ModelSettings,
    capacity: CapacitySettings,
    owned: ExitStack,
    on_death: Callable[[], object],
) -> ServedModel:
    """Downloads and loads the model, blocking.

    Closing `owned` frees the weights, the engine and the workers, so no thread may still use them.
    """
    from shortlist.model.loading import ModelSpec, load  # Slow, so the listeners open first.

    template = _read_template(model.chat_template) if model.chat_template else ""
    fork_server = owned.enter_context(closing(ForkServerProcess()))
    express_cells = model.context // _EXPRESS_SHARE
    loaded = load(
        ModelSpec(
            reference=model.model,
            context=model.context,
            express_cells=express_cells,
            most_sequences=most_sequences(capacity),
            fewest_sequences=fewest_sequences(capacity),
            threads=model.threads or usable_cores(),
            gpu_layers=model.gpu_layers,
            replay=model.replay,
            memory=usable_memory(),
            chat_template=template,
        ),
        owned,
    )
    weights, sequences = loaded.weights, loaded.context.sequences
    max_running = most_running(capacity, sequences, has_states=weights.has_recurrent_layers)
    facts = {"sequences": sequences, "max_running": max_running, "gpus": weights.gpus}
    _log.info("loaded", extra={"facts": facts})
    renderer, tool_renderer = _renderers(weights, template)
    scheduler = Scheduler(
        loaded.context,
        max_running=max_running,
        cache_bytes=capacity.cache_mb << 20,
        express_cells=express_cells,
        draft=capacity.draft,
    )
    limits = Capacity(loaded.context_tokens, max_running, capacity.max_queued)
    info = ServerInfo(
        loaded.name,
        loaded.fingerprint,
        loaded.replay,
        limits,
        loaded.context.kernels,
        loaded.digest,
        weights.recommended_sampling,
    )
    engine = Engine(scheduler, weights.vocabulary, on_death)
    owned.callback(engine.close)
    date = model.template_date.date().isoformat() if model.template_date else ""
    sandbox = Sandbox(weights.vocabulary, fork_server)
    served = ServedModel(
        info, renderer, engine, sandbox, tool_renderer=tool_renderer, fixed_date=date
    )
    return owned.enter_context(closing(served))


def _read_template(path: Path) -> str:
    """Reads `--chat-template`, so that a mistake in it shows before the model is fetched."""
    from shortlist.model.weights import format_names

    if str(path) in format_names() and not path.exists():
        return str(path)
    if not (source := read_text(path)).strip():
        raise SetupError(f"{path} is empty, and should hold a chat template")
    if problem := source_problem(source):
        raise SetupError(f"{path} is not a chat template: {problem}")
    return source


def _renderers(weights: "Weights", template: str) -> tuple[ChatRenderer, ChatRenderer | None]:
    """The usual renderer, and any other for requests with tools. `template` replaces both."""
    from shortlist.model.weights import template_in

    renderer_of = partial(ChatRenderer, weights.vocabulary, tokens=weights.template_tokens)
    if template:
        return renderer_of(template_in(template)), None
    for_tools = weights.tool_template
    return renderer_of(weights.chat_template), renderer_of(for_tools) if for_tools else None


def build_admission(
    model: ModelSettings,
    capacity: CapacitySettings,
    network: NetworkSettings,
    on_death: Callable[[], object],
) -> Admission:
    """Builds all but the listeners. Ray brings its own, which listen on every interface."""
    if not ((tokens := read_tokens(network.token_file)) or network.allow_anyone):
        raise SetupError(
            "Ray listens on every interface, so anyone who can reach it could call this model. "
            "Require tokens with the argument token_file or with SHORTLIST_TOKENS. "
            "To go without, give the argument allow_anyone: true"
        )
    admission = Admission(tokens, Metrics())
    admission.open(load_served_model(model, capacity, ExitStack(), on_death))
    return admission
