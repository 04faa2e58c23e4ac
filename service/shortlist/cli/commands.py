"""The commands `serve`, `generate`, `check`, `status` and `health`."""

import asyncio
import gc
import json
import os
import re
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer
from google.protobuf.message import Message

from shortlist.api.responses import as_json
from shortlist.cli.connection import ServerOptions, connect, model_option, needs_default_encoder
from shortlist.cli.request_options import RequestOptions, is_inline, read_constraint, text_of
from shortlist.cli.terminal import (
    follow_leader,
    print_partial,
    printable,
    show,
    warn,
    warnings_of,
    watch,
)
from shortlist.errors import SetupError
from shortlist.server.settings import (
    DEFAULT_ADDRESS,
    CapacitySettings,
    ModelSettings,
    NetworkSettings,
)
from shortlist.text_files import read_lines, read_text, read_trimmed
from shortlist_client import ConstraintWarning, GenerateRequest, NoValidCandidate, build_request
from shortlist_client.v1.shortlist_pb2 import ModelKind, RenderPromptResponse, Replay

_PROBE_SECONDS = 5.0
_EVERY_INTERFACE = re.compile(r"^(0\.0\.0\.0|\[::\]):")

Kind = Literal["schema", "regex", "choices", "lark", "gbnf", "kbnf", "template", "tools"]
AsJson = Annotated[bool, typer.Option("--json", help="Print the whole response as JSON.")]


def serve(model: ModelSettings, capacity: CapacitySettings, network: NetworkSettings) -> None:
    """Serve one or more models until SIGTERM or Ctrl-C."""
    from shortlist.server.lifecycle import Server  # The other commands start faster without these.
    from shortlist.server.process import allow_descriptors, log_as_json, return_large_blocks

    log_as_json()
    return_large_blocks()
    allow_descriptors(network.max_connections)
    server = Server.of(model, capacity, network)
    server.addresses.add_done_callback(lambda _: _freeze_loaded_objects())

    async def run() -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, server.stop)
        await server.run()

    asyncio.run(run())
    if not server.addresses.done():
        os._exit(0)  # The loader is still at work, and an orderly exit would wait for it.


def _freeze_loaded_objects() -> None:
    """Spares full garbage collections these objects, which would pause all calls for 0.1 s."""
    gc.collect()
    gc.freeze()


def generate(
    request: RequestOptions,
    server: ServerOptions,
    model: ModelSettings,
    prompt: Annotated[str | None, typer.Argument(help="The user's message.")] = None,
    prompt_file: Annotated[Path | None, typer.Option(help="The same, from a file or -.")] = None,
    whole: AsJson = False,
    show_prompt: Annotated[
        bool, typer.Option("--show-prompt", help="Print what the model would read, and stop.")
    ] = False,
    rank: Annotated[
        Path | None, typer.Option(help="Sample nothing: rank this file's lines as the answers.")
    ] = None,
    partials: Annotated[
        bool, typer.Option("--partials", help="Show the leader as it grows; piped, as JSON Lines.")
    ] = False,
) -> None:
    """Sample candidates and print the best, or the --top ones. Exits 3 if none is valid.

    Without --server, it starts a server of its own for the call.
    """
    if prompt_file and prompt is None:
        prompt = read_text(prompt_file) if request.raw else read_trimmed(prompt_file)
    elif prompt_file or prompt is None:
        raise SetupError("give either a PROMPT or --prompt-file")
    if partials and rank:
        raise SetupError("--partials follows sampled candidates, and --rank samples none")
    message = build_request(prompt, **request.for_client() | model_option(server, model))
    texts = read_lines(rank) if rank else None
    is_watched = sys.stdout.isatty() and not whole
    with connect(server, model, with_encoder=needs_default_encoder(message)) as client:
        if show_prompt:
            _print_prompt(client.render_prompt(message), whole)
            return
        if is_watched and texts is None and not partials:
            watch(client.stream(message), _source_of(message))
            return
        try:
            if partials:
                answer = follow_leader(client.stream(message), in_place=is_watched)
            else:
                answer = client.generate(message) if texts is None else client.rank(message, texts)
        except NoValidCandidate as error:
            warn(error.response.warnings)
            if whole:
                _print_json(error.response)
            raise
    if is_watched:
        show(answer.response, _source_of(message))
        return
    warn(warnings_of(answer.response, shown := message.selection.top or 1))
    if whole:
        _print_json(answer.response)
    elif partials:
        for each in answer.top[:shown]:
            print_partial(each.candidate.index, each.value, final=True)
    else:
        for each in answer.top[:shown]:
            text = json.dumps(each.value, ensure_ascii=False) if each.tool_calls else each.text
            sys.stdout.buffer.write(f"{text}\n".encode())


def check(
    server: ServerOptions,
    model: ModelSettings,
    file: Annotated[str, typer.Argument(help="A schema, grammar, template or list of tools.")],
    kind: Annotated[Kind | None, typer.Option(help="If the file does not show it.")] = None,
    source: Annotated[str | None, typer.Option(help="What verbatim values quote.")] = None,
) -> None:
    """Compile a constraint, and list what is only checked once a candidate has finished."""
    options = read_constraint(kind or _kind_of(file), file)
    options |= {"source": source, **model_option(server, model)}
    with connect(server, model) as client, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConstraintWarning)
        afterwards = client.check_constraint(**options)
    warn(doubts := [str(each.message) for each in caught if each.category is ConstraintWarning])
    if not afterwards:
        print("It compiles." if doubts else "It compiles, and the mask enforces all of it.")
        return
    print("It compiles. These keywords are only checked afterwards:")
    for pointer in afterwards:
        print(f"  {printable(pointer)}")


def status(server: ServerOptions, whole: AsJson = False) -> None:
    """Describe a running server. Exits 1 unless it is serving and takes the token."""
    with server.client(server.server or DEFAULT_ADDRESS, retries=0) as client:
        info = client.server_info(timeout=server.timeout or _PROBE_SECONDS)
    if whole:
        _print_json(info)
    else:
        facts = f"fingerprint {info.fingerprint}, {Replay.Name(info.replay)}"
        print(printable(f"SERVING {info.model} ({facts}, Shortlist {info.version})"))
        for each in (each for each in info.models if each.name != info.model):
            kind = ModelKind.Name(each.kind).removeprefix("MODEL_KIND_").lower()
            facts = f"{kind}, fingerprint {each.fingerprint}, {Replay.Name(each.replay)}"
            print(printable(f"SERVING {each.name} ({facts})"))


def health(server: ServerOptions) -> None:
    """Ask gRPC health, which needs no token. Exits 1 unless every address is SERVING.

    Without --server, it asks where `serve` listens: SHORTLIST_LISTEN, or the default.
    """
    listening = os.environ.get("SHORTLIST_LISTEN") or DEFAULT_ADDRESS
    address = server.server or _EVERY_INTERFACE.sub("127.0.0.1:", listening)
    states = dict(server.health(address, server.timeout or _PROBE_SECONDS))
    for target, state in states.items():
        print(printable(f"{target} {state}"))
    if set(states.values()) != {"SERVING"}:
        raise typer.Exit(1)


def _print_prompt(rendered: RenderPromptResponse, whole: bool) -> None:
    if whole:
        _print_json(rendered)
        return
    text = f"{printable(rendered.text)}\n" if sys.stdout.isatty() else rendered.text
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()
    print(f"{rendered.tokens} tokens", file=sys.stderr)


def _source_of(request: GenerateRequest) -> str:
    """The command's chat always ends with the user's message."""
    if request.HasField("source"):
        return request.source
    return request.text or next((m.content for m in reversed(request.chat.messages)), "")


def _print_json(message: Message) -> None:
    print(json.dumps(as_json(message), indent=2))


def _kind_of(file: str) -> str:
    suffix = "json" if is_inline(file) else Path(file).suffix.lower().removeprefix(".")
    if suffix in get_args(Kind):
        return suffix
    try:
        if isinstance(document := json.loads(text_of(file)), list):
            return "tools"
        is_template = document.keys() == {"format", "slots"}
    except (ValueError, AttributeError, RecursionError):
        if suffix != "json":
            raise SetupError(f"cannot tell what {file} holds; say it with --kind") from None
        is_template = False
    return "template" if is_template else "schema"
