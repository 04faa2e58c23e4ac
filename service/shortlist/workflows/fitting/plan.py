"""What a fit is asked for, with its defaults and with every check that needs no server."""

from dataclasses import replace

from shortlist.api.requests import read_generate
from shortlist.constraints.kinds import JsonSchema, Template
from shortlist.errors import SetupError
from shortlist.limits import FEWEST_LABELS, MAX_READER_BYTES, MAX_TASK_BYTES
from shortlist.request import Request
from shortlist.scoring.select import Selector, method_of
from shortlist.workflows.evaluate import Study, distinct, to_measure
from shortlist.workflows.fitting.reader import Curriculum
from shortlist.workflows.labels import as_examples, latest
from shortlist_client import build_request
from shortlist_client.v1 import shortlist_pb2 as pb

_N, _N_BESIDE_A_READER = 16, 8
_TEMPERATURE = 1.2
"""High, so that a pool with no reader is varied enough to hold the right answer."""
_RANKER_BYTES = 256 << 10
_REFUSED = {
    "raw": "examples need a chat",
    "source": "each label's own message is its source",
    "date": "a task should be told the day on which it is used",
    "prune": "a ranker needs the whole pool",
    "fill": "a ranker needs the whole pool",
    "time_budget": "a ranker needs the whole pool",
    "escalate": "a ranker is fitted on one model; give it where the task is used",
    "examples": "the labels are the examples",
    "ranker": "it makes one",
}


class Plan:
    def __init__(self, study: Study, limit: int, way: float | None = None) -> None:
        """`limit` is the most labels to sample for. Raises SetupError.

        `way` is the `sample_below` of any reader, if the options have none. None tries each way.
        """
        for name, reason in _REFUSED.items():
            if name in study.options:
                raise SetupError(f"fit takes no --{name.replace('_', '-')}: {reason}")
        study = replace(study, labels=latest(study.labels))
        self.study, self.limit = study, limit
        self.labels = sorted(distinct(study.labels[::-1]), key=lambda label: label.is_doubtful)
        """The labels to learn from. Of near-duplicates, only the last is among them."""
        measured, self.warnings = to_measure(self.labels)
        self.measured = len(measured)
        """How many of them, from the first, the report counts."""
        if len(self.labels) < FEWEST_LABELS:
            problem = f"a fit needs at least {FEWEST_LABELS} different labelled items"
            advice = "use them with --examples"
            raise SetupError(f"{problem}, and there are {len(self.labels)}; {advice}")
        options = {**study.options, "examples": as_examples(study.labels)}
        self.earlier = pb.Ranker()
        """That of the task which is being fitted again, for the models that it names."""
        if task := options.get("task"):
            self.earlier.CopyFrom((task := build_request([], task=task)).selection.ranker)
            options["task"] = _as_first_asked(task)
        self.sample_below: float | None = options.pop("sample_below", None)
        self.way = way if self.sample_below is None else self.sample_below
        if not 0 <= (self.sample_below or 0) <= 1:
            raise SetupError(f"--sample-below is {self.sample_below}; it must be from 0 to 1")
        self.asked = build_request([], **options)
        size, most = self.asked.ByteSize(), MAX_TASK_BYTES - _RANKER_BYTES
        if size > most:
            raise SetupError(f"the labels and options have {size} bytes, and a task holds {most}")
        self.reader_bytes = min(most - size, MAX_READER_BYTES)
        Selector(_as_read(self.request(has_reader=False)))  # Refuses options that conflict.
        self.curriculum = Curriculum(study.constraint, self.labels)

    @property
    def wants_encoder(self) -> bool:
        """Whether an embedding model could help, and the options say nothing of one."""
        return bool(self.curriculum.classified) and not self.asked.encoder

    def request(self, *, has_reader: bool) -> pb.GenerateRequest:
        """The request for a pool. Choices are all scored, unless an option asks for samples."""
        asked, constraint = build_request([], task=self.asked), self.study.constraint
        reasons = asked.HasField("reasoning")
        if _scores_every_option(asked) and not asked.selection.method:
            asked.selection.method = pb.SELECTION_METHOD_EXHAUSTIVE
        if asked.selection.method == pb.SELECTION_METHOD_EXHAUSTIVE:
            return asked
        if not asked.HasField("n"):
            asked.n = _N_BESIDE_A_READER if has_reader else _N
        is_wide = isinstance(constraint, JsonSchema | Template) and asked.n >= _N and not reasons
        if is_wide and not asked.sampling.HasField("temperature"):
            asked.sampling.temperature = _TEMPERATURE
        return asked


def _scores_every_option(asked: pb.GenerateRequest) -> bool:
    """Whether a fit's default is to score every choice, because no option asks for samples."""
    is_sampled = asked.stop or asked.n or asked.HasField("sampling") or asked.HasField("reasoning")
    return asked.constraint.HasField("choices") and not is_sampled


def _as_first_asked(task: pb.GenerateRequest) -> pb.GenerateRequest:
    """Takes out of a task what its fit chose. A value that equals a default counts as chosen."""
    if task.n == (_N_BESIDE_A_READER if task.selection.ranker.HasField("reader") else _N):
        task.ClearField("n")
    if task.sampling.temperature == _TEMPERATURE:
        task.sampling.ClearField("temperature")
    if not task.sampling.ListFields():
        task.ClearField("sampling")
    task.ClearField("sample_below")
    task.selection.ClearField("ranker")
    unnamed = build_request([], task=task)
    unnamed.selection.ClearField("method")
    usual = "exhaustive" if _scores_every_option(unnamed) else _method_of(unnamed)
    return unnamed if _method_of(task) in ("ranker", usual) else task


def _method_of(task: pb.GenerateRequest) -> str:
    return method_of(_as_read(task)).name


def _as_read(task: pb.GenerateRequest) -> Request:
    """What the server would make of a call with this task."""
    return read_generate(build_request("?", task=task).SerializeToString())
