"""Fits a task to labels: the options, the examples and a ranker."""

import hashlib
import json
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from shortlist.api.requests import read_generate
from shortlist.constraints.kinds import Choices, JsonSchema, Template
from shortlist.errors import SetupError, naming_file
from shortlist.limits import FEWEST_LABELS
from shortlist.scoring.features import FEATURES_VERSION
from shortlist.scoring.select import Selector
from shortlist.text_files import replacing
from shortlist.workflows.calls import encoder_of, patiently
from shortlist.workflows.evaluate import Study, distinct, each_label, respond, to_leave_out
from shortlist.workflows.grades import oracle
from shortlist.workflows.labels import Label, as_examples
from shortlist.workflows.learn import Learner, Trial, trials
from shortlist.workflows.report import Quality, Report, method_name
from shortlist_client import Client, build_request
from shortlist_client._task import TASK_VERSION
from shortlist_client.v1 import shortlist_pb2 as pb

_N = 16
_TEMPERATURE = 1.2
"""High, so that the pool is varied enough to hold the right answer. See docs/quality.md."""
_REFUSED = {
    "raw": "examples need a chat",
    "source": "each label's own message is its source",
    "date": "a task should be told the day on which it is used",
    "prune": "a ranker needs the whole pool",
    "fill": "a ranker needs the whole pool",
    "time_budget": "a ranker needs the whole pool",
    "escalate": "a ranker is fitted on one model; give it where the task is used",
    "examples": "the labels are the examples",
    "task": "give the options themselves",
    "ranker": "it makes one",
}
_PLAIN_OPTIONS = (
    *("method", "answer_path", "target_surprise", "expression"),
    *("judges", "judge_model", "reranker"),
)

_VERSION = 1
_START = b'{"version": '


class Pools:
    """The server's responses to labelled items, cached in a file because they are slow to make.

    Each line is {"version", "key", "response"}. The requests must have no ranker.
    """

    def __init__(self, client: Client, file: Path, options: Mapping[str, Any]) -> None:
        """`options` are the flat ones of all the requests, which name the models."""
        self.info = client.server_info(model=options.get("model"))
        self.encoder = None if options.get("shots") == 0 else encoder_of(client, options)
        """The embedding model that finds each call's nearest examples."""
        names = (options[name] for name in ("judge_model", "reranker") if name in options)
        self._helpers = [client.server_info(model=name).fingerprint for name in names]
        self._client = client
        self._file = file
        self._kept = dict(_read(file))
        self._lock = threading.Lock()

    def answer(self, request: pb.GenerateRequest) -> pb.GenerateResponse:
        if (response := self._kept.get(key := self._key(request))) is None:
            response = respond(self._client, request)
            record = {"version": _VERSION, "key": key, "response": MessageToDict(response)}
            with self._lock, naming_file("write", self._file), self._file.open("a") as file:
                file.write(f"{json.dumps(record)}\n")
        return response

    def _key(self, request: pb.GenerateRequest) -> str:
        """Only the examples in the prompt count, so adding a label invalidates few kept pools."""
        rest = pb.GenerateRequest()
        rest.CopyFrom(request)
        rest.ClearField("examples")
        prompt = patiently(lambda: self._client.render_prompt(request)).text
        options = rest.SerializeToString(deterministic=True).hex()
        facts = [self.info.fingerprint, prompt, options, *self._helpers]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def _read(path: Path) -> Iterator[tuple[str, pb.GenerateResponse]]:
    with path.open("a+b") as file:
        file.seek(0)
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n") and _START.startswith(line[: len(_START)]):
                file.truncate(file.tell() - len(line))  # A kill cut it short.
                return
            try:
                record = json.loads(line)
                if record["version"] != _VERSION:
                    raise ValueError
                yield record["key"], ParseDict(record["response"], pb.GenerateResponse())
            except (ValueError, LookupError, TypeError, ParseError):
                problem = f"line {number} of {path} is not a pool that this Shortlist can read"
                raise SetupError(f"{problem}; delete the file, or name another") from None


@dataclass(frozen=True)
class Fitted:
    request: pb.GenerateRequest
    """The task: a request that lacks only the user's message."""
    report: Report

    def write(self, path: Path) -> None:
        request = MessageToDict(self.request, preserving_proto_field_name=True)
        task = {"version": TASK_VERSION, "request": request}
        text = json.dumps(task, indent=1, ensure_ascii=False, sort_keys=True)
        with naming_file("write", path), replacing(path, Path(f"{path}.partial")) as partial:
            partial.write_text(f"{text}\n", encoding="utf-8")


class Fitting:
    """One fit. The constructor makes every check that needs no server."""

    def __init__(self, study: Study, limit: int) -> None:
        for name, reason in _REFUSED.items():
            if name in study.options:
                raise SetupError(f"fit takes no --{name.replace('_', '-')}: {reason}")
        firsts = distinct(study.labels)
        if len(firsts) < FEWEST_LABELS:
            problem = f"a fit needs at least {FEWEST_LABELS} different labelled items"
            raise SetupError(f"{problem}, and there are {len(firsts)}; use them with --examples")
        options = {**_defaults(study), **study.options, "examples": as_examples(study.labels)}
        # This refuses options that do not go together, before a server starts.
        Selector(read_generate(build_request("?", **options).SerializeToString()))
        self.study = replace(study, options=options)
        self.labels = firsts[:limit]
        """The labels that get a pool of candidates."""
        self._left_out = to_leave_out(self.labels, (label.message for label in study.labels))

    def run(self, pools: Pools, concurrency: int, advance: Callable[[], object]) -> Fitted:
        def work(label: Label) -> pb.GenerateResponse:
            return pools.answer(self.study.request(label, self._left_out[label.message]))

        responses = []
        for response in each_label(work, self.labels, concurrency):
            responses.append(response)
            advance()
        if not any(response.ranking for response in responses):
            reason = responses[0].candidates[0].invalid_reason
            raise SetupError(f"no label got a valid candidate; the first's reason: {reason}")
        return self._fitted(responses, pools)

    def _fitted(self, responses: Sequence[pb.GenerateResponse], pools: Pools) -> Fitted:
        study, plain = self.study, method_name(responses[0])
        learner = Learner(tried := self._trials(responses))
        columns = {
            plain: learner.cross_validated(is_plain=True),
            "ranker": learner.cross_validated(is_plain=False),
            "oracle": oracle(study.comparer, [(each.label, each.claims.pool) for each in tried]),
        }
        is_plain = Quality.of(columns["ranker"]).f1 <= Quality.of(columns[plain]).f1
        method = plain if is_plain else "ranker"
        options = {k: v for k, v in study.options.items() if is_plain or k not in _PLAIN_OPTIONS}
        for name in ("model", "encoder"):  # The ranker finds them by digest, under any name.
            options.pop(name, None)
        options["method"] = method
        options["ranker"] = {
            "version": FEATURES_VERSION,
            "model": pools.info.model,
            "model_digest": pools.info.model_digest,
            "n": 0 if plain == "exhaustive" else len(responses[0].candidates),
            "weights": learner.weights(is_plain=is_plain),
        }
        if encoder := pools.encoder:
            options["ranker"] |= {"encoder": encoder.model, "encoder_digest": encoder.model_digest}
        return Fitted(
            build_request([], **options),
            Report.of(columns, method, responses, by_value=isinstance(study.constraint, Choices)),
        )

    def _trials(self, responses: Sequence[pb.GenerateResponse]) -> list[Trial]:
        by_group = defaultdict(list)
        for label, response in zip(self.labels, responses, strict=True):
            by_group[self._left_out[label.message]].append((label, response))
        examples = [label.example for label in self.study.labels]
        return [
            trial
            for left_out, answered in by_group.items()
            for trial in trials(self.study, answered, examples, left_out)
        ]


def _defaults(study: Study) -> Mapping[str, Any]:
    """A fit's default options. Choices are all scored, unless an option asks for samples."""
    asked = build_request("", **study.options)
    is_sampled = asked.stop or asked.n or asked.HasField("sampling") or asked.HasField("reasoning")
    if asked.selection.method == pb.SELECTION_METHOD_EXHAUSTIVE or (
        isinstance(study.constraint, Choices) and not (is_sampled or asked.selection.method)
    ):
        return {"method": "exhaustive"}
    has_fields = isinstance(study.constraint, JsonSchema | Template)
    is_wide = has_fields and (asked.n or _N) >= _N and not asked.HasField("reasoning")
    return {"n": _N, "temperature": _TEMPERATURE if is_wide else None}
