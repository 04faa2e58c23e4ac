"""The service's answers to labelled items. They are slow to make, so they are kept in a file."""

import hashlib
import json
import threading
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from shortlist.errors import SetupError, naming_file
from shortlist.workflows.batch.run import patiently
from shortlist.workflows.tuning.study import respond
from shortlist_client import Client
from shortlist_client.v1 import shortlist_pb2 as pb

_VERSION = 1
_START = b'{"version": '


class Pools:
    """A line of the file is {"version", "key", "response"}. For requests without a ranker."""

    def __init__(self, client: Client, file: Path) -> None:
        self.info = client.server_info()
        self._client = client
        self._file = file
        self._kept = dict(_read(file))
        self._lock = threading.Lock()

    def answer(self, request: pb.GenerateRequest) -> pb.GenerateResponse:
        if (response := self._kept.get(key := self._key(request))) is None:
            response = respond(self._client, request)
            record = {"version": _VERSION, "key": key, "response": MessageToDict(response)}
            with self._lock, naming_file("write", self._file), self._file.open("a") as file:
                file.write(f"{json.dumps(record)}\n")
        return response

    def _key(self, request: pb.GenerateRequest) -> str:
        """Only the examples that the model reads count, so a new label redoes few pools."""
        rest = pb.GenerateRequest()
        rest.CopyFrom(request)
        rest.ClearField("examples")
        prompt = patiently(lambda: self._client.render_prompt(request)).text
        facts = [self.info.fingerprint, prompt, rest.SerializeToString(deterministic=True).hex()]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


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
