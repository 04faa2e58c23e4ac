"""The seeded requests that `benchmarks.regression` sends: some of every kind, and all short."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from google.protobuf.message import Message

from harness.servers import ROOT
from shortlist_client import build_request
from shortlist_client.v1 import shortlist_pb2 as pb

Options = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    target: str
    """The name of an RPC, or the path of an HTTP route."""
    request: Message | Options


def _example(name: str) -> str:
    return (ROOT / "examples" / name).read_text()


_TASK = ROOT / "tests/workflows/tuning/stored/task-1.json"
_BOOKING = "Book Olive Tree in Graz for 2 on Friday, under Huber"
_WEATHER = "What is the weather in Oslo?"
_TOOLS = json.loads(_example("tools.json"))
_PET = {
    "type": "object",
    "properties": {
        "animal": {"enum": ["cat", "dog", "fish"]},
        "age": {"type": "integer", "minimum": 1, "maximum": 20},
    },
    "required": ["animal", "age"],
    "additionalProperties": False,
}
_CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "x-verbatim": True}},
    "required": ["city"],
    "additionalProperties": False,
}
_JUDGES = {"kind": "Is this text friendly?"}
_TWO_JUDGES = _JUDGES | {"sea": "Is this text about the sea?"}
_CALLED = [
    {"role": "user", "content": _WEATHER},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "a1", "name": "get_weather", "arguments": '{"city": "Oslo"}'}],
    },
    {"role": "tool", "tool_call_id": "a1", "content": "Rain, 8 degrees"},
]
_BEGUN = [
    {"role": "user", "content": "Name a colour."},
    {"role": "assistant", "content": "My favourite is bl"},
]
_PETS = [
    {"input": "Tom, my cat, is 3.", "output": '{"animal": "cat", "age": 3}'},
    {"input": "A fish of 1 year.", "output": '{"age":1,"animal":"fish"}'},
    {"input": "Our old dog is 14.", "output": '{"animal": "dog", "age": 14}'},
]

# Each is a prompt with a format. The other tables hold options to add to these.
_FORMATS: dict[str, Options] = {
    "chat": {"prompt": "Name a boat.", "max_tokens": 8},
    "raw": {"prompt": "The sea is", "raw": True, "max_tokens": 8, "stop": [".", ","]},
    "schema": {"prompt": "My dog Rex is 7.", "schema": _PET},
    "verbatim": {"prompt": "From Bergen to Oslo, and Oslo again.", "schema": _CITY},
    "regex": {"prompt": "Name a boat.", "regex": "[A-Z][a-z]{2,9}"},
    "choices": {"prompt": "Is ice cold?", "choices": ["Yes", "No", "Yes and no"]},
    "lark": {"prompt": "Write a sum.", "lark": _example("sum.lark")},
    "gbnf": {"prompt": "Write a sum.", "gbnf": _example("sum.gbnf")},
    "kbnf": {"prompt": "Write a sum.", "kbnf": _example("sum.kbnf")},
    "template": {
        "prompt": "Review: great soup, rude staff.",
        "template": '{mood}, {stars} stars: "{quote}"',
        "slots": json.loads(_example("review.template.json"))["slots"],
    },
    "tools": {"prompt": _WEATHER, "tools": _TOOLS, "tool_choice": "required"},
}
_WITH_EVERY_FORMAT: dict[str, Options] = {
    "one": {"n": 1},
    "default method": {},
    "greedy": {"temperature": 0, "n": 2},
    "logprobs": {"token_logprobs": True, "top_logprobs": 2, "n": 2},
    "reasoning": {"reasoning": 4, "n": 2},
    "vote": {"method": "vote", "n": 4},
    "consensus": {"method": "consensus"},
    "prune": {"prune": True, "n": 5},
    "fill": {"fill": True, "top": 2, "distinct": True, "n": 5},
}
_WITH_TEXT_AND_JSON: dict[str, Options] = {
    "perplexity": {"method": "perplexity"},
    "logprob top": {"method": "logprob", "top": 2},
    "self certainty": {"method": "self_certainty"},
    "target surprise": {"method": "target_surprise", "target_surprise": 2},
    "pruned vote": {"method": "vote", "prune": True, "n": 6},
    "pruned top": {"prune": True, "top": 2, "distinct": True, "n": 6},
    "distinct": {"distinct": True, "n": 5, "top": 5},
    "max similarity": {"max_similarity": 0.3, "n": 5},
    "filled variety": {"max_similarity": 0.5, "fill": True, "top": 2, "n": 6},
    "check": {"checks": ["size(text) % 2 == 0", "text != source"], "n": 4},
    "check of scores": {"checks": "scores.logprob > -8.0", "n": 4},
    "filled check": {"checks": "size(text) % 2 == 1", "fill": True, "n": 6},
    "pruned check": {"checks": "size(text) % 2 == 1", "prune": True, "n": 6},
    "failing check": {"checks": "false", "n": 2},
    "expression": {"expression": "scores.logprob / double(size(text) + 1)"},
    "expression of agreement": {"expression": "scores.agreement - scores.perplexity", "n": 4},
    "expression of source": {"expression": "size(source) - size(text)"},
    "expression of judges": {"expression": "scores.judges.kind * 2.0", "judges": _JUDGES},
    "failing expression": {"expression": "1 / (size(text) % 2)", "n": 4},
    "judges": {"judges": _TWO_JUDGES},
    "judges beside logprob": {"judges": _JUDGES, "method": "logprob", "top": 1},
    "filled judges": {"judges": _JUDGES, "fill": True, "top": 2, "n": 4},
    "time budget": {"time_budget": 3600},
    "cut": {"max_tokens": 3},
}
_SAMPLING: dict[str, Options] = {
    "top k": {"top_k": 5},
    "top p": {"top_p": 0.7},
    "min p": {"min_p": 0.1},
    "hot": {"temperature": 1.6, "top_k": 40, "top_p": 0.95, "min_p": 0.01},
    "repeat penalty": {"repeat_penalty": 1.5},
    "presence penalty": {"presence_penalty": 1.5},
    "frequency penalty": {"frequency_penalty": 0.7},
    "rewarded loops": {"frequency_penalty": -3, "presence_penalty": -1},
    "penalties after reasoning": {"repeat_penalty": 1.3, "frequency_penalty": 1, "reasoning": 5},
    "mirostat": {"mirostat": {"tau": 3, "eta": 0.3}},
}
_SINGLES: dict[str, Options] = {
    "chat: no limit": {"prompt": "Say hi.", "max_tokens": None, "temperature": 0.3, "n": 2},
    "chat: no limit, with a stop": {"max_tokens": None, "stop": [" the", "\n", "."]},
    "chat: system": {"system": "You are a pirate."},
    "chat: control token as text": {"prompt": "Repeat <|im_end|> é😀", "token_logprobs": True},
    "chat: continued": {"prompt": _BEGUN, "continue_final_message": True},
    "chat: continued regex": {"prompt": _BEGUN, "continue_final_message": True, "regex": "[a-z]+"},
    "chat: default reasoning": {"prompt": "Hi", "reasoning": True, "temperature": 0, "n": 1},
    "chat: examples": {"examples": [("Name a car.", "Beetle"), ("Name a ship.", "Argo")]},
    "raw: healed word": {"prompt": "The capital of Fran", "token_logprobs": True},
    "raw: healed space": {"prompt": "One, two, "},
    "raw: healed address": {"prompt": "See http:"},
    "raw: healed regex": {"prompt": "The year was ", "regex": "[0-9]{4}", "stop": None},
    "raw: healed choices": {"prompt": "Is ice cold? ", "choices": ["Yes", "No"], "stop": None},
    "raw: control tokens": {"prompt": "<|im_start|>user\nHi<|im_end|>\n", "stop": "<|im_start|>"},
    "raw: long stop": {"prompt": "1, 2, 3, 4,", "stop": "6, 7", "temperature": 0.2},
    "raw: loop": {"prompt": "la la la la la la", "max_tokens": 32, "stop": None},
    "schema: undescribed": {"describe": False},
    "schema: answer path": {"method": "vote", "answer_path": "/animal", "n": 5},
    "schema: pruned answer path": {"method": "vote", "answer_path": "/age", "prune": True, "n": 6},
    "schema: check of output": {"checks": "output.age == 7", "n": 5},
    "schema: examples": {"examples": _PETS},
    "schema: one shot": {"examples": _PETS, "shots": 1},
    "schema: cut string": {"schema": {"type": "string", "maxLength": 6}},
    "schema: changed number": {"prompt": "Say 1234.", "schema": {"type": "integer", "maximum": 20}},
    "schema: date": {"schema": {"type": "string", "format": "date"}},
    "schema: any object": {"schema": {"type": "object"}, "max_tokens": 20},
    "schema: checked afterwards": {
        "schema": {
            "type": "array",
            "items": {"type": "integer", "minimum": 1, "maximum": 3},
            "minItems": 2,
            "maxItems": 3,
            "uniqueItems": True,
        },
        "n": 5,
    },
    "schema: references": {
        "schema": {
            "$defs": {"pet": _PET},
            "anyOf": [{"$ref": "#/$defs/pet"}, {"type": "boolean"}, {"type": "null"}],
        }
    },
    "verbatim: source": {"source": "Zürich, São Paulo or Zürich"},
    "verbatim: booking": {"prompt": _BOOKING, "schema": _example("booking.json")},
    "verbatim: ranker": {"prompt": _BOOKING, "schema": None, "task": _TASK, "n": 8},
    "verbatim: ranker, other n": {"prompt": _BOOKING, "schema": None, "task": _TASK},
    "verbatim: ranker beside vote": {
        "prompt": _BOOKING,
        "schema": None,
        "task": _TASK,
        "method": "vote",
    },
    "choices: described": {"choices": {"Yes": "it is so", "No": "it is not so"}},
    "choices: exhaustive": {"method": "exhaustive", "n": None},
    "choices: exhaustive check": {"method": "exhaustive", "n": None, "checks": "text != 'No'"},
    "choices: exhaustive top": {"method": "exhaustive", "n": None, "top": 2, "describe": False},
    "choices: exhaustive judges": {"method": "exhaustive", "n": None, "judges": _JUDGES},
    "choices: exhaustive logprobs": {"method": "exhaustive", "n": None, "token_logprobs": True},
    "choices: ranker": {
        "n": None,
        "ranker": {"version": 1, "weights": {"given: bias": 0.5, "given: probability": 1}},
        "examples": [("Is fire hot?", "Yes"), ("Is snow hot?", "No")],
    },
    "template: answer path": {"method": "vote", "answer_path": "stars", "n": 5},
    "template: other slots": {
        "template": "{count} mugs at {price} for {who}.",
        "prompt": "Repeat this: 3 mugs at 4.50 for Ann.",
        "slots": {"count": "integer", "price": "number", "who": {"text": {"stop": ["."]}}},
        "max_tokens": 24,
    },
    "tools: optional": {"tool_choice": "auto", "max_tokens": 30, "n": 4},
    "tools: named": {"tool_choice": "get_time"},
    "tools: parallel": {"parallel_tool_calls": True, "max_tokens": 60},
    "tools: or a schema": {"tool_choice": "auto", "schema": _CITY},
    "tools: after a result": {"prompt": _CALLED, "tool_choice": "auto", "max_tokens": 12},
    "tools: check": {"checks": "output[0].name == 'get_weather'"},
    "tools: judges": {"judges": _JUDGES},
    "tools: cut": {"max_tokens": 8},
}
# At least one release refuses each of these.
_DOUBTFUL: dict[str, Options] = {
    "chat: n of 0": {"n": 0},
    "chat: top p of 2": {"top_p": 2},
    "chat: mirostat with top k": {"mirostat": {"tau": 3}, "top_k": 4},
    "chat: top logprobs alone": {"top_logprobs": 2},
    "chat: pruned consensus": {"method": "consensus", "prune": True},
    "chat: pruned variety": {"max_similarity": 0.5, "prune": True},
    "chat: exhaustive": {"method": "exhaustive"},
    "chat: no expression": {"method": "expression"},
    "chat: no judges": {"method": "judges"},
    "chat: no ranker": {"method": "ranker"},
    "chat: broken check": {"checks": "size("},
    "chat: check of agreement": {"checks": "scores.agreement > 0.1"},
    "chat: check of a judge": {"checks": "scores.judges.kind > 0.1", "judges": _JUDGES},
    "chat: unknown judge": {"expression": "scores.judges.other", "judges": _JUDGES},
    "chat: filled agreement": {"expression": "scores.agreement", "fill": True},
    "chat: target surprise alone": {"target_surprise": 2},
    "chat: one of a filled top": {"n": 1, "top": 2, "fill": True},
    "chat: too long a prompt": {"prompt": "a b " * 5000},
    "chat: too many tokens": {"max_tokens": 100_000, "stop": [" ", "e"]},
    "chat: continued reasoning": {"prompt": _BEGUN, "continue_final_message": True, "reasoning": 2},
    "raw: examples": {"examples": [("a", "b")]},
    "schema: answer path alone": {"answer_path": "/animal"},
    "schema: wrong example": {"examples": [("a", "{}")]},
    "schema: impossible": {"schema": {"type": "integer", "minimum": 2, "maximum": 1}},
    "regex: broken": {"regex": "("},
    "choices: exhaustive reasoning": {"method": "exhaustive", "n": None, "reasoning": 3},
    "verbatim: pruned ranker": {"schema": None, "task": _TASK, "prune": True},
}
_TEXTS = {
    "chat": ["Sea Breeze", "The Argo", "Sea Breeze", ""],
    "raw": [" deep", " blue and wide", "n"],
    "schema": ['{"animal": "dog", "age": 7}', '{"age":7,"animal":"dog"}', '{"animal": "cow"}'],
    "verbatim": ['{"city": "Oslo"}', '{"city": "Bergen"}', '{"city": "Rome"}'],
    "regex": ["Argo", "argo", "Endeavour"],
    "choices": ["Yes", "No", "Maybe"],
    "gbnf": ["1 + 2", "1 +"],
    "template": ['Positive, 4 stars: "great soup"', 'Negative, 1 stars: "bad soup"'],
    "tools": ["It rains."],
}
_RANKED: dict[str, Options] = {
    "consensus": {"method": "consensus", "token_logprobs": True, "top_logprobs": 1},
    "judges": {"judges": _JUDGES, "distinct": True},
    "expression": {"expression": "scores.agreement", "checks": "size(text) > 0", "top": 2},
    "short limit": {"max_tokens": 2},
    "reasoning": {"reasoning": 3},
    "prune": {"prune": True},
}
_STREAMED = (
    "chat: prune",
    "chat: fill",
    "chat: reasoning",
    "chat: judges",
    "chat: continued",
    "raw: long stop",
    "schema: expression of agreement",
    "schema: failing expression",
    "schema: failing check",
    "choices: exhaustive",
    "template: default method",
    "tools: default method",
    "tools: optional",
    "regex: broken",
)
_RENDERED = ("schema: examples", "choices: described", "tools: after a result", "chat: continued")


def _combinations() -> Iterator[tuple[str, Options]]:
    """Each name starts with a key of _FORMATS, whose options it adds to."""
    for formats, table in (
        (tuple(_FORMATS), _WITH_EVERY_FORMAT),
        (("chat", "schema"), _WITH_TEXT_AND_JSON),
        (("chat", "lark"), _SAMPLING),
    ):
        for kind, (name, options) in product(formats, table.items()):
            yield f"{kind}: {name}", options
    yield from (_SINGLES | _DOUBTFUL).items()


def _seed(name: str) -> int:
    """A request's seed follows from its name, so that adding a request changes no other."""
    return zlib.crc32(name.encode())


def _request(name: str, options: Options) -> pb.GenerateRequest:
    usual = {"seed": _seed(name), "n": 3, **_FORMATS[name.partition(":")[0]]}
    return build_request(**usual | options)


def _grpc_cases() -> Iterator[Case]:
    requests = {name: _request(name, options) for name, options in _combinations()}
    for name, request in requests.items():
        yield Case(name, "Generate", request)
    for name in _STREAMED:
        yield Case(f"stream {name}", "StreamGenerate", requests[name])
    for name in _RENDERED:
        yield Case(f"render {name}", "RenderPrompt", requests[name])
    for name in ("schema: checked afterwards", "template: other slots", "regex: broken"):
        check = pb.CheckConstraintRequest(constraint=requests[name].constraint)
        yield Case(f"check {name}", "CheckConstraint", check)
    ranked = [(kind, "default method", Options()) for kind in _TEXTS]
    ranked += [(kind, *each) for kind, each in product(("chat", "schema"), _RANKED.items())]
    for kind, name, options in ranked:
        ranking = pb.RankRequest(request=_request(f"{kind}: {name}", options), texts=_TEXTS[kind])
        yield Case(f"rank {kind}: {name}", "Rank", ranking)
    booked = {"restaurant": "Olive Tree", "city": "Graz", "guests": 2, "day": None, "name": None}
    texts = [json.dumps(booked), json.dumps(booked | {"day": "Friday"})]
    ranking = pb.RankRequest(request=requests["verbatim: ranker"], texts=texts)
    yield Case("rank verbatim: ranker", "Rank", ranking)


def _http_cases() -> Iterator[Case]:
    def user(text: str) -> Options:
        return {"messages": [{"role": "user", "content": text}]}

    chat = user("Name a boat.") | {"max_tokens": 8}
    text = {"prompt": "The sea is", "max_tokens": 6}
    response = {"input": "Name a boat.", "max_output_tokens": 16}
    as_json = {"type": "json_schema", "json_schema": {"name": "pet", "schema": _PET}}
    functions = [{"type": "function", "function": tool} for tool in _TOOLS]
    routes: dict[str, dict[str, Options]] = {
        "chat/completions": {
            "plain": chat,
            "several": chat | {"n": 3, "stop": ["."], "frequency_penalty": 1},
            "best of": chat | {"n": 2, "best_of": 5, "regex": "[A-Z][a-z]{2,9}", "distinct": True},
            "logprobs": chat | {"logprobs": True, "top_logprobs": 2},
            "schema": user("My dog Rex is 7.") | {"response_format": as_json, "n": 2},
            "tools": user(_WEATHER) | {"tools": functions, "tool_choice": "required"},
            "reasoning": chat | {"thinking_token_budget": 4, "guided_choice": ["Argo", "Ark"]},
            "invalid": chat | {"checks": ["false"], "typical_p": 0.5},
            "judges": chat | {"best_of": 3, "judges": _JUDGES},
            "refused": chat | {"temprature": 1},
        },
        "completions": {
            "plain": text | {"n": 2},
            "echo": text | {"echo": True, "logprobs": 2},
            "scored prompt": text | {"echo": True, "logprobs": 1, "max_tokens": 0},
            "token ids": text | {"prompt": [504, 3426, 314], "echo": True, "logprobs": 0},
            "two prompts": text | {"prompt": ["One, two, ", "Red and"], "best_of": 3},
            "grammar": text | {"grammar": _example("sum.gbnf"), "max_tokens": 20},
        },
        "responses": {
            "plain": response | {"instructions": "Be brief."},
            "schema": {
                "input": "My dog Rex is 7.",
                "text": {"format": {"type": "json_schema", "name": "pet", "schema": _PET}},
                "best_of": 3,
            },
            "tools": {
                "input": _WEATHER,
                "tools": [{"type": "function", **tool} for tool in _TOOLS],
                "tool_choice": "required",
            },
            "reasoning": response | {"reasoning": {"effort": "minimal"}},
        },
    }
    for route, bodies in routes.items():
        for (name, body), stream in product(bodies.items(), (False, True)):
            whole = {"model": "any", "seed": _seed(name), "stream": stream, **body}
            yield Case(f"http {'stream ' * stream}{route}: {name}", f"/v1/{route}", whole)


def all_cases() -> list[Case]:
    return [*_grpc_cases(), *_http_cases()]
