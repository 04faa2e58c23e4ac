"""llama-server, as the Makefile builds it."""

import json
from contextlib import suppress
from typing import Any, Self

from harness.servers import ROOT, Process, fetch, free_port


class Peer(Process):
    def __init__(self, *options: object) -> None:
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        super().__init__([ROOT / "build/peer/bin/llama-server", "--port", port, *options])

    def __enter__(self) -> Self:
        self.wait_for(self._health)
        return self

    def chat(self, **body: object) -> dict[str, Any]:
        return dict(json.loads(fetch(f"{self.url}/v1/chat/completions", body)))

    def _health(self) -> str | None:
        with suppress(OSError):
            return fetch(f"{self.url}/health")
        return None
