"""The blocking client."""

import time
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from typing import Any, Self, Unpack, overload

import grpc

from shortlist_client._answer import Answer, Partial, Value_co, final_partial
from shortlist_client._base import BaseClient, BaseStream, Event
from shortlist_client._encoding import Embeddings, Reranking, encoding_request, states_request
from shortlist_client._errors import unmasked_keywords
from shortlist_client._options import (
    CallOptions,
    ConstraintOptions,
    ExtractOptions,
    Options,
    Prompt,
)
from shortlist_client._request import build_request, check_request, info_request, rank_request
from shortlist_client._schema import Schema, Value
from shortlist_client._task import Task
from shortlist_client._transport import POLL_SECONDS, Attempts, Route
from shortlist_client.v1 import shortlist_pb2 as pb


class Client(BaseClient):
    """A client of Shortlist servers. It connects on first use, and threads may share it."""

    _grpc = grpc

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._channels.close()

    @overload
    def generate(
        self, prompt: Prompt, *, schema: type[Value], **options: Unpack[CallOptions]
    ) -> Answer[Value]: ...
    @overload
    def generate(
        self, prompt: Prompt, *, schema: Schema = None, **options: Unpack[CallOptions]
    ) -> Answer[Any]: ...
    def generate(self, prompt: Prompt, **options: Any) -> Answer[Any]:
        """Returns the best valid answer, or raises NoValidCandidate or CallError.

        It takes the arguments of `build_request`, and `timeout`, `prefix`, `scorer` and `key`.
        Behind a proxy, calls with the same `prefix` go to the same replica, and share its cache.
        `scorer` ranks the valid answers by their values: higher is better, and None rejects one.
        `key` says what a value does, and the answers with equal keys vote together. Either may be a
        coroutine function, and may raise Rejected.
        """
        plan, route = self._prepare(prompt, **options)
        generate = partial(_call, route, "Generate")
        return plan.answer(generate(plan.request), generate)

    @overload
    def rank(
        self,
        prompt: Prompt,
        texts: Iterable[str],
        *,
        schema: type[Value],
        **options: Unpack[CallOptions],
    ) -> Answer[Value]: ...
    @overload
    def rank(
        self,
        prompt: Prompt,
        texts: Iterable[str],
        *,
        schema: Schema = None,
        **options: Unpack[CallOptions],
    ) -> Answer[Any]: ...
    def rank(self, prompt: Prompt, texts: Iterable[str], **options: Any) -> Answer[Any]:
        """Like `generate`, but scores and ranks the given texts instead of sampling candidates."""
        plan, route = self._prepare(prompt, **options)
        response = _call(route, "Rank", rank_request(plan.request, texts))
        return plan.answer(response)

    @overload
    def stream(
        self, prompt: Prompt, *, schema: type[Value], **options: Unpack[CallOptions]
    ) -> "Stream[Value]": ...
    @overload
    def stream(
        self, prompt: Prompt, *, schema: Schema = None, **options: Unpack[CallOptions]
    ) -> "Stream[Any]": ...
    def stream(self, prompt: Prompt, **options: Any) -> "Stream[Any]":
        """Like `generate`, but gives events as they happen. The call starts at the first read."""
        return Stream(*self._prepare(prompt, **options))

    @overload
    def extract(
        self, document: str, *, schema: type[Value], **options: Unpack[ExtractOptions]
    ) -> Answer[Value]: ...
    @overload
    def extract(
        self, document: str, *, schema: Schema = None, **options: Unpack[ExtractOptions]
    ) -> Answer[Any]: ...
    def extract(self, document: str, **options: Any) -> Answer[Any]:
        """Reads a document in pieces, and returns the merged answer, with spans in the document.

        It raises NoValidCandidate if that answer breaks the schema or a check. A piece that could
        not be read gives a CutWarning. An exception from `on_progress` cancels the call.
        """
        extraction, attempts = self._prepare_extraction(document, **options)
        while True:
            while attempts.must_wait():
                time.sleep(POLL_SECONDS)
            call = attempts.start("Extract", extraction.request)
            try:
                for event in call:
                    attempts.commit()
                    extraction.note(event)
                return extraction.answer()
            except grpc.RpcError as failure:
                time.sleep(attempts.backoff_after(failure))
            finally:
                call.cancel()

    def embed(
        self,
        texts: Iterable[str],
        *,
        model: str | None = None,
        truncate: bool = False,
        timeout: float | None = None,
    ) -> Embeddings:
        """Returns a vector per text. A text that is too long is refused, or with `truncate` cut."""
        request = encoding_request(pb.EmbedRequest(), texts, model=model, truncate=truncate)
        return Embeddings(_call(self._route(timeout), "Embed", request))

    def rerank(
        self,
        query: str,
        texts: Iterable[str],
        *,
        model: str | None = None,
        truncate: bool = False,
        timeout: float | None = None,
    ) -> Reranking:
        """Returns each text's `index`, `score` and `text`, the most relevant to the query first."""
        fields = {"query": query, "model": model, "truncate": truncate}
        request = encoding_request(pb.RerankRequest(), texts, **fields)
        return Reranking(request, _call(self._route(timeout), "Rerank", request))

    def states(
        self, text: str, *, model: str | None = None, timeout: float | None = None
    ) -> pb.GetStatesResponse:
        """Returns a generating model's hidden states for a text, as `shortlist fit` uses them."""
        request = states_request(text, model)
        states: pb.GetStatesResponse = _call(self._route(timeout), "GetStates", request)
        return states

    def render_prompt(
        self,
        prompt: Prompt,
        *,
        schema: Schema = None,
        task: Task | None = None,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> pb.RenderPromptResponse:
        """Returns the `text` that the model would read for this call, and its count of `tokens`."""
        request = build_request(prompt, schema=schema, task=task, **options)
        rendered: pb.RenderPromptResponse = _call(self._route(timeout), "RenderPrompt", request)
        return rendered

    def check_constraint(
        self,
        *,
        schema: Schema = None,
        timeout: float | None = None,
        **options: Unpack[ConstraintOptions],
    ) -> list[str]:
        """Compiles a constraint. Returns JSON pointers to the keywords that no mask enforces."""
        request = check_request(schema, **options)
        return unmasked_keywords(_call(self._route(timeout), "CheckConstraint", request))

    def server_info(
        self, *, model: str | None = None, timeout: float | None = None
    ) -> pb.GetServerInfoResponse:
        """Lists the models, and describes one of them, with the limits and the defaults."""
        request = info_request(model)
        info: pb.GetServerInfoResponse = _call(self._route(timeout), "GetServerInfo", request)
        return info


class Stream(BaseStream[Value_co], Iterator[Event]):
    """Yields Started, then Deltas and finished Candidates, and last the GenerateResponse.

    If the call set `partials=True`, Partials come among the Deltas.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __next__(self) -> Event:
        while not self._closed:
            try:
                if self._must_wait():
                    time.sleep(POLL_SECONDS)
                elif (event := self._event_of(next(self._current_call()))) is not None:
                    return event
            except grpc.RpcError as failure:
                time.sleep(self._backoff_after(failure))
        raise StopIteration

    def answer(self) -> Answer[Value_co]:
        """Reads the rest of the stream, and returns or raises as `generate` would."""
        for _ in self:
            pass
        generate = partial(_call, self._route, "Generate")
        self._answer = self._answer or self._plan.answer(self._result(), generate)
        return self._answer

    def partials(self) -> Generator[Partial, None, None]:
        """Yields the leading candidate's value whenever it changes, and last the winner's.

        It raises as `generate` would. Leaving the loop cancels the call.
        """
        self._ask_for_partials()
        with self:
            yield from (event for event in self if isinstance(event, Partial))
            yield final_partial(self.answer())

    def close(self) -> None:
        """Cancels the call. Any thread may call this."""
        self._close()


def _call(route: Route, method: str, request: object) -> Any:
    attempts = Attempts(route)
    while True:
        while attempts.must_wait():
            time.sleep(POLL_SECONDS)
        try:
            return attempts.start(method, request)
        except grpc.RpcError as failure:
            time.sleep(attempts.backoff_after(failure))
