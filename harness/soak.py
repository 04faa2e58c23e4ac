"""Mixed traffic from many callers, a fifth of it cancelled, expired or malformed."""

import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import grpc
import jsonschema_rs

from harness.prompts import filler
from shortlist_client import CallError, Candidate, Client, NoValidCandidate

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
_MALFORMED: list[dict[str, Any]] = [
    {"regex": "([a-z"},
    {"schema": "{"},
    {"top_p": 2},
    {"max_tokens": 0},
    {"checks": ["1 +"]},
    {"gbnf": "root ::= missing"},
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
        kind, pattern = chance.choice(_KINDS)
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
            return self._refused(doomed, grpc.StatusCode.DEADLINE_EXCEEDED)
        if fate == 2:
            return self._refused(
                options | chance.choice(_MALFORMED), grpc.StatusCode.INVALID_ARGUMENT
            )
        options |= kind
        try:
            best = self.client.generate(**options, n=chance.choice((1, 2, 4))).response.best
        except NoValidCandidate:
            return "none valid"
        assert re.fullmatch(pattern, best.text), best
        if "schema" in kind:
            who = re.fullmatch(r'\{"who": "(.+)"\}', best.text)
            assert who and who[1] in str(options["prompt"]), best
            assert jsonschema_rs.is_valid(_CLOSED, {"who": who[1]}), best
        if chance.randrange(10):
            return "answered"
        again = self.client.generate(**options, seed=best.seed).response.best
        assert _essence(again) == _essence(best), (again, best)
        return "answered and replayed"

    def _refused(self, options: dict[str, Any], code: grpc.StatusCode) -> str:
        try:
            self.client.generate(**options)
        except CallError as error:
            assert error.code is code, error
            return code.name
        raise AssertionError(f"no {code.name} for {options}")


def _essence(candidate: Candidate) -> tuple[object, ...]:
    return candidate.text, candidate.reasoning, candidate.scores.logprob
