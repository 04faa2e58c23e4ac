"""How a command reaches a server: the one that is named, or one of its own."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from shortlist.access import Tokens
from shortlist.cli.doors import DoorOptions
from shortlist.cli.groups import setting
from shortlist.cli.wiring import CapacityOptions, ModelOptions, build_pipeline
from shortlist.errors import SetupError
from shortlist_client import Client, Tls


def _server(name: str, meaning: str, **more: Any) -> Any:
    return setting(name, meaning, "Server (its token comes from SHORTLIST_TOKEN)", **more)


@dataclass(frozen=True)
class ServerOptions:
    server: Annotated[str | None, _server("server", "HOST:PORT of a running server.")] = None
    timeout: Annotated[float | None, _server("timeout", "Seconds for each call.", min=0)] = None
    tls: Annotated[bool, _server("tls", "Use TLS, with the usual roots.")] = False
    ca: Annotated[Path | None, _server("ca", "Use TLS, and trust this CA.")] = None
    cert: Annotated[Path | None, _server("cert", "A certificate for mutual TLS.")] = None
    key: Annotated[Path | None, _server("key", "Its private key.")] = None

    def client(self, address: str, **more: Any) -> Client:
        secure = self.tls or self.ca or self.cert or self.key
        token = os.environ.get("SHORTLIST_TOKEN", "").strip()
        try:
            tls = Tls(self.ca, self.cert, self.key) if secure else None
            return Client(address, tls=tls, token=token, timeout=self.timeout, **more)
        except ValueError as error:
            raise SetupError(str(error)) from error


@contextmanager
def connect(options: ServerOptions, model: ModelOptions) -> Iterator[Client]:
    if options.server:
        with options.client(options.server) as client:
            yield client
        return

    from shortlist.cli.lifecycle import BackgroundServer, Server

    token = secrets.token_hex()  # Loopback is open to the machine's other users.
    build = partial(build_pipeline, model, CapacityOptions())
    server = Server(build, DoorOptions(listen="127.0.0.1:0", grace=0), Tokens([token]))
    with (
        BackgroundServer(server) as addresses,
        Client(addresses["grpc"], token=token, timeout=options.timeout, retries=0) as client,
    ):
        yield client
