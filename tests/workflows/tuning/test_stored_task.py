"""A stored task must go on meaning what it meant when it was fitted.

The files are frozen. For version 1, they are what `fit` made of the bookings example, and a pool
that the server then ranked with it. The pool is replayed, not sampled again, since seeds may change
with a release. Version 2 has a reader for the scripted model's states and embedding.
"""

from pathlib import Path

import pytest
from google.protobuf import json_format

from shortlist.constraints.examples import ExampleReader
from shortlist.scoring import ranker
from shortlist.workflows.columns import constraint_of
from shortlist.workflows.evaluate import Study
from shortlist.workflows.fitting.ranker import trials
from shortlist.workflows.items import Item
from shortlist.workflows.labels import Label
from shortlist_client import build_request
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.several import several_models

STORED = Path(__file__).with_name("stored")
ASKED = "Book Olive Tree in Graz for 2 on Friday, under Huber"


def probabilities(candidates):
    return [
        each
        for candidate in candidates
        for each in (candidate.scores.probability, *(f.probability for f in candidate.fields))
    ]


def test_a_task_of_version_1_gives_a_pool_the_probabilities_that_it_gave():
    options = {"task": STORED / "task-1.json"}
    response = json_format.Parse((STORED / "response-1.json").read_text(), pb.GenerateResponse())
    task, constraint = build_request(ASKED, **options), constraint_of(options)
    reader = ExampleReader(constraint)
    shown = [reader.read(example.input, example.output) for example in task.examples]
    asked = Label(Item(1), ASKED, reader.read(ASKED, response.candidates[0].text))

    study = Study(options, constraint, [asked])
    [trial] = trials(study, [(asked, response, None)], shown)
    pool = list(
        map(
            ranker.with_probability,
            trial.claims.pool,
            ranker.probabilities(trial.claims, task.selection.ranker.weights),
        )
    )

    today = probabilities(entry.candidate for entry in pool)
    assert today == pytest.approx(probabilities(response.candidates))


def test_a_task_of_version_2_reads_as_it_did():
    stored = json_format.Parse((STORED / "response-2.json").read_text(), pb.GenerateResponse())
    with several_models() as served:
        today = served.client.generate(
            "a cab to Bern or Rome", task=STORED / "task-2.json"
        ).response
    assert [each.text for each in today.candidates] == [each.text for each in stored.candidates]
    assert probabilities(today.candidates) == pytest.approx(probabilities(stored.candidates), 1e-3)
