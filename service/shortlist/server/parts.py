"""Builds the served models, with their engines, as the settings describe them."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from shortlist.access import read_tokens
from shortlist.engine.encoding import EncoderEngine
from shortlist.engine.engine import Engine
from shortlist.engine.scheduler import Scheduler
from shortlist.engine.turns import Turns
from shortlist.errors import SetupError
from shortlist.model.files.locate import locate
from shortlist.model.vocabulary import Vocabulary
from shortlist.prompt.jinja import source_problem
from shortlist.prompt.renderer import ChatRenderer
from shortlist.runtime.admission import Admission
from shortlist.runtime.encoder import ServedEncoder
from shortlist.runtime.metrics import Metrics
from shortlist.runtime.model import ServedModel
from shortlist.runtime.registry import Registry, Served
from shortlist.sandbox.processes import ForkServerProcess
from shortlist.sandbox.sandbox import Sandbox
from shortlist.server.concurrency import fewest_sequences, most_running, most_sequences
from shortlist.server.naming import Named, named_references, require_distinct
from shortlist.server.process import usable_cores, usable_memory
from shortlist.server.settings import (
    DEFAULT_MODEL,
    USUAL_MAX_RUNNING,
    CapacitySettings,
    ModelSettings,
    NetworkSettings,
)
from shortlist.text_files import read_text

if TYPE_CHECKING:
    from shortlist.model.loading import LoadedEncoder, LoadedModel
    from shortlist.model.weights import Weights

_log = logging.getLogger(__name__)

_EXPRESS_SHARE = 8
_ONLY_BYTES = Vocabulary(
    [*(bytes([byte]) for byte in range(256)), b""], (256,), lambda text, **_: list(text.encode())
)
"""For the sandbox of a server that has only encoders. It reads requests, and compiles nothing."""


def load_registry(
    settings: ModelSettings,
    capacity: CapacitySettings,
    owned: ExitStack,
    on_death: Callable[[], object],
) -> Registry:
    """Downloads and loads the models, blocking.

    Closing `owned` frees the weights, the engine and the workers, so no thread may still use them.
    """
    from shortlist.model.loading import LoadedModel  # Slow, so the listeners open first.

    given = named_references(settings.model or [DEFAULT_MODEL])
    template = _read_template(settings.chat_template) if settings.chat_template else ""
    started = [owned.enter_context(closing(ForkServerProcess()))]
    models = _load_all(given, settings, capacity, template, owned)
    turns = owned.enter_context(closing(Turns(on_death)))
    served, max_running = list[Served](), {}
    for each in models:
        info, running = each.info, capacity.max_running or USUAL_MAX_RUNNING
        facts: dict[str, object] = {"model": info.name, "kind": info.kind.name.lower()}
        if isinstance(each, LoadedModel):
            has_states, sequences = each.weights.has_recurrent_layers, each.context.sequences
            running = most_running(capacity, sequences, has_states=has_states)
            facts |= {"sequences": sequences, "max_running": running}
            sandbox = Sandbox(each.weights.vocabulary, started.pop() if started else None)
            owned.callback(sandbox.close)
            served.append(_serve(each, settings, capacity, running, turns, sandbox))
        else:
            engine = EncoderEngine(each.context, turns)
            served.append(ServedEncoder(info, each.context.framing, engine, each.spread))
        max_running[info.name] = running
        _log.info("loaded", extra={"facts": facts | {"gpus": each.weights.gpus}})
    sandboxes = (each.sandbox for each in served if isinstance(each, ServedModel))
    registry = Registry(
        served,
        turns,
        next(sandboxes, None) or Sandbox(_ONLY_BYTES, started.pop()),
        max_running=max_running,
        max_queued=capacity.max_queued,
        references={
            named.reference: each.info.name for named, each in zip(given, served, strict=True)
        },
    )
    return owned.enter_context(closing(registry))


def _load_all(
    given: Sequence[Named],
    settings: ModelSettings,
    capacity: CapacitySettings,
    template: str,
    owned: ExitStack,
) -> list["LoadedModel | LoadedEncoder"]:
    """Each model loads as it would alone. Only the first that generates gets the template."""
    from shortlist.model import loading

    spec = loading.ModelSpec(
        reference="",
        context=settings.context,
        express_cells=settings.context // _EXPRESS_SHARE,
        most_sequences=most_sequences(capacity),
        fewest_sequences=fewest_sequences(capacity),
        threads=settings.threads or usable_cores(),
        gpu_layers=settings.gpu_layers,
        replay=settings.replay,
        memory=usable_memory(),
        chat_template=template,
    )
    paths = [locate(named.reference) for named in given]
    names = [n.name or loading.name_of(path) for n, path in zip(given, paths, strict=True)]
    require_distinct(names)
    if not settings.gpu_layers:
        loading.require_memory(paths, spec.memory)
    models: list[LoadedModel | LoadedEncoder] = []
    for name, path in zip(names, paths, strict=True):
        loaded = loading.load(replace(spec, reference=str(path)), owned)
        if isinstance(loaded, loading.LoadedModel):
            spec = replace(spec, chat_template="")
        if models:  # They share one set of threads, which either spin or sleep.
            loaded.context.crowding.close()
            loaded.context.crowding = models[0].context.crowding
        models.append(replace(loaded, info=replace(loaded.info, name=name)))
    if len(models) > 1:
        loading.warn_of_caches(models, capacity.cache_mb << 20, spec.memory)
    return models


def _serve(
    loaded: "LoadedModel",
    settings: ModelSettings,
    capacity: CapacitySettings,
    max_running: int,
    turns: Turns,
    sandbox: Sandbox,
) -> ServedModel:
    renderer, tool_renderer = _renderers(loaded.weights, loaded.chat_template)
    scheduler = Scheduler(
        loaded.context,
        max_running=max_running,
        cache_bytes=capacity.cache_mb << 20,
        express_cells=settings.context // _EXPRESS_SHARE,
        draft=capacity.draft,
    )
    engine = Engine(scheduler, loaded.weights.vocabulary, turns)
    date = settings.template_date.date().isoformat() if settings.template_date else ""
    states = EncoderEngine(loaded.states, turns)
    return ServedModel(
        loaded.info, renderer, engine, states, sandbox, tool_renderer=tool_renderer, fixed_date=date
    )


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
    admission.open(load_registry(model, capacity, ExitStack(), on_death))
    return admission
