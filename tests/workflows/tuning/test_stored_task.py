"""A stored task must go on meaning what it meant when it was fitted.

Both files are frozen: what `fit` made of the bookings example, and a pool that the server then
ranked with it. The pool is replayed, not sampled again, since seeds may change with a release.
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
