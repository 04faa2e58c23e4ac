"""Fits a task to labels: the options, the examples, a ranker and, if it helps, a reader."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TypeVar

from shortlist.constraints.kinds import Choices
from shortlist.errors import SetupError
from shortlist.limits import NO_ENCODER
from shortlist.reader.guesses import Guesses
from shortlist.request import EMBEDDING, Reader
from shortlist.scoring.features import FEATURES_VERSION
from shortlist.workflows.calls import embedders_among, in_order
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
        self._model = self._client.server_info(model=plan.asked.model)
        embedders = embedders_among(self._model.models) if plan.wants_encoder else ()
        name = plan.asked.encoder or next(iter(embedders), NO_ENCODER)
        self._encoder = None if name == NO_ENCODER else self._client.server_info(model=name)

    def run(self) -> Fitted:
        plan, trained = self._plan, self._trained()
        if trained is None and plan.sample_below is not None:
            raise SetupError("--sample-below is for a reader, and these labels can train none")
        if not (plan.asked.encoder or (trained and EMBEDDING in trained.reader.inputs)):
            self._encoder = None
        self._asked = plan.request(has_reader=trained is not None)
        self._asked.encoder = self._encoder.model if self._encoder else NO_ENCODER
        self._study = replace(plan.study, options={"task": self._asked})
        if trained:
            return self._with_reader(trained)
        labels = plan.labels[: plan.limit]
        return self._without_reader(labels, self._sampled(labels))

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

    def _without_reader(self, labels: Sequence[Label], responses: _Responses) -> Fitted:
        _require_some_valid(responses)
        learner, plain = Learner(self._trials(labels, responses)), method_name(responses[0])
        columns = {
            plain: learner.cross_validated(is_plain=True),
            "ranker": learner.cross_validated(),
            "oracle": self._oracle(learner),
        }
        is_plain = Quality.of(columns["ranker"]).f1 <= Quality.of(columns[plain]).f1
        method = responses[0].method if is_plain else pb.SELECTION_METHOD_RANKER
        task = self._task(self._ranker(learner.weights(is_plain=is_plain)), method)
        return Fitted(task, self._report(columns, plain if is_plain else "ranker", responses))

    def _with_reader(self, trained: Trained) -> Fitted:
        plan, guesses = self._plan, trained.guesses
        own, alone = self._read_alone(trained)
        tried_alone, tried_both = Tried(alone.cross_validated(), own), None
        both, columns = alone, dict[str, Sequence[Grade]]()
        labels = plan.curriculum.labels[: plan.limit]
        if sampled := self._sampled(labels) if plan.sample_below != 0 else ():
            joined = [*map(_joined, own, sampled)]
            both = Learner(self._trials(labels, joined, guesses))
            tried_both = Tried(both.cross_validated(), joined)
            columns[method_name(sampled[0])] = [*map(self._study.best, labels, sampled)]
        _require_some_valid((tried_both or tried_alone).responses)
        ways = Ways([each.sureness for each in guesses], tried_alone, tried_both)
        outcomes, chosen = ways.outcomes(plan.sample_below)
        if plan.sample_below is None and is_better(columns[method_name(sampled[0])], chosen.grades):
            return self._without_reader(labels, sampled)
        reader = replace(trained.reader, weights=alone.weights())
        task = self._task(self._ranker(both.weights(), reader), pb.SELECTION_METHOD_RANKER)
        task.sample_below = chosen.way.sample_below
        columns |= {"ranker": chosen.grades, "oracle": self._oracle(both)}
        if not task.sample_below and len(own) > len(chosen.grades):  # More labels say more.
            columns = {"ranker": tried_alone.grades, "oracle": self._oracle(alone)}
        report = replace(
            self._report(columns, "ranker", own),
            ways=[each.way for each in outcomes],
            seconds_an_item=chosen.way.seconds_an_item,
        )
        return Fitted(task, report, guesses[0].unread)

    def _read_alone(self, trained: Trained) -> tuple[_Responses, Learner]:
        """Has the server answer each label with the reader that was trained without it."""
        plan, guesses, is_complete = self._plan, trained.guesses, trained.guesses[0].is_complete
        labels = plan.curriculum.labels[: max(plan.limit, is_complete * _MOST_READ_LABELS)]
        rankers = [self._ranker({}, reader) for reader in trained.by_fold]
        folds = {label.message: place % FOLDS for place, label in enumerate(labels)}
        answer = partial(respond, self._client) if is_complete else self._pools.answer

        def work(label: Label) -> pb.GenerateResponse:
            request = self._request(label)
            _rank_by(request, rankers[folds[label.message]], pb.SELECTION_METHOD_RANKER)
            request.sample_below = 0
            return answer(request)

        responses = self._each("Trying the reader", work, labels)
        if not is_complete:
            return responses, Learner(self._trials(labels, responses, guesses))
        answered = zip(labels, responses, guesses, strict=False)
        return responses, Learner([trial_of(self._study, *each, None) for each in answered])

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
        return oracle(self._study.comparer, [(t.label, t.claims.pool) for t in learner.trials])

    def _report(
        self, columns: Mapping[str, Sequence[Grade]], method: str, responses: _Responses
    ) -> Report:
        by_value = isinstance(self._study.constraint, Choices)
        return Report.of(columns, method, responses, by_value=by_value)

    def _ranker(self, weights: Mapping[str, float], reader: Reader | None = None) -> pb.Ranker:
        encoder = self._encoder or pb.GetServerInfoResponse()
        return pb.Ranker(
            version=FEATURES_VERSION,
            model=self._model.model,
            model_digest=self._model.model_digest,
            n=0 if self._study.scores_options else self._asked.n,
            weights=weights,
            encoder=encoder.model,
            encoder_digest=encoder.model_digest,
            reader=pb.Reader(**asdict(reader)) if reader else None,
        )

    def _task(self, ranker: pb.Ranker, method: pb.SelectionMethod.ValueType) -> pb.GenerateRequest:
        task = build_request([], task=self._asked)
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


def _joined(own: pb.GenerateResponse, sampled: pb.GenerateResponse) -> pb.GenerateResponse:
    """The pool that the server has if it both reads and samples. Options are in it only once."""
    joined = pb.GenerateResponse()
    joined.CopyFrom(sampled)
    joined.timing.prompt += seconds_of(own)
    if sampled.method != pb.SELECTION_METHOD_EXHAUSTIVE:
        # If none of the reader's candidates was valid, `own` already ends with these samples.
        is_whole = any(c.HasField("seed") and c.seed == own.seed for c in own.candidates[1:])
        del joined.candidates[:]
        joined.candidates.extend([*own.candidates, *([] if is_whole else sampled.candidates)])
        for index, candidate in enumerate(joined.candidates):
            candidate.index = index
    return joined


def _require_some_valid(responses: _Responses) -> None:
    if not any(candidate.valid for each in responses for candidate in each.candidates):
        reason = responses[0].candidates[0].invalid_reason
        raise SetupError(f"no label got a valid candidate; the first's reason: {reason}")
