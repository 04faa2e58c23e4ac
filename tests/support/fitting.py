"""Runs `fit` in this process, against a scripted server."""

from contextlib import nullcontext

from shortlist.workflows.columns import constraint_of
from shortlist.workflows.evaluate import Study
from shortlist.workflows.fitting.fit import Fitting
from shortlist.workflows.fitting.plan import Plan
from shortlist.workflows.fitting.pools import Pools
from shortlist.workflows.items import Input
from shortlist.workflows.labels import read_labels
from tests.support.trips import write_lines


def study_of(folder, labels, **options):
    constraint = constraint_of(options)
    read = read_labels(Input(write_lines(folder / "labels.jsonl", labels)), constraint)
    return Study(options, constraint, read)


def fit(client, folder, labels, *, limit=200, pools=Pools, **options):
    (kept := folder / "pools").unlink(missing_ok=True)
    plan = Plan(study_of(folder, labels, **options), limit)
    return Fitting(plan, pools(client, kept), 2, lambda *_: nullcontext(lambda: None)).run()
