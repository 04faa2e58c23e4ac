"""Runs a task over labelled items, beside greedy decoding and the best candidate of each pool."""

import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from shortlist.api.requests import read_generate
from shortlist.api.responses import as_json
from shortlist.constraints.constraint import Constraint
from shortlist.constraints.examples import ExampleReader
from shortlist.constraints.kinds import Choices, JsonSchema
from shortlist.errors import InvalidRequest, SetupError
from shortlist.limits import FEWEST_LABELS, NO_ENCODER
from shortlist.scoring.pool import ValidCandidate
from shortlist.scoring.select import method_of
from shortlist.types.response import Candidate, Field, Finish, Scores
from shortlist.words import words
from shortlist.workflows.calls import in_order, name_by_digest, patiently, request_of
from shortlist.workflows.grades import Comparer, Grade, grade, oracle, ranked_first
from shortlist.workflows.items import PLAIN_KEYS
from shortlist.workflows.labels import Label
from shortlist.workflows.report import RIVAL, Report, method_name
from shortlist_client import Answer, CallError, Client, NoValidCandidate, build_request
from shortlist_client.v1 import shortlist_pb2 as pb

_Outcome = TypeVar("_Outcome")

_MAX_GROUPS = 64


@dataclass(frozen=True)
class Study:
    """Labelled items, and the client's flat options to try on them."""

    options: Mapping[str, Any]
    constraint: Constraint | None
    labels: Sequence[Label]
    ordered: bool = False

    @cached_property
    def comparer(self) -> Comparer:
        schema = self.constraint
        return Comparer(self.ordered, schema.shape() if isinstance(schema, JsonSchema) else None)

    def request(self, label: Label, left_out: Collection[str] = ()) -> pb.GenerateRequest:
        """A label's request. The default seed comes from the message, so a rerun is the same.

        A plain call needs no seed for that, and would become a random draw with one.
        """
        request = request_of(self.options, label.item)
        if not (request.HasField("seed") or _is_plain(request)):
            request.seed = checksum(label.message)
        for place in reversed(range(len(request.examples))):
            if request.examples[place].input in left_out:
                del request.examples[place]
        return request

    def pool(self, label: Label, response: pb.GenerateResponse) -> list[ValidCandidate]:
        """The valid candidates, as the server held them."""
        valid = [candidate for candidate in response.candidates if candidate.valid]
        source = label.example.input
        answers = {text: self._reader.verdict(source, text) for text in {c.text for c in valid}}
        return [
            ValidCandidate(candidate_of(message), answer)
            for message in valid
            if not isinstance(answer := answers[message.text], str)
        ]

    def best(self, label: Label, response: pb.GenerateResponse) -> Grade:
        entry = ranked_first(self.pool(label, response), response.ranking)
        return grade(self.comparer, label, entry)

    @cached_property
    def scores_options(self) -> bool:
        """Whether the candidates are all the options of the choices."""
        request = read_generate(build_request("?", **self.options).SerializeToString())
        return method_of(request).needs_every_option

    @cached_property
    def _reader(self) -> ExampleReader:
        return ExampleReader(self.constraint)


def distinct(labels: Sequence[Label]) -> list[Label]:
    """Drops near-duplicate labels, and orders the rest independently of the file's order."""
    firsts = {gist_of(label.message): label for label in reversed(labels)}
    return sorted(firsts.values(), key=lambda label: (checksum(label.message), label.message))


def to_measure(labels: Sequence[Label]) -> tuple[list[Label], list[str]]:
    """The labels that a report should count, and what it should say of that choice.

    Doubtful items are harder than most, so they would make any task look worse than it is.
    """
    typical = [label for label in labels if not label.is_doubtful]
    if len(typical) == len(labels):
        return typical, []
    doubtful = f"{len(labels) - len(typical)} of the labels are for rows that were in doubt"
    if len(typical) < FEWEST_LABELS:
        return [*labels], [f"{doubtful}, and too few are not, so these figures may be too low"]
    return typical, [f"{doubtful}. Those are harder than most, so these figures leave them out"]


def to_leave_out(labels: Sequence[Label], inputs: Iterable[str]) -> dict[str, frozenset[str]]:
    """For each message that is also an example's input: the inputs that its call must not see.

    These are its near-duplicates. Labels share at most 64 such sets, so that the server has few
    sets of examples to index.
    """
    duplicates = defaultdict(list)
    for text in inputs:
        duplicates[gist_of(text)].append(text)
    gists = [gist for label in distinct(labels) if (gist := gist_of(label.message)) in duplicates]
    groups: dict[str, frozenset[str]] = {}
    for group in (gists[start::_MAX_GROUPS] for start in range(_MAX_GROUPS)):
        groups |= dict.fromkeys(
            group, frozenset(text for gist in group for text in duplicates[gist])
        )
    messages = (label.message for label in labels)
    return {message: groups[gist] for message in messages if (gist := gist_of(message)) in groups}


def each_label(
    work: Callable[[Label], _Outcome], labels: Sequence[Label], concurrency: int
) -> Iterator[_Outcome]:
    """Maps `work` over the labels, in order. A refused call raises SetupError with its line."""

    def named(label: Label) -> _Outcome:
        try:
            return work(label)
        except (CallError, InvalidRequest) as error:
            raise SetupError(f"{label.place}: {error}") from error

    return (outcome for _, outcome in in_order(named, labels, concurrency))


def respond(client: Client, request: pb.GenerateRequest) -> pb.GenerateResponse:
    return response_of(lambda: client.generate(request))


def response_of(call: Callable[[], Answer[Any]]) -> pb.GenerateResponse:
    """The call's response, even if no candidate is valid."""
    try:
        return patiently(call).response
    except NoValidCandidate as error:
        return error.response


def _is_plain(request: pb.GenerateRequest) -> bool:
    return read_generate(request.SerializeToString()).is_plain


def gist_of(message: str) -> str:
    """A message without case, spacing and punctuation. Near-duplicates have the same gist."""
    kept = (word for word in words(message) if not unicodedata.category(word[0]).startswith("P"))
    return " ".join(kept).casefold()


def checksum(message: str) -> int:
    return zlib.crc32(message.encode())


def candidate_of(message: pb.Candidate) -> Candidate:
    return Candidate(
        index=message.index,
        text=message.text,
        reasoning=message.reasoning,
        seed=message.seed,
        finish_reason=Finish[pb.FinishReason.Name(message.finish_reason).split("_")[-1]],
        invalid_reason="",
        token_count=message.token_count,
        scores=Scores(**as_json(message.scores)),
        tokens=(),
        fields=tuple(map(_field, message.fields)),
        forced_end=message.forced_end,
        reasoning_cut=message.reasoning_cut,
        warnings=tuple(message.warnings),
        from_reader=message.from_reader,
    )


def _field(message: pb.Field) -> Field:
    """Without its agreement and spans, which nothing here reads."""
    probability = message.probability if message.HasField("probability") else None
    return Field(message.path, None, message.logprob, message.confidence, (), probability)


def evaluated(
    study: Study,
    rival: Study | None,
    client: Client,
    concurrency: int,
    advance: Callable[[], object],
) -> Report:
    """A `rival` takes the place of greedy decoding. `advance` is called after each item."""
    tasks = (build_request("", **each.options) for each in (study, rival) if each)
    left_out = to_leave_out(study.labels, (e.input for task in tasks for e in task.examples))
    unusual = [label for label in study.labels if label.item.options.keys() - PLAIN_KEYS]
    for _ in each_label(study.request, unusual, 1):
        pass  # A line's bad option is refused before any time is spent.
    models = client.server_info().models

    def work(label: Label) -> tuple[pb.GenerateResponse, pb.GenerateResponse]:
        request = study.request(label, unseen := left_out.get(label.message, ()))
        other = rival.request(label, unseen) if rival else as_greedy(request, models)
        return respond(client, request), respond(client, other)

    others, chosen, pools, responses = [], [], [], []
    outcomes = each_label(work, study.labels, concurrency)
    for label, (response, baseline) in zip(study.labels, outcomes, strict=True):
        pools.append((label, pool := study.pool(label, response)))
        chosen.append(grade(study.comparer, label, ranked_first(pool, response.ranking)))
        others.append((rival or study).best(label, baseline))
        responses.append(response)
        advance()
    method = method_name(responses[0])
    seen = sum(label.message in left_out for label in study.labels)
    caution = (
        f"{seen} of these items are among the examples. Each was left out of its own, but a "
        "task has learnt from them, so test it on other items"
    )
    other = RIVAL if rival else "greedy"
    return Report.of(
        {other: others, method: chosen, "oracle": oracle(study.comparer, pools)},
        method,
        responses,
        by_value=isinstance(study.constraint, Choices),
        warnings=[caution] if seen else [],
        independent=[label for label in distinct(study.labels) if label.message not in left_out],
    )


def as_greedy(request: pb.GenerateRequest, models: Sequence[pb.ModelInfo]) -> pb.GenerateRequest:
    """The baseline for a request. It drops a task's ranker, so it names that task's models."""
    greedy = build_request(request, n=1, temperature=0)
    if request.selection.HasField("ranker"):
        ranker = request.selection.ranker
        greedy.model = request.model or name_by_digest(models, ranker.model_digest)
        fitted_with = name_by_digest(models, ranker.encoder_digest)
        greedy.encoder = request.encoder or fitted_with or NO_ENCODER
    greedy.sampling.ClearField("mirostat")
    for name in ("selection", "judges", "judge_model", "escalate", "sample_below"):
        greedy.ClearField(name)
    return greedy
