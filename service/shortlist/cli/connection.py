"""How a command reaches a server: the one that --server names, or one that it starts itself."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from shortlist.cli.terminal import warn
from shortlist.errors import SetupError
from shortlist.server.settings import (
    DEFAULT_ENCODER,
    DEFAULT_MODEL,
    CapacitySettings,
    ModelSettings,
    Setting,
)
from shortlist.workflows.calls import generators_among
from shortlist_client import Client, Tls
from shortlist_client._transport import Channels, fixed_metadata
from shortlist_client.v1 import shortlist_pb2 as pb

IS_IGNORED = "is ignored, as --server has its own model"


@dataclass(frozen=True)
class ServerOptions:
    title: ClassVar[str] = "Server (its token comes from SHORTLIST_TOKEN)"

    server: Annotated[
        str | None, Setting("HOST:PORT of a running server, or a list with commas.")
    ] = None
    timeout: Annotated[float | None, Setting("Seconds for each call.", 0)] = None
    tls: Annotated[bool, Setting("Use TLS, with the usual roots.")] = False
    ca: Annotated[Path | None, Setting("Use TLS, and trust this CA.")] = None
    cert: Annotated[Path | None, Setting("A certificate for mutual TLS.")] = None
    key: Annotated[Path | None, Setting("Its private key.")] = None
    metadata: Annotated[list[str] | None, Setting("KEY=VALUE for every call; repeat it.")] = None

    def client(self, address: str, **more: Any) -> Client:
        token = os.environ.get("SHORTLIST_TOKEN", "").strip()
        with _as_setup_error():
            more |= {"tls": self._tls(), "metadata": self._metadata(), "timeout": self.timeout}
            return Client(address, token=token, **more)

    def health(self, address: str, timeout: float) -> Iterator[tuple[str, str]]:
        """Each address of the list, with what gRPC health says of it or why it says nothing."""
        with _as_setup_error():
            metadata = fixed_metadata(None, self._metadata())
            channels = Channels(grpc, address, self._tls(), None)
        for target, channel in zip(channels.targets, channels.opened, strict=True):
            with channel:
                check = HealthStub(channel).Check  # type: ignore[attr-defined]  # Not in the stubs.
                try:
                    reply = check(HealthCheckRequest(), timeout=timeout, metadata=metadata)
                    yield target, HealthCheckResponse.ServingStatus.Name(reply.status)
                except grpc.RpcError as error:
                    yield target, f"{error.code().name}: {error.details()}"

    def _tls(self) -> Tls | None:
        secure = self.tls or self.ca or self.cert or self.key
        return Tls(self.ca, self.cert, self.key) if secure else None

    def _metadata(self) -> dict[str, str]:
        parts = [pair.partition("=") for pair in self.metadata or ()]
        if not all(equals for _, equals, _ in parts):
            raise SetupError("--metadata takes KEY=VALUE")
        return {key: value for key, _, value in parts}


@contextmanager
def _as_setup_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise SetupError(str(error)) from error


def model_option(options: ServerOptions, settings: ModelSettings) -> dict[str, Any]:
    """With --server, --model names one of that server's models. Returns it as a flat option."""
    if not (options.server and settings.model):
        return {}
    name, *others = settings.model
    if others:
        raise SetupError("with --server, --model names the one model to ask, so give it once")
    with options.client(options.server) as client:
        served = generators_among(client.server_info().models)
        if len(served) > 1:
            return {"model": client.server_info(model=name).model}
    if name not in served:
        warn([f"--model {IS_IGNORED}"])
    return {}


def needs_default_encoder(request: pb.GenerateRequest) -> bool:
    """Whether its task was fitted with the encoder that `fit` brings by itself."""
    name = DEFAULT_ENCODER.rpartition("/")[2]
    return not request.encoder and request.selection.ranker.encoder.startswith(name)


@contextmanager
def connect(
    options: ServerOptions, model: ModelSettings, *, with_encoder: bool = False
) -> Iterator[Client]:
    """`with_encoder` adds the default one to a private server, unless several models are named."""
    if options.server:
        with options.client(options.server) as client:
            yield client
        return

    from shortlist.server.lifecycle import private_client  # A slow import.

    given = model.model or [DEFAULT_MODEL]
    if with_encoder and len(given) == 1 and _can_get(DEFAULT_ENCODER):
        model = replace(model, model=[*given, DEFAULT_ENCODER])
    with private_client(model, CapacitySettings(), options.timeout) as client:
        yield client


def _can_get(reference: str) -> bool:
    from shortlist.model.files.locate import locate

    try:
        return bool(locate(reference))
    except SetupError as error:
        warn([f"going on without an embedding model: {error}"])
        return False
