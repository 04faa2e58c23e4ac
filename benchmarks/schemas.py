"""Real-world schemas and the JSON Schema Test Suite, against the mask and the verdict."""

import copy
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jsonschema_rs

from benchmarks.datasets import data_path
from benchmarks.report import print_machine, print_table
from harness.masks import can_write
from harness.servers import MODEL
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.kinds import JsonSchema
from shortlist.errors import InvalidRequest
from shortlist.model.files.locate import locate
from shortlist.model.vocabulary import Vocabulary
from shortlist.model.weights import Weights
from shortlist.types.answer import Answer, value_at


@dataclass(frozen=True)
class Outcome:
    can_be_written: bool
    is_called_valid: bool


class Subject:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._libraries = Libraries(vocabulary)

    def compile(self, schema: object) -> Callable[[object], Outcome]:
        """Raises InvalidRequest."""
        constraint = JsonSchema(json.dumps(schema))
        mask = constraint.compile(self._libraries, "")
        verify = constraint.verifier("")

        def outcome(instance: object) -> Outcome:
            text = json.dumps(instance, ensure_ascii=False)
            is_valid = isinstance(verify(text), Answer)
            return Outcome(can_write(mask.start, self._vocabulary, text), is_valid)

        return outcome


def real_world(subject: Subject) -> None:
    lines = data_path("schemas/maskbench-600.jsonl").read_bytes().splitlines()
    cases = [json.loads(line) for line in lines]
    counts: Counter[str] = Counter()
    for case in cases:
        try:
            outcome_of = subject.compile(case["schema"])
        except InvalidRequest as error:
            print(f"refused {case['name']}: {str(error)[:150]}")
            continue
        outcomes = [(test["valid"], outcome_of(test["data"])) for test in case["tests"]]
        counts["accepted"] += 1
        counts["right"] += _are_right(outcomes)
        declared = (
            (test["valid"], outcome_of(_declared_part(case["schema"], test)))
            for test in case["tests"]
        )
        counts["declared"] += _are_right(declared)
        counts["invalid"] += sum(not is_valid for is_valid, _ in outcomes)
        counts["missed"] += sum(o.is_called_valid and not is_valid for is_valid, o in outcomes)
    print_table(
        (f"{len(cases)} real-world schemas", "Measured"),
        [
            ("Accepted", f"{counts['accepted'] / len(cases):.1%}"),
            ("Right on every instance", f"{counts['right'] / len(cases):.1%}"),
            ("The same, without undeclared keys", f"{counts['declared'] / len(cases):.1%}"),
            ("Invalid instances called valid", f"{counts['missed']} of {counts['invalid']}"),
        ],
    )


def _are_right(outcomes: Iterable[tuple[bool, Outcome]]) -> bool:
    return all(is_valid == (o.can_be_written and o.is_called_valid) for is_valid, o in outcomes)


def _declared_part(schema: Any, test: dict[str, Any]) -> object:
    """A valid instance less the keys that no keyword describes, as the validator reports them."""
    instance = copy.deepcopy(test["data"])
    if not test["valid"]:
        return instance
    try:
        validator = jsonschema_rs.validator_for(schema, offline=True)
    except ValueError:
        return instance
    declared: defaultdict[str, set[str]] = defaultdict(set)
    notes: list[Any] = validator.evaluate(instance).annotations()
    for note in notes:
        if note["schemaLocation"].lower().endswith("properties"):
            declared[note["instanceLocation"]].update(note["annotations"])
    for pointer, keys in declared.items():
        with suppress(LookupError):
            if isinstance(members := value_at(instance, pointer), dict):
                for key in members.keys() - keys:
                    del members[key]
    return instance if validator.is_valid(instance) else test["data"]


def test_suite(subject: Subject) -> None:
    by_outcome: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for file in sorted(data_path("json-schema-test-suite").glob("*.json")):
        for group in json.loads(file.read_bytes()):
            try:
                outcome_of = subject.compile(group["schema"])
            except InvalidRequest:
                is_possible = any(test["valid"] for test in group["tests"])
                name = "Schema refused" if is_possible else "Right: refused, with no valid instance"
                by_outcome[name][file.stem] += len(group["tests"])
                continue
            for test in group["tests"]:
                outcome, name = outcome_of(test["data"]), "Right"
                if outcome.is_called_valid != test["valid"]:
                    name = "Valid, called invalid" if test["valid"] else "Invalid, called valid"
                elif test["valid"] and not outcome.can_be_written:
                    name = "Right, but the mask would not write it so"
                by_outcome[name][file.stem] += 1
    print_table(
        ("JSON Schema Test Suite", "Tests", "Where"),
        (
            (name, files.total(), "" if name == "Right" else ", ".join(files))
            for name, files in sorted(by_outcome.items())
        ),
    )


def main() -> None:
    print_machine()
    subject = Subject(Weights(locate(MODEL), vocab_only=True).vocabulary)
    real_world(subject)
    test_suite(subject)


if __name__ == "__main__":
    main()
