"""Sends the same seeded requests to another commit and to the working tree, and lists how the
replies differ. Scores must be equal bit for bit.
"""

import argparse
import hashlib
import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

import grpc
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from benchmarks.regression_requests import Case, all_cases
from harness.commits import MissingCommit, folder_of, python_with
from harness.servers import SMALL_MODEL, Shortlist, fetch
from shortlist_client.v1.shortlist_pb2_grpc import ShortlistServiceStub

Leaves = dict[str, str]
"""A reply's values as JSON text, by path, such as {".best.seed": "7"}."""

_CALLERS = 6
_ABSENT = "absent"
# What depends on the clock, the load or the version.
_UNSTABLE_PATH = re.compile(
    r"\.(timing|(system_)?fingerprint|created(_at)?|completed_at|sequence_number"
    r"|(cached|cached_prompt|evaluated|guessed|accepted|judge)_tokens)\b"
)
_RANDOM_ID = re.compile(r'"(chatcmpl-|cmpl-|resp_|msg_|rs_|fc_)\w+"')
_GROWING = ("text", "content", "reasoning", "reasoning_content", "arguments", "delta")


def _as_dict(message: Message) -> dict[str, Any]:
    return MessageToDict(message, preserving_proto_field_name=True)


def _leaves(value: object, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}")
    elif isinstance(value, list) and value:
        for index, inner in enumerate(value):
            yield from _leaves(inner, f"{path}[{index}]")
    else:
        yield path, json.dumps(value, ensure_ascii=False)


def _join(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    """Adds one event to a stream's sum, which is the same wherever the text was split."""
    for key, value in piece.items():
        if key in ("choices", "tool_calls") and value:
            for item in value:
                _join(whole.setdefault(f"{key}[{item.get('index', 0)}]", {}), item)
        elif isinstance(value, dict):
            _join(whole.setdefault(key, {}), value)
        elif key in _GROWING and isinstance(value, str):
            whole[key] = whole.get(key, "") + value
        elif value is not None:
            whole[key] = value


def _sum_of_events(events: Iterable[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    for name, event in events:
        _join(whole.setdefault(name, {}), event)
    return whole


def _ask_grpc(stub: ShortlistServiceStub, case: Case) -> object:
    try:
        reply = getattr(stub, case.target)(case.request, timeout=600)
        if isinstance(reply, Message):
            return _as_dict(reply)
        events = (event for message in reply for event in _as_dict(message).items())
        return _sum_of_events((f"{kind}[{body.get('index', 0)}]", body) for kind, body in events)
    except grpc.RpcError as error:
        bad, status = error_details_pb2.BadRequest(), rpc_status.from_call(error)  # type: ignore[arg-type]
        for detail in status.details if status else ():
            detail.Unpack(bad)
        return {"error": {"code": error.code().name, "message": error.details(), **_as_dict(bad)}}


def _ask_http(address: str, case: Case) -> object:
    try:
        reply = fetch(f"http://{address}{case.target}", case.request)
    except HTTPError as error:
        with error:
            return {"status": error.code, **json.load(error)}
    if reply.startswith("{"):
        return json.loads(reply)
    events = map(json.loads, re.findall(r"^data: (\{.*)$", reply, re.MULTILINE))
    return _sum_of_events((event.get("type", "chunks"), event) for event in events)


def _ask(stub: ShortlistServiceStub, http: str, case: Case) -> Leaves:
    reply = _ask_grpc(stub, case) if isinstance(case.request, Message) else _ask_http(http, case)
    return dict(_leaves(reply))


def replies(python: str | Path, cases: Sequence[Case], threads: int) -> Iterator[Leaves]:
    """Serves the Shortlist that `python` has installed, and sends it several requests at a time."""
    options = ("--model", SMALL_MODEL, "--threads", threads, "--http", "127.0.0.1:0")
    with (
        Shortlist(*options, python=python) as server,
        grpc.insecure_channel(server.address()) as channel,
        ThreadPoolExecutor(_CALLERS) as callers,
    ):
        ask = partial(_ask, ShortlistServiceStub(channel), server.address("http"))
        yield from callers.map(ask, cases)


def _key(case: Case) -> str:
    request = _as_dict(case.request) if isinstance(case.request, Message) else case.request
    return hashlib.sha256(json.dumps([case.target, request], sort_keys=True).encode()).hexdigest()


def recording(commit: str, cases: Sequence[Case], threads: int) -> dict[str, Leaves]:
    """A commit's replies, by `_key`. Only requests that it has not answered before are sent."""
    file = folder_of(commit) / "replies.json"
    kept: dict[str, Leaves] = json.loads(file.read_text()) if file.exists() else {}
    if missing := [case for case in cases if _key(case) not in kept]:
        print(f"Recording {len(missing)} replies of {commit} in {file}", flush=True)
        kept |= zip(map(_key, missing), replies(python_with(commit), missing, threads), strict=True)
        file.write_text(json.dumps(kept, indent=1))
    return kept


def _field(path: str) -> str:
    return re.sub(r"\[\d+\]", "[]", path)


def differences(then: Leaves, now: Leaves) -> Iterator[tuple[str, str, str]]:
    """Each path whose value changed, with both values."""
    for path in then | now:
        old, new = (_RANDOM_ID.sub("an id", each.get(path, _ABSENT)) for each in (then, now))
        if old != new and not _UNSTABLE_PATH.search(path):
            yield path, old, new


def report(
    cases: Sequence[Case], kept: dict[str, Leaves], today: Iterable[Leaves], most: int | None
) -> int:
    """Prints the differences, and returns how many requests have any.

    A field that no recorded reply has is an addition. It is listed once, and is no difference.
    """
    known = {_field(path) for reply in kept.values() for path in reply}
    added: Counter[str] = Counter()
    changed = 0
    for case, now in zip(cases, today, strict=True):
        found = list(differences(kept[_key(case)], now))
        added.update({_field(path) for path, _, _ in found} - known)
        if found := [each for each in found if _field(each[0]) in known]:
            changed += 1
            print(f"\n{case.name} ({len(found)} values differ)")
            for path, old, new in found[:most]:
                print(f"  {path}: {old} -> {new}", flush=True)
    for field, count in sorted(added.items()):
        print(f"New field in {count} replies: {field}")
    print(f"\n{len(cases) - changed} replies are the same, and {changed} differ.")
    return changed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", required=True, metavar="COMMIT")
    parser.add_argument("--only", default="", metavar="REGEX", help="the requests to send, by name")
    parser.add_argument("--show", type=int, help="the most differences to print per request")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    cases = all_cases()
    if not (chosen := [case for case in cases if re.search(args.only, case.name)]):
        parser.error(f"no request's name matches {args.only}")
    try:
        kept = recording(args.against, cases, args.threads)
    except MissingCommit as error:
        parser.error(str(error))
    today = replies(sys.executable, chosen, args.threads)
    sys.exit(1 if report(chosen, kept, today, args.show) else 0)


if __name__ == "__main__":
    main()
