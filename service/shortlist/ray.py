"""Shortlist as a Ray Serve application: `import_path: shortlist.ray:app`."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from google.protobuf.empty_pb2 import Empty
from ray import serve

from shortlist.api.grpc.ray_proxy import add_to_proxy
from shortlist.api.grpc.servicer import Servicer
from shortlist.server.parts import build_admission
from shortlist.server.process import log_as_json, return_large_blocks
from shortlist.server.settings import (
    DEFAULT_MODEL,
    USUAL_MAX_RUNNING,
    CapacitySettings,
    ModelSettings,
    NetworkSettings,
    checked,
    from_keywords,
)

__all__ = ["add_to_proxy", "app"]

_ACCESS: tuple[str, ...] = ("token_file", "allow_anyone")


def app(args: Mapping[str, Any]) -> Any:
    """`args`: `replicas`, `token_file`, `allow_anyone`, and the model and capacity options."""
    rest = {name.replace("-", "_"): value for name, value in args.items()}
    replicas = int(rest.pop("replicas", 1))
    access = {name: rest.pop(name) for name in _ACCESS if name in rest}
    model, capacity = from_keywords(rest)
    # Ray queues without bound at its own limit, so that limit is set above ours, which refuses.
    running = (capacity.max_running or USUAL_MAX_RUNNING) * len(model.model or [DEFAULT_MODEL])
    room = 4 * (running + capacity.max_queued) + 16
    model = replace(model, threads=model.threads or 1)
    deployment = serve.deployment(
        _Replica,
        name="Shortlist",
        num_replicas=replicas,
        max_ongoing_requests=room,
        graceful_shutdown_timeout_s=NetworkSettings.grace,
        ray_actor_options={"num_cpus": model.threads},
    )
    return deployment.bind(model, capacity, checked(NetworkSettings, access))


class _Replica(Servicer):
    async def __init__(  # type: ignore[misc]  # Ray awaits it, on the loop that takes the calls.
        self, model: ModelSettings, capacity: CapacitySettings, network: NetworkSettings
    ) -> None:
        log_as_json()
        return_large_blocks()
        self._died = threading.Event()
        settings = model, capacity, network
        super().__init__(await asyncio.to_thread(build_admission, *settings, self._died.set))

    async def _stream(self, *call: Any) -> AsyncGenerator[Any]:
        async with aclosing(super()._stream(*call)) as messages:
            async for message in messages:
                yield message
        # Ray sends the status to its proxy only with a message. add_to_proxy drops this extra one.
        yield Empty()

    def check_health(self) -> None:
        if self._died.is_set():
            raise RuntimeError("the engine died")
