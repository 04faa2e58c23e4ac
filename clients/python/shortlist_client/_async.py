"""The asyncio client. Its methods are those of Client, which documents them."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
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
from shortlist_client._plan import AsyncScorer, Plan
from shortlist_client._request import Prompt, build_request, check_request, rank_request
from shortlist_client._schema import Schema, Value
from shortlist_client._streaming import Event, Streaming
from shortlist_client._task import Task
from shortlist_client.v1 import shortlist_pb2 as pb


class AsyncClient:
    """Make it inside the event loop that will use it. Cancelling a task cancels its call."""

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
        self._channels = Channels(grpc.aio, address, tls, channel_options)
        self._policy = Policy(self._channels, pairs, timeout, retries)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await asyncio.gather(*self._channels.close())

    @overload
    async def generate(
        self,
        prompt: Prompt,
        *,
        schema: type[Value],
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: AsyncScorer | None = None,
        **options: Unpack[Options],
    ) -> "Answer[Value]": ...

    @overload
    async def generate(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: AsyncScorer | None = None,
        **options: Unpack[Options],
    ) -> "Answer[Any]": ...

    async def generate(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: AsyncScorer | None = None,
        **options: Unpack[Options],
    ) -> "Answer[Any]":
        plan = Plan(prompt, schema, task, scorer, options)
        attempts = Attempts(self._policy, timeout, prefix)
        response = await _call("Generate", plan.request, attempts)
        return await plan.awaited_answer(response, partial(_generate_again, attempts))

    @overload
    async def rank(
        self,
        prompt: Prompt,
        texts: Iterable[str],
        *,
        schema: type[Value],
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: AsyncScorer | None = None,
        **options: Unpack[Options],
    ) -> "Answer[Value]": ...

    @overload
    async def rank(
        self,
        prompt: Prompt,
        texts: Iterable[str],
        *,
        schema: Schema | None = None,
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: AsyncScorer | None = None,
        **options: Unpack[Options],
    ) -> "Answer[Any]": ...

    async def rank(
        self,
        prompt: Prompt,
        texts: Iterable[str],
        *,
        schema: Schema | None = None,
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: AsyncScorer | None = None,
        **options: Unpack[Options],
    ) -> "Answer[Any]":
        plan = Plan(prompt, schema, task, scorer, options)
        attempts = Attempts(self._policy, timeout, prefix)
        response = await _call("Rank", rank_request(plan.request, texts), attempts)
        return await plan.awaited_answer(response, partial(_generate_again, attempts))

    @overload
    def stream(
        self,
        prompt: Prompt,
        *,
        schema: type[Value],
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: AsyncScorer | None = None,
        **options: Unpack[Options],
    ) -> "AsyncStream[Value]": ...

    @overload
    def stream(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: AsyncScorer | None = None,
        **options: Unpack[Options],
    ) -> "AsyncStream[Any]": ...

    def stream(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        task: Task | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        scorer: AsyncScorer | None = None,
        **options: Unpack[Options],
    ) -> "AsyncStream[Any]":
        plan = Plan(prompt, schema, task, scorer, options)
        return AsyncStream(plan, Attempts(self._policy, timeout, prefix))

    async def render_prompt(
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
        rendered: pb.RenderPromptResponse = await _call("RenderPrompt", request, attempts)
        return rendered

    async def check_constraint(
        self,
        *,
        schema: Schema | None = None,
        timeout: float | None = None,
        **options: Unpack[ConstraintOptions],
    ) -> list[str]:
        request, attempts = check_request(schema, **options), Attempts(self._policy, timeout)
        return unmasked_keywords(await _call("CheckConstraint", request, attempts))

    async def server_info(self, *, timeout: float | None = None) -> pb.GetServerInfoResponse:
        attempts = Attempts(self._policy, timeout)
        request = pb.GetServerInfoRequest()
        info: pb.GetServerInfoResponse = await _call("GetServerInfo", request, attempts)
        return info


class AsyncStream(Streaming[Value_co], AsyncIterator[Event]):
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def __anext__(self) -> Event:
        while not self._closed:
            if self._must_wait():
                await asyncio.sleep(CONNECTING_PAUSE)
                continue
            try:
                message = await self._current_call().read()
                if not isinstance(message, pb.StreamGenerateResponse):
                    break
                if (event := self._event_of(message)) is not None:
                    return event
            except grpc.RpcError as failure:
                await asyncio.sleep(self._pause_after(failure))
        raise StopAsyncIteration

    async def answer(self) -> Answer[Value_co]:
        async for _ in self:
            pass
        generate = partial(_generate_again, self._attempts)
        self._answer = self._answer or await self._plan.awaited_answer(self._result(), generate)
        return self._answer

    async def partials(self) -> AsyncGenerator[Partial, None]:
        partials = self._partials()
        async with self:
            async for event in self:
                if changed := partials.after(event):
                    yield changed
            yield final_partial(await self.answer())

    async def aclose(self) -> None:
        self._cancel()


async def _generate_again(attempts: Attempts, request: pb.GenerateRequest) -> Any:
    return await _call("Generate", request, attempts.renewed())


async def _call(method: str, request: object, attempts: Attempts) -> Any:
    while True:
        while attempts.must_wait():
            await asyncio.sleep(CONNECTING_PAUSE)
        try:
            return await attempts.start(method, request)
        except grpc.RpcError as failure:
            await asyncio.sleep(attempts.pause_after(failure))
