"""Fits tasks as `shortlist fit` does, and tries them on items that the fit never saw."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.servers import ROOT
from shortlist.limits import DEFAULT_FITTED_LABELS
from shortlist.workflows.columns import constraint_of
from shortlist.workflows.evaluate import Study, each_label
from shortlist.workflows.fit import Fitted, Fitting, Pools
from shortlist.workflows.grades import Grade, oracle
from shortlist.workflows.items import Input
from shortlist.workflows.labels import Label, read_labels
from shortlist.workflows.learn import trials
from shortlist_client import Client

_CALLERS = 3
_SERVED_TOO = 2

Labelled = Sequence[tuple[str, object]]


@dataclass(frozen=True)
class Tried:
    """A grade for each item, by each way of choosing from its pool."""

    plain: list[Grade]
    task: list[Grade]
    oracle: list[Grade]


class Fitter:
    def __init__(self, client: Client, **models: str) -> None:
        """`models` are the flat options that name one, such as `encoder`."""
        self._client, self._models = client, models
        (folder := ROOT / "build").mkdir(exist_ok=True)
        self._pools = Pools(client, folder / f"{client.server_info().model}.pools", models)

    def fit(self, labels: Labelled, **options: Any) -> tuple[Fitted, Study]:
        study = Study(options | self._models, constraint_of(options), _labels(labels, options))
        fitting = Fitting(study, DEFAULT_FITTED_LABELS)
        return fitting.run(self._pools, _CALLERS, lambda: None), fitting.study

    def tried(self, labels: Labelled, test: Labelled, **options: Any) -> Tried:
        """The ranker is replayed over kept pools, and the server must agree on the first few."""
        fitted, study = self.fit(labels, **options)
        items = _labels(test, {"schema": {}} if "schema" in options else options)
        responses = each_label(lambda i: self._pools.answer(study.request(i)), items, _CALLERS)
        examples = [label.example for label in study.labels]
        pools = trials(study, list(zip(items, responses, strict=True)), examples)
        weights, is_plain = (
            fitted.request.selection.ranker.weights,
            fitted.report.method != "ranker",
        )
        tried = Tried(
            [pool.winner(weights, is_plain=True) for pool in pools],
            [pool.winner(weights, is_plain=is_plain) for pool in pools],
            oracle(study.comparer, [(pool.label, pool.claims.pool) for pool in pools]),
        )
        self._require_served(fitted, study, tried.task[:_SERVED_TOO])
        return tried

    def _require_served(self, fitted: Fitted, study: Study, grades: Sequence[Grade]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            fitted.write(task := Path(folder, "task.json"))
            for grade in grades:
                request = replace(study, options={"task": task}).request(grade.label)
                served = self._client.generate(request)
                assert grade.entry and served.text == grade.entry.candidate.text
                assert served.probability == grade.entry.candidate.scores.probability


def _labels(labelled: Labelled, options: dict[str, Any]) -> list[Label]:
    with tempfile.NamedTemporaryFile("w") as file:
        for prompt, expected in labelled:
            print(json.dumps({"prompt": prompt, "expected": expected}), file=file, flush=True)
        return read_labels(Input(Path(file.name)), constraint_of(options))
