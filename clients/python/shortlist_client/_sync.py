"""The blocking client."""

import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Self, Unpack, overload

import grpc

from shortlist_client._addresses import DEFAULT_ADDRESS
from shortlist_client._answer import Answer, Value_co
from shortlist_client._attempts import CONNECTING_PAUSE, DEFAULT_RETRIES, Attempts, Policy
from shortlist_client._channels import ChannelOptions, Channels, Tls
from shortlist_client._errors import unmasked_keywords
from shortlist_client._metadata import fixed_metadata
from shortlist_client._options import ConstraintOptions, Options
from shortlist_client._partials import Partial, final_partial
from shortlist_client._plan import Plan, Scorer
from shortlist_client._request import Prompt, build_request, check_request, rank_request
from shortlist_client._schema import Schema, Value
from shortlist_client._streaming import Event, Streaming
from shortlist_client._task import Task
from shortlist_client.v1 import shortlist_pb2 as pb


class Client:
    """Safe to share between threads. A `timeout` is in seconds, and covers all retries.

    `address` may list several, with commas: calls take turns at them. `metadata` goes with every
    call. `channel_options` are gRPC's, and override this client's own.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        tls: Tls | None = None,
        timeout: float | None = None,
        retries: int = DEFAULT_RETRIES,
        metadata: Mapping[str, str] | None = None,
        channel_options: ChannelOptions | None = None,
    ) -> None:
        pairs = fixed_metadata(token, metadata)
        self._channels = Channels(grpc, address, tls, channel_options)
        self._policy = Policy(self._channels, pairs, timeout, retries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._channels.close()

    @overload
    def generate(
        self,
        prompt: Prompt,
        *,
        schema: type[Value],
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: Scorer | None = None,
        **options: Unpack[Options],
    ) -> "Answer[Value]": ...

    @overload
    def generate(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: Scorer | None = None,
        **options: Unpack[Options],
    ) -> "Answer[Any]": ...

    def generate(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: Scorer | None = None,
        **options: Unpack[Options],
    ) -> "Answer[Any]":
        """Raises NoValidCandidate or CallError.

        Behind a proxy, calls with the same `prefix` go to the same replica, and share its cache.
        `scorer` ranks the valid answers by their values: higher is better, and None rejects one.
        """
        plan = Plan(prompt, schema, task, scorer, options)
        attempts = Attempts(self._policy, timeout, prefix)
        response = _call("Generate", plan.request, attempts)
        return plan.answer(response, partial(_generate_again, attempts))

    @overload
    def rank(
        self,
        prompt: Prompt,
        texts: Iterable[str],
        *,
        schema: type[Value],
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: Scorer | None = None,
        **options: Unpack[Options],
    ) -> "Answer[Value]": ...

    @overload
    def rank(
        self,
        prompt: Prompt,
        texts: Iterable[str],
        *,
        schema: Schema | None = None,
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: Scorer | None = None,
        **options: Unpack[Options],
    ) -> "Answer[Any]": ...

    def rank(
        self,
        prompt: Prompt,
        texts: Iterable[str],
        *,
        schema: Schema | None = None,
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: Scorer | None = None,
        **options: Unpack[Options],
    ) -> "Answer[Any]":
        """As `generate`, but these are the candidates. It samples nothing."""
        plan = Plan(prompt, schema, task, scorer, options)
        attempts = Attempts(self._policy, timeout, prefix)
        response = _call("Rank", rank_request(plan.request, texts), attempts)
        return plan.answer(response, partial(_generate_again, attempts))

    @overload
    def stream(
        self,
        prompt: Prompt,
        *,
        schema: type[Value],
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: Scorer | None = None,
        **options: Unpack[Options],
    ) -> "Stream[Value]": ...

    @overload
    def stream(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: Scorer | None = None,
        **options: Unpack[Options],
    ) -> "Stream[Any]": ...

    def stream(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: Scorer | None = None,
        **options: Unpack[Options],
    ) -> "Stream[Any]":
        """The same call as `generate`, as events. It starts when the first is asked for."""
        plan = Plan(prompt, schema, task, scorer, options)
        return Stream(plan, Attempts(self._policy, timeout, prefix))

    def render_prompt(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        task: Task | None = None,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> pb.RenderPromptResponse:
        """The `text` that the model would read for this call, and how many `tokens` it has."""
        request = build_request(prompt, schema=schema, task=task, **options)
        attempts = Attempts(self._policy, timeout)
        rendered: pb.RenderPromptResponse = _call("RenderPrompt", request, attempts)
        return rendered

    def check_constraint(
        self,
        *,
        schema: Schema | None = None,
        timeout: float | None = None,
        **options: Unpack[ConstraintOptions],
    ) -> list[str]:
        """JSON pointers to the keywords that are only checked once a candidate has finished."""
        request, attempts = check_request(schema, **options), Attempts(self._policy, timeout)
        return unmasked_keywords(_call("CheckConstraint", request, attempts))

    def server_info(self, *, timeout: float | None = None) -> pb.GetServerInfoResponse:
        attempts = Attempts(self._policy, timeout)
        info: pb.GetServerInfoResponse = _call("GetServerInfo", pb.GetServerInfoRequest(), attempts)
        return info


class Stream(Streaming[Value_co], Iterator[Event]):
    """Started, then Deltas and finished Candidates, then the GenerateResponse."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __next__(self) -> Event:
        while not self._closed:
            try:
                if self._must_wait():
                    time.sleep(CONNECTING_PAUSE)
                elif (event := self._event_of(next(self._current_call()))) is not None:
                    return event
            except grpc.RpcError as failure:
                time.sleep(self._pause_after(failure))
        raise StopIteration

    def answer(self) -> Answer[Value_co]:
        """Reads what is left, and returns or raises as `generate` would."""
        for _ in self:
            pass
        generate = partial(_generate_again, self._attempts)
        self._answer = self._answer or self._plan.answer(self._result(), generate)
        return self._answer

    def partials(self) -> Generator[Partial, None, None]:
        """The leading candidate's value whenever it changes, and last the winner's.

        It raises as `generate` would. Leaving the loop cancels the call.
        """
        partials = self._partials()
        with self:
            yield from filter(None, map(partials.after, self))
            yield final_partial(self.answer())

    def close(self) -> None:
        """Cancels the call, from any thread."""
        self._cancel()


def _generate_again(attempts: Attempts, request: pb.GenerateRequest) -> Any:
    return _call("Generate", request, attempts.renewed())


def _call(method: str, request: object, attempts: Attempts) -> Any:
    while True:
        while attempts.must_wait():
            time.sleep(CONNECTING_PAUSE)
        try:
            return attempts.start(method, request)
        except grpc.RpcError as failure:
            time.sleep(attempts.pause_after(failure))
