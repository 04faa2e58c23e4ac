"""The server's responses to labelled items, cached in a file because they are slow to make."""

import hashlib
import json
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from shortlist.errors import SetupError, naming_file
from shortlist.workflows.calls import patiently
from shortlist.workflows.evaluate import respond
from shortlist_client import Client
from shortlist_client.v1 import shortlist_pb2 as pb

_VERSION = 1
_START = b'{"version": '


class Pools:
    """Each line is {"version", "key", "response"}. A ranker's scores in them are not to be used."""

    def __init__(self, client: Client, file: Path) -> None:
        self.client = client
        self._file = file
        self._kept = dict(_read(file) if file.exists() else ())
        self._lock = threading.Lock()
        self._fingerprint_of = cache(lambda name: client.server_info(model=name).fingerprint)

    def answer(self, request: pb.GenerateRequest) -> pb.GenerateResponse:
        if (response := self._kept.get(key := self._key(request))) is None:
            response = respond(self.client, request)
            record = {"version": _VERSION, "key": key, "response": MessageToDict(response)}
            with self._lock, naming_file("write", self._file), self._file.open("a") as file:
                file.write(f"{json.dumps(record)}\n")
        return response

    def _key(self, request: pb.GenerateRequest) -> str:
        """Only the examples in the prompt count, so adding a label invalidates few kept pools."""
        rest = pb.GenerateRequest()
        rest.CopyFrom(request)
        rest.ClearField("examples")
        prompt = patiently(lambda: self.client.render_prompt(request)).text
        options = rest.SerializeToString(deterministic=True).hex()
        helpers = filter(None, (request.judge_model, request.selection.reranker))
        facts = [self._fingerprint_of(request.model), prompt, options]
        facts += map(self._fingerprint_of, helpers)
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def pools_beside(task: Path) -> Path:
    return task.with_name(f"{task.name}.pools")


def _read(path: Path) -> Iterator[tuple[str, pb.GenerateResponse]]:
    with path.open("a+b") as file:
        file.seek(0)
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n") and _START.startswith(line[: len(_START)]):
                file.truncate(file.tell() - len(line))  # A kill cut it short.
                return
            try:
                record = json.loads(line)
                if record["version"] != _VERSION:
                    raise ValueError
                yield record["key"], ParseDict(record["response"], pb.GenerateResponse())
            except (ValueError, LookupError, TypeError, ParseError):
                problem = f"line {number} of {path} is not a pool that this Shortlist can read"
                raise SetupError(f"{problem}; delete the file, or name another") from None
