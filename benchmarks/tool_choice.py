"""The seven SNIPS intents as tools, and their slots as arguments, beside llama-server."""

import hashlib
import json
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import HTTPError

import jsonschema_rs
import numpy as np

from benchmarks.datasets import INTENTS, Utterance, utterances
from benchmarks.measures import Responses, Tallies, against, entry_of, f1, ranking_by
from benchmarks.peer import Peer
from benchmarks.pools import KEPT, Item, pools, share, tally_slots
from benchmarks.report import print_table
from harness import llama_source
from harness.servers import LARGE_MODEL
from shortlist.model.files.locate import locate
from shortlist.request import Selection
from shortlist_client import Client
from shortlist_client.v1 import shortlist_pb2 as pb

TEST, TUNING = range(140), range(180, 390)
_MEANINGS = {
    "AddToPlaylist": "Add a song, album or artist to a playlist.",
    "BookRestaurant": "Book a table at a restaurant.",
    "GetWeather": "Get the weather forecast.",
    "PlayMusic": "Play music.",
    "RateBook": "Give a rating to a book.",
    "SearchCreativeWork": "Find a book, show, game, song or other work by its title.",
    "SearchScreeningEvent": "Find movie showtimes at cinemas.",
}
_METHODS = ("vote", "logprob", "perplexity", "consensus", "self_certainty")
_PEER_CALLERS = 4
_OPTIONS = {"tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 160}
_NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
"""SmolLM3 thinks by default on llama-server, and would use up its tokens."""
_OUR_PROMPT = Path(__file__).with_name("tools.jinja")

Call = tuple[str, str] | None
"""The name and the arguments of the one call that a server returned."""
Reply = dict[str, Any]
"""A message from llama-server."""


class Outcome(NamedTuple):
    returned: int
    valid: int
    tools: Tallies
    arguments: Tallies


def tools() -> list[dict[str, Any]]:
    functions = (
        {"name": intent, "description": _MEANINGS[intent], "parameters": _object(intent)}
        for intent in INTENTS
    )
    return [{"type": "function", "function": function} for function in functions]


def _object(intent: str) -> dict[str, object]:
    slots = sorted({name for utterance in utterances(intent) for name in utterance.slots})
    properties = {slot: {"type": "string"} for slot in slots}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def requests(places: range) -> list[Utterance]:
    return [u for intent in INTENTS for u in utterances(intent)[40:][share(places, INTENTS)]]


def outcome(asked: Sequence[Utterance], calls: Sequence[Call]) -> Outcome:
    """The arguments of the wrong tool are all wrong. A call counts even if it is not valid."""
    chosen, filled = [], []
    for utterance, call in zip(asked, calls, strict=True):
        name, arguments = call or ("", "")
        is_readable = _fits({"type": "object"}, arguments)
        right, given, wanted = tally_slots(utterance.slots, arguments if is_readable else None)
        chosen.append((int(name == utterance.intent), 1, 1))
        filled.append((right * (name == utterance.intent), given, wanted))
    validity = [_is_valid(*call) for call in calls if call]
    return Outcome(len(validity), sum(validity), np.array(chosen), np.array(filled))


def _is_valid(name: str, arguments: str) -> bool:
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools()}
    return name in schemas and _fits(schemas[name], arguments)


def _fits(schema: dict[str, Any], text: str) -> bool:
    try:
        return jsonschema_rs.is_valid(schema, json.loads(text))
    except ValueError:
        return False


def ours(client: Client, asked: Sequence[Utterance], **options: Any) -> Outcome:
    return outcome(asked, [_call_of(r.best) for r in _pools(client, asked, **options)])


def _pools(client: Client, asked: Sequence[Utterance], **options: Any) -> Responses:
    given = {"tools": tools(), **_OPTIONS}
    items = [Item(_chat(u), given, partial(tally_slots, u.slots)) for u in asked]
    return pools(client, items, **options)


def _call_of(candidate: pb.Candidate) -> Call:
    return next(((call.name, call.arguments) for call in candidate.tool_calls), None)


def _replayed(response: pb.GenerateResponse, method: str) -> Call:
    """What the service would have returned under that method."""
    pool = [
        entry_of(each, f'{{"{call[0]}": {call[1]}}}', is_json=True)
        for each in response.candidates
        if (call := _call_of(each))
    ]
    ranking = ranking_by(Selection(method), pool)
    return _call_of(response.candidates[ranking[0]]) if ranking else None


def theirs(model: str, asked: Sequence[Utterance], *flags: object) -> list[Reply]:
    """Greedy, which is its best. The replies are kept, as our pools are."""
    shared = {"tools": tools(), "temperature": 0, **_OPTIONS, **_NO_THINKING}
    bodies = [{"messages": _chat(utterance), **shared} for utterance in asked]
    key = json.dumps([llama_source.PACKAGE.name, model, flags, bodies])
    if not (path := KEPT / f"{hashlib.sha256(key.encode()).hexdigest()}.json").exists():
        settings = ("--model", locate(model), "--parallel", _PEER_CALLERS, "--ctx-size", 8192)
        with Peer(*settings, *flags) as peer, ThreadPoolExecutor(_PEER_CALLERS) as callers:
            replies = list(callers.map(partial(_ask, peer), bodies))
        KEPT.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(replies))
    return list(json.loads(path.read_text()))


def _ask(peer: Peer, body: dict[str, object]) -> Reply:
    try:
        return dict(peer.chat(**body)["choices"][0]["message"])
    except HTTPError as error:
        if error.code != 500:  # That is its answer to a reply that it cannot parse.
            raise
        return {}


def _returned(reply: Reply) -> Call:
    functions = (call["function"] for call in reply.get("tool_calls", ()))
    return next(((each["name"], each["arguments"]) for each in functions), None)


def _read_from_text(reply: Reply) -> Call:
    """The first JSON object in the text, which is what a caller's own parser could recover."""
    text = reply.get("content") or ""
    with suppress(ValueError, KeyError):
        call, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
        return call["name"], json.dumps(call["arguments"])
    return _returned(reply)


def _chat(utterance: Utterance) -> list[dict[str, str]]:
    return [{"role": "user", "content": utterance.text}]


def tune(client: Client) -> None:
    """On items that the test never sees."""
    asked = requests(TUNING)

    responses = _pools(client, asked, n=8)
    rows = {"Greedy": ours(client, asked, temperature=0)}
    for method in _METHODS:
        rows[method.upper()] = outcome(asked, [_replayed(each, method) for each in responses])
    print_table(
        (f"{len(asked)} requests", "Right tool", "Argument F1"),
        ([name, f"{f1(own.tools):.1f}", f"{f1(own.arguments):.1f}"] for name, own in rows.items()),
    )


def test(client: Client, model: str) -> None:
    asked = requests(TEST)
    replies = theirs(model, asked)
    calls = {"llama-server": [*map(_returned, replies)]}
    if model == LARGE_MODEL:  # Its own template has no tools.
        replies = theirs(model, asked, "--chat-template", _OUR_PROMPT.read_text())
        calls["llama-server, with our prompt as its template"] = [*map(_returned, replies)]
    else:
        calls["llama-server, with calls read from its text"] = [*map(_read_from_text, replies)]
    peers = {name: outcome(asked, each) for name, each in calls.items()}
    firsts = [_call_of(response.candidates[0]) for response in _pools(client, asked, n=8)]
    own = {
        "Shortlist, n=1": outcome(asked, firsts),  # The first of a pool is the pool of n=1.
        "Shortlist, greedy": ours(client, asked, temperature=0),
        "Shortlist, greedy, auto": ours(client, asked, temperature=0, tool_choice="auto"),
        "Shortlist, best of 8": (best := ours(client, asked, n=8)),
    }
    rival = max(peers.values(), key=lambda each: f1(each.tools))
    print_table(
        (f"{len(asked)} requests", "Calls", "Valid", "Right tool", "Argument F1"),
        (
            [
                name,
                o.returned,
                o.valid,
                against(o.tools, rival.tools),
                against(o.arguments, rival.arguments),
            ]
            for name, o in (peers | own).items()
        ),
    )
    if any(each.valid < each.returned for each in own.values()):
        sys.exit("a call that we returned is not valid")
    for peer in peers.values():
        if f1(best.tools) < f1(peer.tools) or f1(best.arguments) < f1(peer.arguments):
            sys.exit("our best of 8 is behind llama-server")
