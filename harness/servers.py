"""Starts servers on loopback, and stops them."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil
from prometheus_client.parser import text_string_to_metric_families

from shortlist_client import Client

ROOT = Path(__file__).resolve().parent.parent
SMALL_MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE_MODEL = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct"
SMOLLM3 = "hf:HuggingFaceTB/SmolLM3-3B:Q4_K_M"
GRANITE = "hf:ibm-granite/granite-3.1-1b-a400m-instruct:Q4_K_M"
EMBEDDER = "hf:sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "hf:cross-encoder/ms-marco-MiniLM-L6-v2"

_Found = TypeVar("_Found")
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def eventually(find: Callable[[], _Found | None], seconds: float = 60) -> _Found:
    deadline = time.monotonic() + seconds
    while not (found := find()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing from {find} in {seconds} s")
        time.sleep(0.02)
    return found


def fetch(url: str, body: object = None) -> str:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"content-type": "application/json"})
    with _direct.open(request, timeout=600) as response:
        return str(response.read().decode())


def read_metric(address: str, name: str, **labels: str) -> float:
    families = text_string_to_metric_families(fetch(f"http://{address}/metrics"))
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"shortlist_{name}" and labels.items() <= sample.labels.items()
    )


class Process:
    def __init__(self, command: Sequence[object], env: Mapping[str, str] | None = None) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with self._log.open("w") as log:
            arguments = [str(part) for part in command]
            self.process = subprocess.Popen(arguments, stdout=log, stderr=log, env=env, cwd=ROOT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.terminate()
        try:
            self.process.wait(40)
        finally:
            self.process.kill()
            self._folder.cleanup()

    @property
    def log(self) -> str:
        return self._log.read_text()

    def wait_for(self, find: Callable[[], _Found | None]) -> _Found:
        def find_while_alive() -> _Found | None:
            if self.process.poll() is not None:
                raise RuntimeError(f"it exited with {self.process.returncode}:\n{self.log}")
            return find()

        return eventually(find_while_alive, 900)

    def megabytes(self, measure: str) -> float:
        """VmRSS, or its peak VmHWM, summed over the process and its children. Linux only.

        Their forks add the pages that they now have to themselves.
        """
        children = psutil.Process(self.process.pid).children()
        family = [self.process.pid, *(child.pid for child in children)]
        statuses = (Path(f"/proc/{pid}/status").read_text().splitlines() for pid in family)
        lines = (line for status in statuses for line in status if line.startswith(measure))
        total = sum(int(line.split()[1]) for line in lines) * 1024
        for fork in (fork for child in children for fork in child.children()):
            with suppress(psutil.NoSuchProcess):
                total += fork.memory_full_info().uss
        return total / 1e6


def busy_process() -> Process:
    """Keeps one core busy, for at most a few minutes."""
    spin = "import time\nwhile time.process_time() < 120: sum(range(10**5))"
    return Process([sys.executable, "-S", "-c", spin])


class Shortlist(Process):
    def __init__(
        self,
        *options: object,
        env: Mapping[str, str] | None = None,
        program: str = "shortlist",
        python: str | Path = sys.executable,
    ) -> None:
        listeners = ["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]
        super().__init__([python, "-m", program, "serve", *listeners, *options], env)

    def events(self, name: str) -> list[dict[str, Any]]:
        lines = (line for line in self.log.split("\n")[:-1] if line.startswith("{"))
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def address(self, listener: str = "grpc") -> str:
        """Waits until it is serving."""
        return str(self.wait_for(lambda: self.events("ready"))[0][listener])

    def client(self, **settings: Any) -> Client:
        return Client(self.address(), **settings)

    def metric(self, name: str, **labels: str) -> float:
        return read_metric(self.address("metrics"), name, **labels)


def model_flags(models: Sequence[object]) -> list[object]:
    return [part for model in models for part in ("--model", model)]


def require_all_free(server: Shortlist) -> None:
    gauges = ("sequences_in_use", "running", "queued", "admitted")
    eventually(lambda: not any(map(server.metric, gauges)))


@contextmanager
def haproxy(replicas: Sequence[str], **variables: str) -> Iterator[str]:
    """Takes the replicas' addresses, and gives its own once each has passed a health check."""
    addresses = {f"REPLICA_{n}": address for n, address in enumerate(replicas, 1)}
    addresses["LISTEN"] = f"127.0.0.1:{free_port()}"
    command = ["haproxy", "-db", "-f", ROOT / "deploy/haproxy.cfg"]
    with Process(command, os.environ | addresses | variables) as proxy:
        eventually(lambda: proxy.log.count("succeeded") >= len(replicas))
        yield addresses["LISTEN"]
