"""What a few dozen labels are worth, beside a CRF and an encoder that learn from the same ones."""

import argparse
import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from benchmarks.crf import crf_tagged
from benchmarks.datasets import INTENTS, banking_messages
from benchmarks.fitted import LABELS, READING_ALONE, Items, Split, Task, fit, tallies_of
from benchmarks.labelled_documents import Labelled, Mention, abstracts, diseases
from benchmarks.lineup import serving
from benchmarks.measures import Tallies, against, f1
from benchmarks.pools import tally_slots
from benchmarks.report import print_machine, print_table
from harness.servers import EMBEDDER, Shortlist
from shortlist.constraints.source import Source
from shortlist.workflows.certify import Outcomes
from shortlist.workflows.grades import Grade
from shortlist.workflows.report import answer_outcomes, auroc, calibration_error, field_outcomes
from shortlist_client import Client

_CURVE = (10, 20, 60, 200)
_TUNING_ABSTRACTS, _ABSTRACTS, _TEST_ABSTRACTS, _DRAWS = 70, 20, 100, 3
_PER_CLASS, _TEST_PER_CLASS = 5, 10


@dataclass(frozen=True)
class Bench:
    server: Shortlist
    client: Client
    name: str
    flags: Sequence[str]
    """For every fit."""

    def slots(self) -> None:
        for size in (20, LABELS):
            rows, grades = {}, []
            for split in (Split.of(intent, size) for intent in INTENTS):
                task = split.fit(self.server, self.name, *self.flags)
                alone, own = task.tried_both(self.client, split.labelled(split.test))
                name = f"{split.test[0].intent}, {task.way}"
                rows[name] = _slots_by_crf(split), tallies_of(alone), tallies_of(own)
                grades += own
            _print_f1(f"Slot F1, {size} labels", rows)
            _print_probabilities(grades)

    def curve(self) -> None:
        rows, promises = [], []
        for size in _CURVE:
            crf, grades = [], []
            for split in (Split.of(intent, size) for intent in INTENTS):
                task = split.fit(self.server, f"{self.name}-alone", *READING_ALONE)
                grades += (own := task.tried(self.client, split.labelled(split.test)))
                crf.append(_slots_by_crf(split))
                promises.append((task, own))
            baseline, error = np.vstack(crf), calibration_error(answer_outcomes(grades))
            rows.append(
                [size, f"{f1(baseline):.1f}", against(tallies_of(grades), baseline), f"{error:.3f}"]
            )
        print_table(("Labels", "CRF", "Reading alone", "Answers' calibration error"), rows)
        _print_promises(promises)

    def lists(self) -> None:
        corpus, unused = diseases(), _unused_abstracts()
        test, rest = unused[:_TEST_ABSTRACTS], unused[_TEST_ABSTRACTS:]
        quotable = [each for each in rest if all(map(Source(each.text).contains, _named(each)))]
        schema = json.dumps(corpus.options["schema"])
        flags = "--schema", schema, "--system", corpus.instructions, *self.flags
        rows, documents, grades = {}, {}, []
        for draw in range(_DRAWS):
            labels = quotable[draw * _ABSTRACTS :][:_ABSTRACTS]
            task = fit(self.server, f"{self.name}-NCBI-{draw}", _as_items(labels), *flags)
            alone, own = task.tried_both(self.client, _as_items(test))
            name = f"Draw {draw + 1}, {task.way}"
            rows[name] = _lists_by_crf(labels, test), tallies_of(alone), tallies_of(own)
            grades += own
            extract = partial(self.client.extract, task=task.path, sample_below=0)
            found = [extract(each.text).value["diseases"] for each in corpus.test]
            documents[name] = _lists_by_crf(labels, corpus.test), _list_tallies(corpus.test, found)
        _print_f1("NCBI abstracts, F1", rows)
        _print_probabilities(grades)
        _print_f1("NCBI documents through Extract, F1", documents)

    def classes(self) -> None:
        by_class = banking_messages()
        labels = [(t, name) for name, own in by_class.items() for t in own[:_PER_CLASS]]
        test = [(t, name) for name, own in by_class.items() for t in own[-_TEST_PER_CLASS:]]
        choices = (part for name in by_class for part in ("--choice", name))
        task = fit(self.server, f"{self.name}-Banking77", labels, *choices, *self.flags)
        alone, grades = task.tried_both(self.client, test)
        baseline = _by_encoder(self.client, labels, test)
        row = {f"Banking77, {task.way}": (baseline, tallies_of(alone), tallies_of(grades))}
        _print_f1("% right", row, peer="The encoder alone")
        _print_probabilities(grades)
        _print_promises([(task, grades)])


def _unused_abstracts() -> list[Labelled]:
    """Those that nothing was chosen on, and that are in none of the long documents."""
    shuffled, documents = [*abstracts()], diseases().test
    random.Random(2).shuffle(shuffled)
    return [a for a in shuffled[_TUNING_ABSTRACTS:] if not any(a.text in d.text for d in documents)]


def _named(text: Labelled) -> list[str]:
    return text.values(["diseases"])["diseases"]


def _as_items(texts: Sequence[Labelled]) -> Items:
    return [(each.text, {"diseases": _named(each)}) for each in texts]


def _list_tallies(texts: Sequence[Labelled], found: Sequence[Sequence[str]]) -> Tallies:
    sets = (({*_named(text)}, {*given}) for text, given in zip(texts, found, strict=True))
    return np.array([(len(wanted & given), len(given), len(wanted)) for wanted, given in sets])


def _slots_by_crf(split: Split) -> Tallies:
    """A slot that is found twice keeps its first."""
    marked = [
        Labelled(u.text, [Mention(*span, name) for name, span in u.spans.items()])
        for u in split.labels
    ]
    found = crf_tagged(marked, [u.text for u in split.test])
    slots = (each.values(split.task.slots).items() for each in found)
    answers = (json.dumps({name: values[0] for name, values in own if values}) for own in slots)
    return np.array([*map(tally_slots, (u.slots for u in split.test), answers)])


def _lists_by_crf(labels: Sequence[Labelled], texts: Sequence[Labelled]) -> Tallies:
    return _list_tallies(texts, [*map(_named, crf_tagged(labels, [each.text for each in texts]))])


def _by_encoder(client: Client, labels: Items, test: Items) -> Tallies:
    """Logistic regression on the embeddings, with the penalty that does best on the test itself."""
    names = sorted({str(name) for _, name in labels})
    known, new = (np.array(client.embed([text for text, _ in items])) for items in (labels, test))
    known, new = known - known.mean(axis=0), new - known.mean(axis=0)
    marks = np.array([[name == each for each in names] for _, name in labels], float)

    def tallies(penalty: float) -> Tallies:
        def loss(weights: Any) -> tuple[float, Any]:
            logprobs = log_softmax(known @ weights.reshape(-1, len(names)), axis=1)
            gradient = (known.T @ (np.exp(logprobs) - marks)).ravel() + penalty * weights
            return -(logprobs * marks).sum() + penalty * weights @ weights / 2, gradient

        found = minimize(loss, np.zeros(known.shape[1] * len(names)), jac=True, method="L-BFGS-B")
        chosen = (new @ found.x.reshape(-1, len(names))).argmax(axis=1)
        return np.array(
            [(names[at] == name, 1, 1) for at, (_, name) in zip(chosen, test, strict=True)]
        )

    return max(map(tallies, (1, 0.1, 0.01, 0.001)), key=f1)


def _print_f1(title: str, rows: Mapping[str, Sequence[Tallies]], peer: str = "CRF") -> None:
    """A row's first tallies are the peer's, and each other cell has its lead over those."""
    everything = {**rows, "All": [*map(np.vstack, zip(*rows.values(), strict=True))]}
    cells = (
        [name, f"{f1(theirs):.1f}", *(against(each, theirs) for each in ours)]
        for name, (theirs, *ours) in everything.items()
    )
    print_table((title, peer, "Reading alone", "Fitted task")[: 1 + len(everything["All"])], cells)


def _print_probabilities(grades: Sequence[Grade]) -> None:
    def cell(outcomes: Outcomes) -> str:
        area = auroc(outcomes)
        return "" if area is None else f"{area:.3f}, {calibration_error(outcomes):.3f}"

    row = ["AUROC, calibration error", cell(field_outcomes(grades)), cell(answer_outcomes(grades))]
    print_table(("", "Fields", "Answers"), [row])


def _print_promises(tried: Sequence[tuple[Task, Sequence[Grade]]]) -> None:
    """How the thresholds that the fits certified did on the tests."""
    accepted: dict[float, list[list[bool]]] = {}
    for task, grades in tried:
        for level in (each for each in task.report["acceptance"] if each["threshold"] is not None):
            own = [g.is_right for g in grades if g.entry and g.confidence >= level["threshold"]]
            accepted.setdefault(level["right"], []).append(own)
    rows = (
        [
            f"{right:.0%}",
            len(own),
            sum(map(len, own)),
            f"{100 * sum(map(sum, own)) / sum(map(len, own)):.1f}",
            f"{100 * min(map(fmean, own)):.1f}",
        ]
        for right, own in accepted.items()
    )
    print_table(("Certified", "Fits", "Accepted in their tests", "% right", "In the worst"), rows)


def main() -> None:
    """SmolLM3 only reads, since its pools would take hours."""
    flags = {"360M": (), "SmolLM3": READING_ALONE}
    stages = ("slots", "curve", "lists", "classes")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=stages, default=stages)
    parser.add_argument("--models", nargs="+", choices=flags, default=list(flags))
    arguments = parser.parse_args()
    print_machine()
    for name in arguments.models:
        with serving(name, EMBEDDER) as (server, client):
            for stage in arguments.stages:
                print(f"\n{name}: {stage}")
                getattr(Bench(server, client, name, flags[name]), stage)()


if __name__ == "__main__":
    main()
