"""Fits a task to labels: the options, the examples, a ranker and, if it helps, a reader."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TypeVar

from shortlist.constraints.kinds import Choices
from shortlist.errors import SetupError, shorten
from shortlist.limits import NO_ENCODER
from shortlist.reader.guesses import Guesses
from shortlist.request import EMBEDDING, Reader
from shortlist.scoring.features import FEATURES_VERSION, IF_NEVER_SEEN
from shortlist.workflows.calls import Notice, embedders_among, in_order, name_by_digest
from shortlist.workflows.evaluate import each_label, respond, to_leave_out
from shortlist.workflows.fitting.plan import Plan
from shortlist.workflows.fitting.pools import Pools
from shortlist.workflows.fitting.ranker import FOLDS, Learner, Trial, trial_of, trials
from shortlist.workflows.fitting.reader import Trained
from shortlist.workflows.fitting.texts import TextSource
from shortlist.workflows.fitting.ways import Tried, Ways, is_better
from shortlist.workflows.grades import Grade, oracle
from shortlist.workflows.labels import Label
from shortlist.workflows.report import Quality, Report, method_name, seconds_of
from shortlist_client import build_request
from shortlist_client.v1 import shortlist_pb2 as pb

_Outcome = TypeVar("_Outcome")
_Responses = Sequence[pb.GenerateResponse]
Progress = Callable[[str, int | None], AbstractContextManager[Callable[[], object]]]
"""Takes a stage's name and its number of steps, and gives a function to call after each."""

_MOST_READ_LABELS = 1000
"""A reader that needs no sampling is tried on this many, whatever the limit."""


@dataclass(frozen=True)
class Fitted:
    request: pb.GenerateRequest
    """The task: a request that lacks only the user's message."""
    report: Report
    unread: Sequence[str] = ()
    """The fields that the task's reader leaves to the model."""


class Fitting:
    """One fit. It trains any reader first, since that decides what the pools must be."""

    def __init__(self, plan: Plan, pools: Pools, concurrency: int, progress: Progress) -> None:
        self._plan, self._pools, self._progress = plan, pools, progress
        self._concurrency, self._client = concurrency, pools.client
        self._left_out = to_leave_out(plan.labels, (each.message for each in plan.study.labels))
        self._models = self._client.server_info().models
        asked, old = plan.asked, plan.earlier
        self._model_name = asked.model or self._as_before(old.model, old.model_digest)
        self._model = self._client.server_info(model=self._model_name)
        self._encoder_name = asked.encoder or self._as_before(old.encoder, old.encoder_digest)
        """The encoder that the task is to have, whether or not its reader needs one."""
        offered = embedders_among(self._models) if plan.wants_encoder else ()
        name = self._encoder_name or next(iter(offered), NO_ENCODER)
        self._encoder = None if name == NO_ENCODER else self._client.server_info(model=name)
        self._study = plan.study
        """Its options are those of a pool, once `_settle` has run."""

    def run(self) -> Fitted:
        plan, trained = self._plan, self._trained()
        if trained is None and plan.sample_below is not None:
            advice = "" if plan.study.constraint else " without a format, such as --schema"
            problem = f"these labels can train none{advice}"
            raise SetupError(f"--sample-below is for a reader, and {problem}")
        if not (self._encoder_name or (trained and EMBEDDING in trained.reader.inputs)):
            self._encoder = None
        return (trained and self._with_reader(trained)) or self._without_reader()

    def _as_before(self, name: str, digest: str) -> str:
        """The server's name for a model of the task that is being fitted again, if it has it."""
        if not (found := name_by_digest(self._models, digest)) and name:
            problem = f"the task was fitted with {shorten(name)}, and is now fitted without it"
            warnings.warn(f"{problem}; to keep it, give it with --model", Notice, stacklevel=1)
        return found

    def _settle(self, *, has_reader: bool) -> None:
        asked = self._plan.request(has_reader=has_reader)
        asked.model = self._model_name
        asked.encoder = self._encoder.model if self._encoder else NO_ENCODER
        self._study = replace(self._plan.study, options={"task": asked})

    def _trained(self) -> Trained | None:
        curriculum = self._plan.curriculum
        if not (curriculum.tagged or curriculum.classified):
            return None
        encoder = self._encoder.model if self._encoder and curriculum.classified else ""
        source = TextSource(self._client, self._model.model, encoder)
        texts = self._each("Reading", lambda each: source.text(each.message), curriculum.labels)
        with self._progress("Training", None):
            names = [text for _, text in in_order(source.text, curriculum.names, self._concurrency)]
            return curriculum.trained(texts, names, source.inputs, self._plan.reader_bytes)

    def _without_reader(self) -> Fitted:
        self._settle(has_reader=False)
        labels = self._plan.labels[: self._plan.limit]
        _require_some_valid(responses := self._sampled(labels))
        learner, plain = Learner(self._trials(labels, responses)), method_name(responses[0])
        columns = {
            plain: learner.cross_validated(is_plain=True),
            "ranker": learner.cross_validated(),
            "oracle": self._oracle(learner),
        }
        own, usual = (Quality.of(self._measured(columns[name])).f1 for name in ("ranker", plain))
        is_plain = own <= usual
        method = responses[0].method if is_plain else pb.SELECTION_METHOD_RANKER
        task = self._task(self._ranker(learner.weights(is_plain=is_plain)), method)
        return Fitted(task, self._report(columns, plain if is_plain else "ranker", responses))

    def _with_reader(self, trained: Trained) -> Fitted | None:
        """None if the model does clearly better by itself."""
        self._settle(has_reader=True)
        given, labels = self._plan.way, self._plan.curriculum.labels[: self._plan.limit]
        alone, both, plain = self._read_alone(trained), None, dict[str, Sequence[Grade]]()
        if given != 0:
            sampled = self._sampled(labels)
            joined = [*map(_joined, alone.responses, sampled)]
            both = Tried(Learner(self._trials(labels, joined, trained.guesses)), joined)
            plain = {
                method_name(sampled[0]): [*map(self._study.best, self._measured(labels), sampled)]
            }
        _require_some_valid((widest := both or alone).responses)
        ways = Ways([each.sureness for each in self._measured(trained.guesses)], alone, both)
        outcomes, chosen = ways.outcomes(given)
        if given is None and any(is_better(each, chosen.grades) for each in plain.values()):
            warnings.warn("the model does better without a reader", Notice, stacklevel=1)
            return None

        own, with_samples = (IF_NEVER_SEEN | each.learner.weights() for each in (alone, widest))
        ranker = self._ranker(with_samples, replace(trained.reader, weights=own))
        task = self._task(ranker, pb.SELECTION_METHOD_RANKER)
        task.sample_below = chosen.way.sample_below
        columns = {**plain, "ranker": chosen.grades, "oracle": self._oracle(widest.learner)}
        # Reading alone may have been tried on more labels, which give the better estimate.
        if task.sample_below == 0 and len(self._measured(alone.grades)) > len(chosen.grades):
            columns = {"ranker": alone.grades, "oracle": self._oracle(alone.learner)}
        report = replace(
            self._report(columns, "ranker", alone.responses),
            ways=[each.way for each in outcomes],
            seconds_an_item=chosen.way.seconds_an_item,
        )
        return Fitted(task, report, trained.guesses[0].unread)

    def _read_alone(self, trained: Trained) -> Tried:
        """Has the server answer each label with the reader that was trained without it."""
        guesses, is_complete = trained.guesses, trained.guesses[0].is_complete
        most = max(self._plan.limit, _MOST_READ_LABELS) if is_complete else self._plan.limit
        labels = self._plan.curriculum.labels[:most]
        rankers = [self._ranker({}, reader) for reader in trained.by_fold]
        folds = {label.message: place % FOLDS for place, label in enumerate(labels)}
        answer = partial(respond, self._client) if is_complete else self._pools.answer

        def work(label: Label) -> pb.GenerateResponse:
            request = self._request(label)
            _rank_by(request, rankers[folds[label.message]], pb.SELECTION_METHOD_RANKER)
            request.sample_below = 0
            return _without_fallback(answer(request))

        responses = self._each("Trying the reader", work, labels)
        if not is_complete:
            return Tried(Learner(self._trials(labels, responses, guesses)), responses)
        answered = zip(labels, responses, guesses, strict=False)
        return Tried(Learner([trial_of(self._study, *each, None) for each in answered]), responses)

    def _sampled(self, labels: Sequence[Label]) -> _Responses:
        """The model's own pools, in which no reader or ranker has a part."""
        return self._each("Answering", lambda each: self._pools.answer(self._request(each)), labels)

    def _request(self, label: Label) -> pb.GenerateRequest:
        return self._study.request(label, self._left_out[label.message])

    def _each(
        self, stage: str, work: Callable[[Label], _Outcome], labels: Sequence[Label]
    ) -> list[_Outcome]:
        outcomes = []
        with self._progress(stage, len(labels)) as advance:
            for outcome in each_label(work, labels, self._concurrency):
                outcomes.append(outcome)
                advance()
        return outcomes

    def _trials(
        self, labels: Sequence[Label], responses: _Responses, guesses: Sequence[Guesses] = ()
    ) -> list[Trial]:
        """In the labels' order."""
        groups = defaultdict(list)
        for place, label in enumerate(labels):
            groups[self._left_out[label.message]].append(place)
        examples, found = [label.example for label in self._study.labels], dict[int, Trial]()
        for left_out, places in groups.items():
            own = [(labels[at], responses[at], guesses[at] if guesses else None) for at in places]
            found |= zip(places, trials(self._study, own, examples, left_out), strict=True)
        return [found[place] for place in range(len(labels))]

    def _oracle(self, learner: Learner) -> list[Grade]:
        pools = [(each.label, each.claims.pool) for each in self._measured(learner.trials)]
        return oracle(self._study.comparer, pools)

    def _report(
        self, columns: Mapping[str, Sequence[Grade]], method: str, responses: _Responses
    ) -> Report:
        by_value = isinstance(self._study.constraint, Choices)
        columns = {name: self._measured(grades) for name, grades in columns.items()}
        responses, said = self._measured(responses), self._plan.warnings
        return Report.of(columns, method, responses, by_value=by_value, warnings=said)

    def _measured(self, by_label: Sequence[_Outcome]) -> Sequence[_Outcome]:
        return by_label[: self._plan.measured]

    def _ranker(self, weights: Mapping[str, float], reader: Reader | None = None) -> pb.Ranker:
        encoder = self._encoder or pb.GetServerInfoResponse()
        return pb.Ranker(
            version=FEATURES_VERSION,
            model=self._model.model,
            model_digest=self._model.model_digest,
            n=0 if self._study.scores_options else self._study.options["task"].n,
            weights=weights,
            encoder=encoder.model,
            encoder_digest=encoder.model_digest,
            reader=pb.Reader(**asdict(reader)) if reader else None,
        )

    def _task(self, ranker: pb.Ranker, method: pb.SelectionMethod.ValueType) -> pb.GenerateRequest:
        task = build_request([], **self._study.options)
        task.ClearField("model")  # The ranker finds its models by digest, under any name.
        task.ClearField("encoder")
        _rank_by(task, ranker, method)
        return task


def _rank_by(
    request: pb.GenerateRequest, ranker: pb.Ranker, method: pb.SelectionMethod.ValueType
) -> None:
    """As the method, the ranker takes the place of any other's options."""
    request.selection.method = method
    request.selection.ranker.CopyFrom(ranker)
    if method == pb.SELECTION_METHOD_RANKER:
        for name in ("answer_path", "target_surprise", "expression", "reranker"):
            request.selection.ClearField(name)
        request.ClearField("judges")
        request.ClearField("judge_model")


def _without_fallback(response: pb.GenerateResponse) -> pb.GenerateResponse:
    """Drops the samples that the server added because none of the reader's candidates was valid.

    They start with the response's seed, as do any samples that had fields filled in.
    """
    seeded = (each for each in response.candidates if each.HasField("seed"))
    if first := max((each.index for each in seeded if each.seed == response.seed), default=0):
        return pb.GenerateResponse(candidates=response.candidates[:first], model=response.model)
    return response


def _joined(own: pb.GenerateResponse, sampled: pb.GenerateResponse) -> pb.GenerateResponse:
    """The pool that the server has if it both reads and samples. Options are in it only once."""
    joined = pb.GenerateResponse()
    joined.CopyFrom(sampled)
    joined.timing.prompt += seconds_of(own)
    if sampled.method != pb.SELECTION_METHOD_EXHAUSTIVE:
        del joined.candidates[:]
        joined.candidates.extend([*own.candidates, *sampled.candidates])
        for index, candidate in enumerate(joined.candidates):
            candidate.index = index
    return joined


def _require_some_valid(responses: _Responses) -> None:
    if not any(candidate.valid for each in responses for candidate in each.candidates):
        reason = responses[0].candidates[0].invalid_reason
        raise SetupError(f"no label got a valid candidate; the first's reason: {reason}")
