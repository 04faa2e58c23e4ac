"""A server's models, and the choice of those that serve a request."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from shortlist.constraints.kinds import Choices
from shortlist.engine.turns import Turns
from shortlist.errors import InvalidRequest, UnknownModel, shorten
from shortlist.limits import NO_ENCODER
from shortlist.prompt.choosing import can_be_reworded
from shortlist.request import EMBEDDING, READER_FIELD, STATES, EncodeRequest, Request
from shortlist.runtime.encoder import ServedEncoder
from shortlist.runtime.model import ServedModel
from shortlist.sandbox.sandbox import Sandbox
from shortlist.types.response import ModelKind, Replay

Served = ServedModel | ServedEncoder


@dataclass(frozen=True)
class Team:
    """The models that serve one request."""

    model: ServedModel
    first: ServedModel
    """It stays the first after a call has escalated, and a reader uses its states."""
    fingerprint: str
    replay: Replay
    second: ServedModel | None = None
    """The model to escalate to."""
    judge: ServedModel | None = None
    """None if whichever model answers is also the judge."""
    reranker: ServedEncoder | None = None
    encoder: ServedEncoder | None = None
    """It finds the nearest examples, helps to choose among choices, or serves a reader."""

    def dated(self, request: Request) -> Request:
        """Gives the request a date if any of the models' templates states one."""
        for model in filter(None, (self.model, self.second, self.judge)):
            request = model.dated(request)
        return request


class Registry:
    def __init__(
        self,
        models: Sequence[Served],
        turns: Turns,
        sandbox: Sandbox,
        *,
        max_running: Mapping[str, int],
        max_queued: int,
        references: Mapping[str, str],
    ) -> None:
        """`max_running` is by name. `references` lead to names, since a request may give either."""
        self.models = models
        self.sandbox = sandbox
        """Reads requests, before it is known which model they are for."""
        self.max_running = max_running
        self.max_queued = max_queued
        self._turns = turns
        self._references = references

    @property
    def running_places(self) -> int:
        """An encoder's calls are short, so it adds no places to those of a model that generates."""
        served = self.of_kind(ModelKind.GENERATOR) or self.models[:1]
        return sum(self.max_running[each.info.name] for each in served)

    @property
    def by_use(self) -> list[Served]:
        """Those that generate come first, since a client may take the first that it is shown."""
        return sorted(self.models, key=lambda each: each.info.kind is not ModelKind.GENERATOR)

    def of_kind(self, kind: ModelKind) -> list[Served]:
        return [each for each in self.models if each.info.kind is kind]

    def find(self, name: str, kind: ModelKind | None = None, field: str = "model") -> Served:
        """With no name, the first of the kind. Raises UnknownModel, which lists the names."""
        models = self.of_kind(kind) if kind else self.by_use
        for wanted in (name, self._references.get(name)):
            if found := next((each for each in models if each.info.name == wanted), None):
                return found
        if models and not name:
            return models[0]
        what = kind.value if kind else "model"
        listed = ", ".join(each.info.name for each in models or self.models)
        if not models:
            problem = f"this server has no {what}, only {listed}; start it with another --model"
            raise UnknownModel(field, problem)
        problem = f"is {shorten(name)!r}, but no {what} has that name"
        raise UnknownModel(field, f"{problem}; use {listed}, or load it with another --model")

    def generator(self, name: str, field: str = "model") -> ServedModel:
        return cast(ServedModel, self.find(name, ModelKind.GENERATOR, field))

    def encoder_for(self, request: EncodeRequest) -> ServedEncoder:
        return cast(ServedEncoder, self.find(request.model, request.kind))

    def team_for(self, request: Request) -> Team:
        """Raises InvalidRequest."""
        model = self.generator(request.model or self._fitted_on(request))
        second = judge = reranker = None
        if request.escalate:
            second = self.generator(request.escalate.model, "escalate.model")
            if second is model:
                problem = "is the model that answers first; name another here, or in `model`"
                raise InvalidRequest("escalate.model", problem)
        if request.judge_model:
            judge = self.generator(request.judge_model, "judge_model")
        if (name := request.selection.reranker) is not None:
            reranker = cast(
                ServedEncoder, self.find(name, ModelKind.RERANKER, "selection.reranker")
            )
        encoder = self._helping_encoder(request)
        _require_readers_models(request, model, encoder)
        helpers = second, judge, reranker, encoder
        infos = [each.info for each in (model, *helpers) if each]
        fingerprint = model.info.fingerprint
        if len({info.name for info in infos}) > 1:
            each = [helper and helper.info.fingerprint for helper in helpers]
            fingerprint = hashlib.sha256(repr([fingerprint, *each]).encode()).hexdigest()[:16]
        is_exact = all(info.replay is Replay.EXACT for info in infos)
        replay = Replay.EXACT if is_exact else Replay.BEST_EFFORT
        return Team(model, model, fingerprint, replay, *helpers)

    def close(self) -> None:
        self._turns.close()
        for each in self.models:
            each.close()
        self.sandbox.close()

    def _with_digest(self, digest: str, kind: ModelKind) -> Served | None:
        return next((each for each in self.of_kind(kind) if each.info.digest == digest), None)

    def _fitted_on(self, request: Request) -> str:
        """The name of the model that the request's ranker was fitted on, if it is here."""
        ranker = request.selection.ranker
        found = ranker and self._with_digest(ranker.model_digest, ModelKind.GENERATOR)
        return found.info.name if found else ""

    def _helping_encoder(self, request: Request) -> ServedEncoder | None:
        """Unasked, an encoder helps only with choices. Examples for slots gain nothing from it.

        It is None if the request has no use for one, so that the fingerprint does not change.
        """
        ranker, found = request.selection.ranker, None
        helps_unasked = isinstance(request.constraint, Choices) and not ranker
        embeds = bool(request.reader and EMBEDDING in request.reader.inputs)
        if request.encoder == NO_ENCODER:
            return None
        if request.encoder or (helps_unasked and self.of_kind(ModelKind.EMBEDDER)):
            found = self.find(request.encoder, ModelKind.EMBEDDER, "encoder")
        elif ranker and ranker.encoder_digest:
            found = self._with_digest(ranker.encoder_digest, ModelKind.EMBEDDER)
            if found is None and not embeds:
                raise InvalidRequest(
                    "selection.ranker.encoder",
                    f"the task was fitted with {shorten(ranker.encoder)} to find its examples, "
                    "and this server lacks it; load that model too, fit the task again, "
                    f"or go without by setting `encoder` to {NO_ENCODER!r}",
                )
        is_used = embeds or _has_use_for_encoder(request)
        return cast(ServedEncoder | None, found) if is_used else None


def _require_readers_models(
    request: Request, model: ServedModel, encoder: ServedEncoder | None
) -> None:
    """A reader's numbers would mean nothing on other weights than it was trained on."""
    if not ((ranker := request.selection.ranker) and ranker.reader):
        return
    needs: list[tuple[str, Served | None, str, str]] = [
        (STATES, model, ranker.model, ranker.model_digest),
        (EMBEDDING, encoder, ranker.encoder, ranker.encoder_digest),
    ]
    for input, served, name, digest in needs:
        if input in ranker.reader.inputs and not (served and served.info.digest == digest):
            ours = served.info.name if served else "no embedding model"
            ours = "other weights of that name" if ours == name else ours
            raise InvalidRequest(
                READER_FIELD,
                f"was trained on the {input} of {shorten(name)}, and this call has {ours}; "
                "load that model with --model, or fit the task again",
            )


def _has_use_for_encoder(request: Request) -> bool:
    if request.examples:
        return request.shots != 0
    choices = request.constraint
    return isinstance(choices, Choices) and request.is_plain and can_be_reworded(request, choices)
