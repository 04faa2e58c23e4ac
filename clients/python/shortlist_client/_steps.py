"""Lets both clients run the same logic, which is written once as a generator of calls.

The generator yields each call that may have to wait, and is sent its result, or the Rejected that
it raised. Any other exception goes straight to the caller. Calls run one after another.
"""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from shortlist_client._errors import Rejected

Result = TypeVar("Result")
Steps = Generator[Callable[[], object], Any, Result]
_Wait = Callable[[Awaitable[object]], object]


async def run_async(steps: Steps[Result]) -> Result:
    outcome: object = None
    while True:
        try:
            call = steps.send(outcome)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        try:
            if inspect.isawaitable(outcome := call()):
                outcome = await outcome
        except Rejected as rejection:
            outcome = rejection


def run_blocking(steps: Steps[Result]) -> Result:
    """The first coroutine starts an event loop, and all the others share it."""
    outcome: object = None
    wait: _Wait | None = None
    with ExitStack() as stack:
        while True:
            try:
                call = steps.send(outcome)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            try:
                if inspect.isawaitable(outcome := call()):
                    wait = wait or stack.enter_context(_new_loop())
                    outcome = wait(outcome)
            except Rejected as rejection:
                outcome = rejection


@contextmanager
def _new_loop() -> Iterator[_Wait]:
    """The loop runs in this thread, or in a new one if a loop runs here, as in a notebook."""
    loop = asyncio.new_event_loop()
    runner = asyncio.Runner(loop_factory=lambda: loop)
    if not _is_in_a_loop():
        with runner:
            yield lambda awaitable: runner.run(_awaited(awaitable))
        return

    def serve() -> None:
        with runner:
            runner.run(closing.wait())

    closing, thread = asyncio.Event(), threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield lambda awaitable: asyncio.run_coroutine_threadsafe(_awaited(awaitable), loop).result()
    finally:
        loop.call_soon_threadsafe(closing.set)
        thread.join()


def _is_in_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


async def _awaited(awaitable: Awaitable[object]) -> object:
    return await awaitable
