"""The one owner of the model's cache: its sequences, its cells and the saved prefixes.

A fork needs no sequence until it runs, and a sequence that is released passes to the forks that it
hosts. So where the model can trim, any n fits in any number of sequences with no row evaluated
twice. Only eviction loses rows: for lack of cells, or because another job is owed a sequence.
"""

import logging
import time
from bisect import insort
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from shortlist.engine.prefix_cache import Match, PrefixCache, shared_length
from shortlist.errors import safe_traceback
from shortlist.model.protocol import Logits, Model, Span, State


@dataclass(eq=False)
class Handle:
    """The evaluated tokens of one branch: resident in a sequence, or the start of its host's."""

    reservation: "Reservation"
    length: int = 0
    sequence: int | None = None
    host: "Handle | None" = None
    goal: int = 0
    """The length that it was attached to reach."""
    was_evicted: bool = False

    @property
    def resident_sequence(self) -> int:
        assert self.sequence is not None
        return self.sequence


@dataclass(eq=False)
class Reservation:
    """Room for a prompt and one whole candidate. All residents but the longest are evictable."""

    tenant: str
    prompt: NDArray[np.int32]
    cells: int
    keeps_sequences: bool
    """Whether its residents stay even when another job has fewer."""
    prefixes: Sequence[int]
    """The lengths at which other prompts are likely to part from this one."""
    resident: list[Handle] = field(default_factory=list)
    hosted: list[Handle] = field(default_factory=list)
    trunk_length: int = 0
    """The tokens before the first fork, which all of its branches have in common."""
    prompt_sequence: Handle | None = None
    """Keeps those, for a model that cannot take them from the start of a longer sequence."""
    cached_tokens: int = 0
    checkpoints: list[int] = field(default_factory=list)
    """The lengths at which the prompt is still to be saved in the prefix cache, rising."""
    awaited: set[int] = field(default_factory=set)
    """The lengths of its prompt that other jobs have waited for."""


_log = logging.getLogger(__name__)

SEQUENCES_PER_JOB = 2
"""At most: one for a branch, and a prompt sequence."""

_WORTH_A_CHECKPOINT = 16
_WORTH_A_COPY = 16
_WORTH_A_WAIT = 32


class KvCache:
    def __init__(
        self, model: Model, *, max_running: int, cache_bytes: int, express_cells: int = 0
    ) -> None:
        """No reservation may need more than the model's cells less `express_cells`."""
        assert max_running * SEQUENCES_PER_JOB <= model.sequences
        self.model_seconds = 0.0
        self._model = model
        self._max_running = max_running
        self._express_cells = express_cells
        self._caching = cache_bytes > 0
        self._prefixes = PrefixCache(cache_bytes, can_trim=model.can_trim)
        self._free = list(range(model.sequences))
        self._reservations: list[Reservation] = []

    @property
    def sequences_in_use(self) -> int:
        return self._model.sequences - len(self._free)

    @property
    def saved_bytes(self) -> int:
        return self._prefixes.bytes_used

    def can_reserve(self, cells: int, *, overtaking: bool) -> bool:
        """Small jobs may always have the express cells, and to overtake get no more than those."""
        if len(self._reservations) == self._max_running:
            return False
        needs = [*(reservation.cells for reservation in self._reservations), cells]
        express = self._express_cells
        small = sum(need for need in needs if need <= express)
        fits = sum(needs) - small + max(small, express) <= self._model.cells
        return (fits and not overtaking) or cells <= small <= express

    def reserve(self, reservation: Reservation) -> Handle:
        """Returns the first handle, which is empty."""
        self._reservations.append(reservation)
        return Handle(reservation)

    def attach(self, handle: Handle, goal: int, *, may_evict: bool = True) -> bool:
        """Makes a handle resident, to be extended to `goal`. Returns False if it has to wait."""
        if handle.sequence is not None:
            return True
        if handle.host is None:
            return self._attach_first(handle)
        if not may_evict and self._spare_sequences() <= 0:
            return False
        if handle.reservation.resident and not self._make_way_for(handle, goal):
            return False
        handle.goal = goal
        sequence = self._take()
        self._model.fork(handle.host.resident_sequence, sequence, handle.length)
        self._make_resident(handle, sequence)
        return True

    def rows_until_pause(self, handle: Handle) -> int | None:
        """To where another job waits, or where a state that cannot be trimmed has to be saved."""
        reservation = handle.reservation
        saves = () if self._model.can_trim else reservation.checkpoints
        ahead = (at - handle.length for at in (*reservation.awaited, *saves) if at > handle.length)
        return min(ahead, default=None)

    def extend(self, rows: Sequence[tuple[Handle, Sequence[int], int]]) -> Sequence[Logits]:
        """One decode: each handle's new tokens, and how many of the last need their logits."""
        spans = [Span(handle.resident_sequence, tokens, last) for handle, tokens, last in rows]
        started = time.perf_counter()
        logits = self._model.decode(spans)
        self.model_seconds += time.perf_counter() - started
        for handle, tokens, _ in rows:
            handle.length += len(tokens)
            self._save_if_due(handle)
        return logits

    def fork(self, parent: Handle, length: int) -> Handle:
        """At the resident parent's end, or among the tokens that it has just been extended by."""
        reservation, sequence = parent.reservation, parent.resident_sequence
        if not reservation.trunk_length:
            reservation.trunk_length = length
            if trunk := reservation.prompt_sequence:
                self._model.fork(sequence, trunk.resident_sequence, length)
        child = Handle(reservation, length, host=parent)
        reservation.hosted.append(child)
        if not self._model.can_trim:  # Once the parent has moved on, it will be too late.
            if self._spare_sequences() > 0:
                self._make_resident(child, self._take())
                self._model.fork(sequence, child.resident_sequence, length)
            else:
                _fall_back(child)
        return child

    def truncate(self, handle: Handle, length: int) -> None:
        if length < handle.length:
            self._model.truncate(handle.resident_sequence, length)
            handle.length = handle.goal = length

    def release(self, handle: Handle) -> None:
        reservation = handle.reservation
        if handle.sequence is None:
            if handle.host:
                reservation.hosted.remove(handle)
        elif hosted := [other for other in reservation.hosted if other.host is handle]:
            heir = max(hosted, key=lambda other: other.length)
            self.truncate(handle, heir.length)
            reservation.resident.remove(handle)
            for other in hosted:
                other.host = heir
            self._make_resident(heir, handle.sequence)
        else:
            reservation.resident.remove(handle)
            self._give_back(handle)

    def unreserve(self, reservation: Reservation) -> None:
        """Releases all of its handles too."""
        self._reservations.remove(reservation)
        for handle in filter(None, [*reservation.resident, reservation.prompt_sequence]):
            self._give_back(handle)

    def evict(self, reservation: Reservation | None = None) -> None:
        """The shortest resident, by default of the job that has most."""
        reservation = reservation or max(self._reservations, key=lambda r: len(r.resident))
        assert len(reservation.resident) > 1, "more was reserved than the cache holds"
        victim = min(reservation.resident, key=lambda handle: handle.length)
        reservation.resident.remove(victim)
        reservation.hosted.append(victim)
        self._give_back(victim)
        for handle in reservation.hosted:
            if handle is victim or handle.host is victim:
                _fall_back(handle)
                handle.was_evicted = True

    def _spare_sequences(self) -> int:
        """One is kept for each job that may yet start, so that only a prompt sequence can evict."""
        started = sum(bool(reservation.resident) for reservation in self._reservations)
        return len(self._free) - (self._max_running - started)

    def _make_way_for(self, handle: Handle, goal: int) -> bool:
        """Finds a sequence and cells for an evictable handle, if they are to be had."""
        richest = None
        if self._spare_sequences() <= 0:
            others = (r for r in self._reservations if not r.keeps_sequences)
            richest = max(others, key=lambda r: len(r.resident), default=handle.reservation)
            if len(richest.resident) <= len(handle.reservation.resident) + 1:
                return False
        owed = sum(max(0, h.goal - h.length) for r in self._reservations for h in r.resident)
        # The margin keeps a branch from being rebuilt only to be evicted again.
        margin = self._model.cells // 8 if handle.was_evicted else 0
        if not self._model.has_room(owed + goal - handle.length + margin):
            return False
        if richest:
            self.evict(richest)
        return True

    def _attach_first(self, handle: Handle) -> bool:
        """Takes as much of the prompt as it can from a running job or from the prefix cache."""
        reservation = handle.reservation
        common = self._shared_with_others(reservation)
        match, owner = self._best_prefix(reservation, common)
        if self._awaits_prefix(common, match.length):
            return False
        if not self._model.can_trim:
            reservation.prompt_sequence = Handle(reservation, sequence=self._take())
        handle.sequence = self._take()
        reservation.resident.append(handle)
        if owner:
            self._model.fork(owner.resident[0].resident_sequence, handle.sequence, match.length)
        elif match.state and not self._restore(handle.sequence, match.state, match.length):
            match = Match(shared=match.shared)
        handle.length = reservation.cached_tokens = match.length
        reservation.checkpoints = self._worth_saving(reservation, match)
        return True

    def _restore(self, sequence: int, state: State, length: int) -> bool:
        while not self._model.has_room(state.length):
            self.evict()
        try:
            self._model.restore(sequence, state, length)
        except Exception as error:
            _log_failure("restore", error)
            self._model.free(sequence)
            self._prefixes.discard(state)
            return False
        return True

    def _best_prefix(
        self, reservation: Reservation, common: Mapping[Reservation, int]
    ) -> tuple[Match, Reservation | None]:
        """Sharing a running job's cells beats a copy of them, which attention would read too."""
        match = self._prefixes.match(reservation.tenant, reservation.prompt)
        # A state comes back whole before it is trimmed, and may be more than the job reserved.
        whole = match.state.length if match.state else 0
        if whole > reservation.cells and not self._model.has_room(whole):
            match = Match(shared=match.shared)
        if self._model.can_trim and common:
            held = {other: min(common[other], other.resident[0].length) for other in common}
            prefix_owner = max(held, key=held.__getitem__)
            if held[prefix_owner] >= max(1, match.length - _WORTH_A_COPY):
                return Match(length=held[prefix_owner]), prefix_owner
        return match, None

    def _awaits_prefix(self, common: Mapping[Reservation, int], length: int) -> bool:
        """Whether another job is in a long read that will give more than `length` of this one."""
        for other, shared in common.items():
            is_long = shared >= other.cached_tokens + _WORTH_A_WAIT
            if is_long and shared > max(length, other.resident[0].length):
                other.awaited.add(shared)
                if not self._model.can_trim and shared not in other.checkpoints:
                    insort(other.checkpoints, shared)
                return True
        return False

    def _shared_with_others(self, reservation: Reservation) -> dict[Reservation, int]:
        return {
            other: shared_length(other.prompt[:-1], reservation.prompt[:-1])
            for other in self._reservations
            if self._caching and other.resident and other.tenant == reservation.tenant
        }

    def _worth_saving(self, reservation: Reservation, match: Match) -> list[int]:
        last = len(reservation.prompt) - 1
        if not self._caching or match.length >= last:
            return []
        if self._model.can_trim:
            return [last + 1]
        lengths = [match.length]
        # Where it parts from an earlier prompt, the next is likely to as well.
        for length in sorted([*reservation.prefixes, match.shared]):
            if lengths[-1] + _WORTH_A_CHECKPOINT <= length < last:
                lengths.append(length)
        return [*lengths[1:], last]

    def _save_if_due(self, handle: Handle) -> None:
        reservation, sequence = handle.reservation, handle.resident_sequence
        if reservation.checkpoints and handle.length >= reservation.checkpoints[0]:
            tokens = reservation.prompt[: reservation.checkpoints.pop(0)]
            try:
                size, save = self._model.state_bytes(sequence), partial(self._model.save, sequence)
                self._prefixes.insert(reservation.tenant, tokens, size, save)
            except Exception as error:
                _log_failure("save", error)

    def _take(self) -> int:
        if not self._free:
            self.evict()
        return self._free.pop()

    def _make_resident(self, handle: Handle, sequence: int) -> None:
        handle.reservation.hosted.remove(handle)
        handle.reservation.resident.append(handle)
        handle.sequence, handle.host = sequence, None

    def _give_back(self, handle: Handle) -> None:
        self._model.free(handle.resident_sequence)
        self._free.append(handle.resident_sequence)
        handle.sequence = None


def _log_failure(action: str, error: Exception) -> None:
    """No call depends on the prefix cache: a prompt that it lacks is read again."""
    facts = {"action": action, "where": safe_traceback(error)}
    _log.warning("the prefix cache failed", extra={"facts": facts})


def _fall_back(handle: Handle) -> None:
    """To the trunk, from which its own tokens will be evaluated again."""
    reservation = handle.reservation
    longest = max(reservation.resident, key=lambda other: other.length)
    handle.host = reservation.prompt_sequence or longest
    handle.length = reservation.trunk_length
