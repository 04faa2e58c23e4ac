"""Mixed traffic from many callers, a fifth of it cancelled, expired or malformed."""

import random
import re
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import grpc
import jsonschema_rs

from harness.prompts import filler
from harness.servers import EMBEDDER, RERANKER, SMALL_MODEL
from shortlist_client import CallError, Candidate, Client, NoValidCandidate, Reranking

MODELS = (SMALL_MODEL, f"second={SMALL_MODEL}:Q4_0", EMBEDDER, f"reranker={RERANKER}")
"""What a server needs for the soak."""

_HANG_SECONDS = 300
_NAME = {"type": "string", "x-verbatim": True, "maxLength": 40}
_SCHEMA = {"properties": {"who": _NAME}, "required": ["who"], "type": "object"}
_CLOSED = _SCHEMA | {"additionalProperties": False}
_KINDS: list[tuple[dict[str, Any], str]] = [
    ({"max_tokens": 4}, r"(?s).*"),
    ({"regex": "[0-9]{2}"}, "[0-9]{2}"),
    ({"choices": ["yes", "no"], "method": "vote", "prune": True}, "yes|no"),
    ({"schema": _CLOSED, "max_tokens": 12, "prune": True}, r'\{"who": ".+"\}'),
    ({"gbnf": 'root ::= [a-c] "-" [0-9]', "reasoning": 2}, "[a-c]-[0-9]"),
    ({"template": "{x}!", "slots": {"x": {"choices": ["Hi", "Bye"]}}}, "(Hi|Bye)!"),
    ({"regex": "[0-9]", "checks": ["int(text) < 5"]}, "[0-4]"),
]
_WITH_OTHER_MODELS: list[tuple[dict[str, Any], str]] = [
    ({"regex": "[0-9]", "model": "second"}, "[0-9]"),
    ({"regex": "[a-c]{2}", "reranker": "reranker"}, "[a-c]{2}"),
    ({"regex": "[0-9]", "judges": {"odd": "Is it odd?"}, "judge_model": "second"}, "[0-9]"),
    ({"regex": "[0-9]", "checks": ["int(text) > 1"], "escalate": "second"}, "[2-9]"),
    ({"choices": ["yes", "no"], "examples": [("Is Bo in?", "yes"), ("Tea?", "no")]}, "yes|no"),
]
_MALFORMED: list[dict[str, Any]] = [
    {"regex": "([a-z"},
    {"schema": "{"},
    {"top_p": 2},
    {"max_tokens": 0},
    {"checks": ["1 +"]},
    {"gbnf": "root ::= missing"},
    {"model": "missing"},
    {"escalate": "reranker"},
]


def honest_call(client: Client, number: int) -> object:
    """A seeded call of some kind. Returns all of its result that must replay."""
    chance = random.Random(number)
    kind, n = chance.choice(_KINDS)[0], chance.choice((1, 2, 4))
    try:
        response = client.generate(
            f"Is Ann {number} here?", seed=number, n=n, timeout=_HANG_SECONDS, **kind
        ).response
    except NoValidCandidate as error:
        response = error.response
    return list(response.candidates), list(response.ranking)


@dataclass
class Soak:
    client: Client
    outcomes: Counter[str] = field(default_factory=Counter)

    def run(self, numbers: range, callers: int) -> None:
        with ThreadPoolExecutor(callers) as pool:
            self.outcomes.update(pool.map(self._one, numbers))

    def _one(self, number: int) -> str:
        chance = random.Random(number)
        if not (other := chance.randrange(8)):
            return self._encode(chance)
        if other == 1 and not chance.randrange(4):
            return self._extract(chance)
        if other == 2 and not chance.randrange(4):
            return self._read(chance)
        kind, pattern = chance.choice(_KINDS + _WITH_OTHER_MODELS)
        options: dict[str, Any] = {
            "prompt": f"Is Ann {number} here?",
            "system": filler(chance.choice((1, 1, 20)), chance.randrange(3)),
            "timeout": _HANG_SECONDS,
        }
        if (fate := chance.randrange(15)) == 0:
            with self.client.stream(**options, n=4) as stream:
                next(stream)
                time.sleep(chance.random())
            return "cancelled"
        if fate == 1:
            doomed = options | {"n": 8, "regex": "[a-z ]{400}", "timeout": chance.random() / 2}
            return _refused(
                partial(self.client.generate, **doomed), grpc.StatusCode.DEADLINE_EXCEEDED
            )
        if fate == 2:
            malformed = partial(self.client.generate, **options | chance.choice(_MALFORMED))
            return _refused(malformed, grpc.StatusCode.INVALID_ARGUMENT)
        options |= kind
        try:
            response = self.client.generate(**options, n=chance.choice((1, 2, 4))).response
        except NoValidCandidate:
            return "none valid"
        best = response.best
        assert re.fullmatch(pattern, best.text), best
        if "schema" in kind:
            who = re.fullmatch(r'\{"who": "(.+)"\}', best.text)
            assert who and who[1] in str(options["prompt"]), best
            assert jsonschema_rs.is_valid(_CLOSED, {"who": who[1]}), best
        if chance.randrange(10):
            return "answered"
        options |= {"model": response.model, "escalate": None}
        again = self.client.generate(**options, seed=best.seed).response.best
        assert _essence(again) == _essence(best), (again, best)
        return "answered and replayed"

    def _encode(self, chance: random.Random) -> str:
        """One text's result must be the same alone, and among others."""
        texts = [
            filler(chance.choice((1, 1, 8)), number) for number in range(chance.randint(1, 12))
        ]
        client, place = self.client, chance.randrange(len(texts))
        call: Callable[..., Any] = chance.choice((client.embed, partial(client.rerank, "Who?")))
        if (fate := chance.randrange(10)) == 0:
            return _refused(
                partial(call, [*texts, filler(99, 0)]), grpc.StatusCode.INVALID_ARGUMENT
            )
        if fate == 1:
            doomed = partial(call, [filler(8, 0)] * 2000, timeout=chance.random() / 2)
            return _refused(doomed, grpc.StatusCode.DEADLINE_EXCEEDED)
        together, alone = (call(own, timeout=_HANG_SECONDS) for own in (texts, [texts[place]]))
        if isinstance(together, Reranking):
            assert together.response.scores[place] == alone[0].score
            return "reranked"
        assert together[place] == alone[0]
        return "embedded"

    def _read(self, chance: random.Random) -> str:
        text = filler(chance.choice((1, 1, 30)), chance.randrange(99))
        read = partial(self.client.states, text, timeout=_HANG_SECONDS)
        assert read() == read()
        return "read and replayed"

    def _extract(self, chance: random.Random) -> str:
        document, seed = filler(4, chance.randrange(99)), chance.randrange(99)
        schema = {"type": "array", "items": _NAME, "maxItems": 1}
        options: dict[str, Any] = {"n": 2, "piece_tokens": 32, "timeout": _HANG_SECONDS}
        extract = partial(self.client.extract, document, schema=schema, seed=seed, **options)
        try:
            value = extract().value
        except NoValidCandidate:
            return "none valid"
        assert all(each in document for each in value) and extract().value == value
        return "extracted and replayed"


def _refused(call: Callable[[], object], code: grpc.StatusCode) -> str:
    try:
        call()
    except CallError as error:
        assert error.code is code, error
        return code.name
    raise AssertionError(f"no {code.name} for {call}")


def _essence(candidate: Candidate) -> tuple[object, ...]:
    return candidate.text, candidate.reasoning, candidate.scores.logprob
