"""How a command reaches a server: the one that is named, or one of its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from shortlist.errors import SetupError
from shortlist.server.settings import ModelSettings, Setting
from shortlist_client import Client, Tls


@dataclass(frozen=True)
class ServerOptions:
    title: ClassVar[str] = "Server (its token comes from SHORTLIST_TOKEN)"

    server: Annotated[str | None, Setting("HOST:PORT of a running server.")] = None
    timeout: Annotated[float | None, Setting("Seconds for each call.", 0)] = None
    tls: Annotated[bool, Setting("Use TLS, with the usual roots.")] = False
    ca: Annotated[Path | None, Setting("Use TLS, and trust this CA.")] = None
    cert: Annotated[Path | None, Setting("A certificate for mutual TLS.")] = None
    key: Annotated[Path | None, Setting("Its private key.")] = None

    def client(self, address: str, **more: Any) -> Client:
        secure = self.tls or self.ca or self.cert or self.key
        token = os.environ.get("SHORTLIST_TOKEN", "").strip()
        try:
            tls = Tls(self.ca, self.cert, self.key) if secure else None
            return Client(address, tls=tls, token=token, timeout=self.timeout, **more)
        except ValueError as error:
            raise SetupError(str(error)) from error


@contextmanager
def connect(options: ServerOptions, model: ModelSettings) -> Iterator[Client]:
    if options.server:
        with options.client(options.server) as client:
            yield client
        return

    from shortlist.server.lifecycle import private_server  # A slow import.

    with (
        private_server(model) as (address, token),
        Client(address, token=token, timeout=options.timeout, retries=0) as client,
    ):
        yield client
