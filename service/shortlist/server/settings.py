"""What an operator chooses. Each field is a flag of `shortlist serve`, and a variable."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, ClassVar

DEFAULT_ADDRESS = "127.0.0.1:50051"
_MOST_SEQUENCES = 255  # llama.cpp has 256, and exact replay may take one.


@dataclass(frozen=True)
class Setting:
    meaning: str
    least: int | None = None
    most: int | None = None


class ReplayMode(StrEnum):
    EXACT = "exact"
    FAST = "fast"


@dataclass(frozen=True)
class ModelSettings:
    title: ClassVar[str] = "Model"

    model: Annotated[str, Setting("A .gguf file, a folder, or hf:owner/repo[:quant or file].")] = (
        "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
    )
    context: Annotated[int, Setting("Tokens that all requests share.", 16)] = 8192
    threads: Annotated[int | None, Setting("By default, as many as run at full speed.", 1)] = None
    gpu_layers: Annotated[int, Setting("Layers to offload; -1 is all.", -1)] = 0
    replay: Annotated[
        ReplayMode, Setting("fast uses llama.cpp's own kernels, which do not replay exactly.")
    ] = ReplayMode.EXACT
    template_date: Annotated[datetime, Setting("Today, to chat templates.")] = datetime(2026, 1, 1)


@dataclass(frozen=True)
class CapacitySettings:
    title: ClassVar[str] = "Capacity"

    max_running: Annotated[int, Setting("Requests at once.", 1)] = 16
    max_queued: Annotated[int, Setting("Requests that may wait.", 0)] = 64
    sequences: Annotated[int, Setting("Branches held at once.", 2, _MOST_SEQUENCES)] = 96
    cache_mb: Annotated[int, Setting("The prefix cache's budget.", 0)] = 512
    draft: Annotated[bool, Setting("Fill spare rows with guesses. No output changes.")] = True


@dataclass(frozen=True)
class NetworkSettings:
    title: ClassVar[str] = "Network"

    listen: Annotated[str, Setting("HOST:PORT for gRPC.")] = DEFAULT_ADDRESS
    http: Annotated[str | None, Setting("HOST:PORT for the OpenAI-style routes.")] = None
    metrics: Annotated[str | None, Setting("HOST:PORT for Prometheus.")] = None
    tls_cert: Annotated[Path | None, Setting("The server's certificate chain.")] = None
    tls_key: Annotated[Path | None, Setting("Its private key.")] = None
    tls_client_ca: Annotated[Path | None, Setting("Require client certificates from this CA.")] = (
        None
    )
    token_file: Annotated[
        Path | None, Setting("Bearer tokens, one a line. Or set SHORTLIST_TOKENS.")
    ] = None
    max_connections: Annotated[int, Setting("Connections at once, on each port.", 1)] = 1024
    grace: Annotated[float, Setting("Seconds for calls to finish after SIGTERM.")] = 30.0
