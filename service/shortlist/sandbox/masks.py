"""Mask workers. A compiled mask stays in the process that compiled it, and the engine asks that.

A few hundred bytes of grammar can make one mask take minutes and gigabytes, long after the first
token, and only a process can be stopped. kbnf also holds the GIL while it works.
"""

import ctypes
import os
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from itertools import count
from typing import NamedTuple, Self
from weakref import WeakSet

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Constraint, Mask
from shortlist.errors import LimitExceeded, MaskError
from shortlist.limits import DRAW_SECONDS, MASK_SECONDS
from shortlist.sandbox.processes import Worker, WorkerLost
from shortlist.types.constraint import Matcher, Outline

START = 0
"""The number of the matcher that is never advanced."""

_matchers: dict[int, Matcher] = {}
"""In a mask worker, its matchers by number."""
_constraints: list[Constraint] = []
"""In a mask worker, what it has compiled. The last is its own, and any before are warm-ups."""
_MOST_GROWTH_BYTES = 32 << 20
_REMEMBERED_STEPS = 128
# A worker takes the tokens of remembered steps later, all at once and within one step's time limit.
# So only quick steps are remembered, and the worker is never left far behind.
_MOST_TOKENS_BEHIND = 64
_QUICK_STEP_SECONDS = MASK_SECONDS / _MOST_TOKENS_BEHIND / 4
_current_cpu = getattr(ctypes.PyDLL(None), "sched_getcpu", lambda: None)


@dataclass(frozen=True)
class _WarmUp:
    example: Constraint
    may_have_holes: bool
    warm_up = None

    def run(self, libraries: Libraries) -> object:
        Compile(self.example, "").run(libraries)
        return self.may_have_holes and libraries.trie


@dataclass(frozen=True)
class Compile:
    """Makes a worker a mask worker, and gives the unmasked keywords and the outline."""

    constraint: Constraint
    source: str | None
    niceness: int = 0
    """Only for compiling. The engine will wait for the masks, so those keep its priority."""

    @property
    def warm_up(self) -> _WarmUp:
        return _WarmUp(self.constraint.example(), self.constraint.may_have_holes)

    def run(self, libraries: Libraries) -> tuple[tuple[str, ...], Outline]:
        compile = partial(self.constraint.compile, libraries, self.source)
        mask = _nicely(compile, self.niceness) if self.niceness else compile()
        with self.constraint.as_invalid_request():  # A mask that fails before any draw is refused.
            matcher = mask.start.copy()
            for token in matcher.forced():
                matcher.advance(token)
            matcher.allowed()
        _matchers[START] = mask.start
        _constraints.append(self.constraint)
        return mask.checked_afterwards, mask.outline


def _nicely(compile: Callable[[], Mask], niceness: int) -> Mask:
    """Runs on a thread of its own: on Linux, niceness is per thread, and cannot be taken back."""
    with ThreadPoolExecutor(1, initializer=os.nice, initargs=(niceness,)) as thread:
        return thread.submit(compile).result()


class StepResult(NamedTuple):
    forced: list[int]
    """The forced tokens that the matcher moved past. The other fields hold after them."""
    is_complete: bool
    allowed: bytes | str
    """The mask, or why there is none. Only a branch that goes on to draw gets that error."""


class Step(NamedTuple):
    """Moves a matcher past some tokens, and says what may follow them."""

    origin: int
    number: int
    """The matcher's number after the move."""
    tokens: tuple[int, ...]
    past_forced: bool = False
    takes_origin: bool = False
    """Whether the origin itself moves, and not a copy of it."""
    forgotten: tuple[int, ...] = ()
    """The numbers of matchers that nothing refers to any more."""
    source: str | None = None
    """If set, the origin is not `START`, but the start of the mask for this source."""
    cpu: int | None = None
    """The engine thread's CPU, free while it waits. Waking a worker on another is twice as slow."""

    @property
    def warm_up(self) -> None:
        return None

    def run(self, libraries: Libraries) -> StepResult:
        if self.cpu is not None:
            with suppress(OSError):
                os.sched_setaffinity(0, {self.cpu})
        for number in self.forgotten:
            _matchers.pop(number, None)  # It may be renumbered, or from a lost worker.
        if self.source is not None:
            matcher = _constraints[-1].compile(libraries, self.source).start.copy()
        elif self.takes_origin:
            matcher = _matchers.pop(self.origin)
        else:
            matcher = _matchers[self.origin].copy()
        _matchers[self.number] = matcher
        for token in self.tokens:
            matcher.advance(token)
        forced = matcher.forced() if self.past_forced else []
        for token in forced:
            matcher.advance(token)
        is_complete = matcher.is_complete()
        try:
            return StepResult(forced, is_complete, matcher.allowed())
        except MaskError as error:
            return StepResult(forced, is_complete, str(error))


@dataclass(frozen=True)
class Compiled:
    worker: "MaskWorker"
    checked_afterwards: tuple[str, ...]
    outline: Outline
    is_slow: bool


class _History(NamedTuple):
    """A matcher's tokens as a linked list, so that copying and appending take constant time."""

    length: int = 0
    token: int = -1
    earlier: "_History | None" = None
    digest: bytes = b""
    """Of the source and all the tokens."""
    source: str | None = None
    """What may be quoted, if the mask was compiled without knowing that."""

    def then(self, token: int) -> "_History":
        digest = blake2b(self.digest + token.to_bytes(4), digest_size=16).digest()
        return _History(self.length + 1, token, self, digest, self.source)

    def since(self, start: int) -> tuple[int, ...]:
        tokens, link = [], self
        while link.length > start and link.earlier:
            tokens.append(link.token)
            link = link.earlier
        return tuple(reversed(tokens))


@dataclass(eq=False)
class _Position:
    """A matcher in a mask worker. Copies of a RemoteMatcher share it until they advance."""

    number: int
    length: int
    worker: Worker
    forgotten: deque[int]
    holders: WeakSet["RemoteMatcher"] = field(default_factory=WeakSet)

    def __del__(self) -> None:
        self.forgotten.append(self.number)


class MaskWorker:
    """A thread-safe handle on a mask worker, whose process ends when the handle is collected."""

    def __init__(self, worker: Worker, replacement: Callable[[], Worker]) -> None:
        self.has_served = False
        """Whether a call has run to its result under this mask."""
        self._worker = self._first_worker = worker
        self._first_size = worker.size
        self._replacement = replacement
        self._lock = threading.Lock()
        self._numbers = count(START + 1)
        self._forgotten: deque[int] = deque()
        self._results = OrderedDict[tuple[bytes, bool], StepResult]()
        """The latest steps. A draw repeats a right guess's step, and most answers start alike."""
        self._largest_mask = 0

    @property
    def size(self) -> int:
        """The bytes of memory that only this process holds, and that its results hold here."""
        return self._worker.size + len(self._results) * self._largest_mask

    @property
    def is_spent(self) -> bool:
        """Whether the process has ended, or grown too much to be kept in a cache."""
        growth = self._worker.size - self._first_size
        return self._first_worker.has_ended or growth > _MOST_GROWTH_BYTES

    def step(
        self, origin: _Position | None, history: _History, *, past_forced: bool
    ) -> tuple[_Position | None, StepResult]:
        """Moves from `origin` to the end of `history`, which also lets a new process catch up.

        If the result is known, the process is not asked, and the position stays at `origin`.
        """
        key = history.digest, past_forced
        behind = history.length - (origin.length if origin else 0)
        with self._lock:
            is_opening = origin is None and history.source is not None
            if behind <= _MOST_TOKENS_BEHIND and key in self._results and not is_opening:
                self._results.move_to_end(key)
                return origin, self._results[key]
            started = time.perf_counter()
            position, result = self._step_or_retry(origin, history, past_forced)
            if time.perf_counter() - started < _QUICK_STEP_SECONDS:
                self._remember(key, result)
            return position, result

    def _remember(self, key: tuple[bytes, bool], result: StepResult) -> None:
        self._results[key] = result
        self._largest_mask = max(self._largest_mask, len(result.allowed))
        if len(self._results) > _REMEMBERED_STEPS:
            self._results.popitem(last=False)

    def _step_or_retry(
        self, origin: _Position | None, history: _History, past_forced: bool
    ) -> tuple[_Position, StepResult]:
        if not self._worker.is_closed:  # An idle worker may have been killed unnoticed.
            with suppress(WorkerLost):
                return self._step(origin, history, past_forced)
        return self._step(origin, history, past_forced)

    def _step(
        self, origin: _Position | None, history: _History, past_forced: bool
    ) -> tuple[_Position, StepResult]:
        self._recover(origin, history)
        position = _Position(next(self._numbers), history.length, self._worker, self._forgotten)
        if origin is None:
            tokens = history.since(0)
            call = Step(START, position.number, tokens, past_forced, source=history.source)
        else:
            rest, is_unshared = history.since(origin.length), len(origin.holders) == 1
            call = Step(origin.number, position.number, rest, past_forced, takes_origin=is_unshared)
        result = self._ask(call)
        position.length += len(result.forced)
        return position, result

    def _recover(self, origin: _Position | None, history: _History) -> None:
        """Replaces a lost process and replays the tokens. If that is slow, the call must retry."""
        try:
            if self._worker.is_closed:
                self._worker = self._replacement()
            if origin and origin.worker is not self._worker:
                tokens = history.since(0)[: origin.length]
                self._ask(Step(START, origin.number, tokens, source=history.source))
                origin.worker = self._worker
        except LimitExceeded:
            raise WorkerLost from None

    def _ask(self, call: Step) -> StepResult:
        forgotten = tuple(self._forgotten.popleft() for _ in range(len(self._forgotten)))
        call = call._replace(forgotten=forgotten, cpu=_current_cpu())
        return self._worker.run(call, MASK_SECONDS if call.source is None else DRAW_SECONDS)


class RemoteMatcher:
    """A matcher that asks its mask worker at most once per draw. Advances and copies wait for that.

    After `forced`, advance it past all of those tokens before asking for another mask.
    """

    def __init__(self, worker: MaskWorker) -> None:
        self._worker = worker
        self._history = _History()
        self._position: _Position | None = None
        self._result: StepResult | None = None
        self._result_at = 0
        """The length of the history, with the forced tokens, after which the result holds."""

    @classmethod
    def quoting(cls, worker: MaskWorker, source: str) -> Self:
        """The start for one source, of a mask that was compiled for any. It waits for the worker.

        That only indexes the source. The worker has kept the parsed schema and its grammar.
        """
        matcher = cls(worker)
        matcher._history = _History(digest=blake2b(source.encode()).digest(), source=source)
        matcher._step(past_forced=False)
        return matcher

    def allowed(self) -> bytes:
        assert not self._is_behind
        allowed = (self._result or self._step(past_forced=False)).allowed
        if isinstance(allowed, str):
            raise MaskError(allowed)
        return allowed

    def forced(self) -> list[int]:
        return self._step(past_forced=True).forced

    def advance(self, token: int) -> None:
        if not self._is_behind:
            self._result = None
        self._history = self._history.then(token)

    def is_complete(self) -> bool:
        return not self._is_behind and (self._result or self._step(past_forced=False)).is_complete

    def copy(self) -> Self:
        twin = type(self)(self._worker)
        twin._history, twin._result, twin._result_at = self._history, self._result, self._result_at
        if self._position:
            twin._hold(self._position)
        return twin

    @property
    def _is_behind(self) -> bool:
        """Whether the latest step moved past forced tokens that this matcher has not."""
        return self._history.length < self._result_at

    def _step(self, *, past_forced: bool) -> StepResult:
        assert not self._is_behind
        position, result = self._worker.step(self._position, self._history, past_forced=past_forced)
        if position:
            self._hold(position)
        self._result, self._result_at = result, self._history.length + len(result.forced)
        return result

    def _hold(self, position: _Position) -> None:
        if self._position:
            self._position.holders.discard(self)
        position.holders.add(self)
        self._position = position
