"""The operator's settings. Each field is a flag of `shortlist serve`, and a variable too."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args

from shortlist.errors import SetupError
from shortlist.limits import MAX_N

DEFAULT_MODEL = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_ENCODER = "hf:sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_ADDRESS = "127.0.0.1:50051"
USUAL_MAX_RUNNING, USUAL_SEQUENCES = 16, 96
_MAX_SEQUENCES = 256  # llama.cpp's limit.
_IF_UNSET = "for a request to --http that does not say."
_LOWER = "A model with large recurrent states has a lower default."


@dataclass(frozen=True)
class Setting:
    meaning: str
    least: int | None = None
    most: int | None = None
    usual: int | list[str] | None = None
    """The default to show. Such a field stays None unless given, and the server decides."""


@dataclass(frozen=True)
class ModelSettings:
    title: ClassVar[str] = "Model"

    model: Annotated[
        list[str] | None,
        Setting(
            "A .gguf file, a folder, or hf:owner/repo, with any @revision and :quant or :file. "
            "Repeat it for several models. NAME= in front gives one a name.",
            usual=[DEFAULT_MODEL],
        ),
    ] = None
    context: Annotated[int, Setting("Tokens that a model's requests share.", 16)] = 8192
    threads: Annotated[int | None, Setting("By default, as many as run at full speed.", 1)] = None
    gpu_layers: Annotated[int, Setting("Layers to offload: 0 is CPU only, -1 is all.", -1)] = 0
    replay: Annotated[
        Literal["auto", "exact", "fast"],
        Setting("auto is exact unless that is slow. fast uses only llama.cpp's kernels."),
    ] = "auto"
    chat_template: Annotated[
        Path | None, Setting("A Jinja file, or a format such as chatml, for the first model.")
    ] = None
    template_date: Annotated[
        datetime | None, Setting("The date for a chat that gives none, in place of today.")
    ] = None


@dataclass(frozen=True)
class CapacitySettings:
    title: ClassVar[str] = "Capacity"

    max_running: Annotated[
        int | None, Setting(f"Requests at once. {_LOWER}", 1, usual=USUAL_MAX_RUNNING)
    ] = None
    max_queued: Annotated[int, Setting("Requests that may wait.", 0)] = 64
    sequences: Annotated[
        int | None,
        Setting(f"Branches held at once. {_LOWER}", 2, _MAX_SEQUENCES, usual=USUAL_SEQUENCES),
    ] = None
    cache_mb: Annotated[int, Setting("The prefix cache's budget.", 0)] = 512
    draft: Annotated[bool, Setting("Speed up with draft tokens. No output changes.")] = True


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
        Path | None, Setting("Bearer tokens, one per line. Or set SHORTLIST_TOKENS.")
    ] = None
    allow_anyone: Annotated[
        bool, Setting("Serve beyond loopback with no tokens and no client certificates.")
    ] = False
    max_connections: Annotated[int, Setting("Connections at once, on each port.", 1)] = 1024
    grace: Annotated[float, Setting("Seconds for calls to finish after SIGTERM.")] = 30.0
    cors_origin: Annotated[
        list[str] | None, Setting("A site whose pages may call --http, or *; repeat it.")
    ] = None
    default_best_of: Annotated[
        int | None, Setting(f"Candidates to choose among, {_IF_UNSET}", 1, MAX_N)
    ] = None
    default_temperature: Annotated[
        float | None, Setting(f"The temperature, {_IF_UNSET}", 0, 100)
    ] = None
    default_max_tokens: Annotated[int | None, Setting(f"The longest answer, {_IF_UNSET}", 1)] = None


def from_keywords(given: Mapping[str, object]) -> tuple[ModelSettings, CapacitySettings]:
    """Builds the settings from a program's keyword arguments, with the command's checks."""
    known = [field.name for group in (ModelSettings, CapacitySettings) for field in fields(group)]
    if unknown := [name for name in given if name not in known]:
        raise SetupError(f"unknown arguments: {', '.join(unknown)}; there are {', '.join(known)}")
    if (models := given.get("model")) is not None:
        listed = models if isinstance(models, list | tuple) else [models]
        if not listed:
            raise SetupError("model is an empty list; name at least one, or leave it out")
        given = {
            **given,
            "model": [os.fspath(m) if isinstance(m, os.PathLike) else m for m in listed],
        }
    return checked(ModelSettings, given), checked(CapacitySettings, given)


def checked(group: type, given: Mapping[str, object]) -> Any:
    """Builds one group of settings from the given values of its fields. Raises SetupError."""
    from pydantic import Field, TypeAdapter, ValidationError  # A slow import.

    values = {}
    for field in (each for each in fields(group) if each.name in given):
        kind, setting = get_args(field.type)
        bounded: Any = Annotated[kind, Field(ge=setting.least, le=setting.most)]
        try:
            values[field.name] = TypeAdapter(bounded).validate_python(given[field.name])
        except ValidationError as error:
            problem = error.errors()[0]["msg"].replace("Input", "it")
            raise SetupError(f"{field.name} is {given[field.name]!r}; {problem}") from None
    return group(**values)
