"""The only owner of the model's KV cache: its sequences, its cells and the saved prefixes.

A forked branch needs no sequence until it runs, and a released sequence passes to its forks. So if
the model can trim, any number of candidates fits any number of sequences, and no token is evaluated
twice. Work is lost only when one branch is evicted, or when a whole job is preempted.
"""

import logging
import time
from bisect import insort
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shortlist.engine.cells import CellCounts, Claim, Room, charge
from shortlist.engine.prefix_cache import Match, PrefixCache, shared_length
from shortlist.errors import safe_traceback
from shortlist.model.protocol import Logits, Model, Span, State

_log = logging.getLogger(__name__)

SEQUENCES_PER_JOB = 2
"""The most that a job cannot do without: one for a branch, and one for its trunk."""

# The fewest tokens of prefill that each of these must save.
_WORTH_A_CHECKPOINT = 16
_WORTH_A_COPY = 16
_WORTH_A_WAIT = 32
_ANCHOR_SHARE = 32
"""A prefix gets an anchor if it is at least as long as the cache's size over this."""


@dataclass(eq=False)
class Handle:
    """A branch's evaluated tokens. They are resident in a sequence, or a prefix of a parent's."""

    lease: "Lease"
    length: int = 0
    sequence: int | None = None
    parent: "Handle | None" = None
    goal: int = 0
    """The length that the handle was given a sequence to reach."""
    was_evicted: bool = False

    @property
    def resident_sequence(self) -> int:
        assert self.sequence is not None
        return self.sequence


@dataclass(eq=False, kw_only=True)
class Lease(Claim):
    """One job's share of the cache. Any resident handle but the longest may be evicted."""

    rank: tuple[tuple[int, ...], int]
    """The task's priority and order of submission. A job with a lower rank counts as older."""
    call: Hashable
    """Equal for the jobs of one call."""
    cache_key: str
    prompt: NDArray[np.int32]
    prefixes: Sequence[int]
    worth_keeping: int | None
    keeps_sequences: bool
    """Whether its handles stay resident even when another job has fewer."""
    resident: list[Handle] = field(default_factory=list)
    forks: list[Handle] = field(default_factory=list)
    """The handles that have a parent, and no sequence yet."""
    trunk_length: int = 0
    """The trunk is the tokens before the first fork, which all the job's branches start with."""
    trunk: Handle | None = None
    """Holds the trunk, if the model cannot take it from the start of a longer sequence."""
    cached_tokens: int | None = None
    """The tokens that it did not have to prefill. None until its first handle is attached."""
    checkpoints: list[int] = field(default_factory=list)
    """The lengths at which the prompt is still to be saved in the prefix cache, in rising order."""
    awaited: set[int] = field(default_factory=set)
    """The lengths of the prefixes that other jobs have waited for."""


class _Start(NamedTuple):
    """Where a job gets the start of its prompt: from a saved state, or from another job."""

    match: Match
    donor: Handle | None = None
    """Its cells are shared, in place of a saved state."""
    reader: Lease | None = None
    """This job has yet to prefill the `match.length` tokens, and is worth waiting for."""


class KvCache:
    def __init__(
        self, model: Model, *, max_running: int, cache_bytes: int, express_cells: int = 0
    ) -> None:
        assert max_running * SEQUENCES_PER_JOB <= model.sequences
        self.max_job_cells = model.cells - express_cells
        self.model_seconds = 0.0
        self._model = model
        self._max_running = max_running
        self._room = Room(model.cells, express_cells)
        self._cells = CellCounts(model.cells)
        self._caching = cache_bytes > 0
        self._prefixes = PrefixCache(cache_bytes, can_trim=model.can_trim)
        self._free = list(range(model.sequences))
        self._leases: list[Lease] = []  # Oldest first.
        self._anchors: list[Handle] = []
        """Spare sequences parked at the end of a long prefix, for other jobs to fork from.

        A model that cannot trim can be forked only at a sequence's end.
        """

    @property
    def sequences_in_use(self) -> int:
        return self._model.sequences - len(self._free)

    @property
    def free_cells(self) -> int:
        return self._cells.free

    @property
    def saved_bytes(self) -> int:
        return self._prefixes.bytes_used

    def admit(self, lease: Lease, *, is_overtaking: bool) -> bool:
        """Admits a job that fits beside the older ones. Younger ones may then be in `excess`."""
        older = [other for other in self._leases if other.rank < lease.rank]
        if self._are_too_many([*older, lease]):
            return False
        is_express = self._room.is_express(lease, older)
        if is_overtaking and not is_express:
            return False
        if not (is_express or self._room.fits([*self._leases, lease], self._model.cells // 2)):
            self._find_start(lease)
        if not (is_express or self._room.can_start(lease, older)):
            lease.share({})
            return False
        self._leases.insert(len(older), lease)
        return True

    def excess(self) -> Claim | None:
        """A job that has to be preempted, because there are too many or they need too much."""
        if self._are_too_many(self._leases):
            return self._leases[-1]
        return None if self._room.fits(self._leases) else self._room.first_to_give_way(self._leases)

    def dismiss(self, lease: Lease) -> None:
        """Frees all that a job holds. It may be admitted again, with new handles."""
        self._leases.remove(lease)
        for anchor in [anchor for anchor in self._anchors if anchor.lease is lease]:
            attached = (other for other in self._leases if other.cached_tokens is not None)
            heirs = (other for other in attached if lease.shared.get(other, 0) >= anchor.length)
            if heir := next(heirs, None):
                anchor.lease = heir
            else:
                self._drop_anchor(anchor)
        for handle in filter(None, [*lease.resident, lease.trunk]):
            self._give_back(handle)
        lease.share({})
        lease.resident, lease.forks, lease.checkpoints, lease.awaited = [], [], [], set()
        lease.trunk, lease.trunk_length, lease.cached_tokens = None, 0, None

    def attach(self, handle: Handle, goal: int, *, may_evict: bool = True) -> bool:
        """Gives a handle a sequence, to be extended to `goal`. Returns False if it has to wait."""
        if handle.sequence is not None:
            return True
        if handle.parent is None:
            return self._attach_first(handle)
        if not may_evict and self._spare_sequences() <= 0:
            return False
        if handle.lease.resident and not self._make_way_for(handle, goal):
            return False
        handle.goal = goal
        sequence = self._take()
        self._fork(handle.parent, sequence, handle.length)
        _make_resident(handle, sequence)
        return True

    def tokens_until_pause(self, handle: Handle) -> int | None:
        """Prefill pauses where another job waits, or where an untrimmable state is to be saved."""
        lease = handle.lease
        saves = () if self._model.can_trim else lease.checkpoints
        ahead = (at - handle.length for at in (*lease.awaited, *saves) if at > handle.length)
        return min(ahead, default=None)

    def extend(self, batch: Sequence[tuple[Handle, Sequence[int], int]]) -> Sequence[Logits]:
        """One decode. Takes each handle's new tokens, and how many of the last ones need logits."""
        spans = [Span(handle.resident_sequence, tokens, last) for handle, tokens, last in batch]
        started = time.perf_counter()
        logits = self._model.decode(spans)
        self.model_seconds += time.perf_counter() - started
        for handle, tokens, _ in batch:
            handle.length += len(tokens)
            self._cells.extend(handle.resident_sequence, len(tokens))
            if (checkpoints := handle.lease.checkpoints) and handle.length >= checkpoints[0]:
                self._save(handle, checkpoints.pop(0))
        return logits

    def fork(self, parent: Handle, length: int) -> Handle:
        """Forks a resident handle at its end, or among the tokens of its last decode."""
        lease = parent.lease
        if not lease.trunk_length:
            lease.trunk_length = length
            if trunk := lease.trunk:
                trunk.length = length
                self._fork(parent, trunk.resident_sequence, length)
        child = Handle(lease, length, parent=parent)
        lease.forks.append(child)
        if not self._model.can_trim:  # Once the parent has moved on, it will be too late.
            if self._spare_sequences() > 0:
                _make_resident(child, self._take())
                self._fork(parent, child.resident_sequence, length)
            else:
                _fall_back_to_trunk(child)
        return child

    def truncate(self, handle: Handle, length: int) -> None:
        if length < handle.length:
            self._model.truncate(handle.resident_sequence, length)
            self._cells.truncate(handle.resident_sequence, length)
            handle.length = handle.goal = length

    def release(self, handle: Handle) -> None:
        """Ends a handle. Its sequence passes to its longest fork, if it has one."""
        lease = handle.lease
        if handle.sequence is None:
            if handle.parent:
                lease.forks.remove(handle)
        elif forks := [other for other in lease.forks if other.parent is handle]:
            heir = max(forks, key=lambda other: other.length)
            self.truncate(handle, heir.length)
            lease.resident.remove(handle)
            for other in forks:
                other.parent = heir
            _make_resident(heir, handle.sequence)
        else:
            lease.resident.remove(handle)
            self._give_back(handle)

    def evict(self, lease: Lease | None = None) -> bool:
        """Evicts a job's shortest handle, but never its last. By default, of the job with most."""
        lease = lease or max(self._leases, key=lambda each: len(each.resident))
        if len(lease.resident) <= 1:
            return False
        victim = min(lease.resident, key=lambda handle: handle.length)
        lease.resident.remove(victim)
        lease.forks.append(victim)
        self._give_back(victim)
        for handle in lease.forks:
            if handle is victim or handle.parent is victim:
                _fall_back_to_trunk(handle)
                handle.was_evicted = True
        return True

    def check_integrity(self) -> None:
        """Fails an assertion if the records disagree. It is slow, and meant for tests."""
        self._cells.check_integrity()
        held_by, leases = self._cells.held_by, self._leases
        handles = [h for each in leases for h in (*each.resident, each.trunk) if h] + self._anchors
        sequences = [*self._free, *(handle.resident_sequence for handle in handles)]
        assert sorted(sequences) == list(range(self._model.sequences))
        assert not self._are_too_many(leases) and not any(map(held_by, self._free))
        owners: dict[int, Lease] = {}
        for handle in handles:
            lease, cells = handle.lease, held_by(handle.resident_sequence)
            assert lease in leases and len(cells) == handle.length
            for position, cell in enumerate(cells):
                owner = owners.setdefault(cell, lease)
                assert owner is lease or position < lease.shared[owner]
        for lease in leases:
            assert all(fork.parent in handles and fork.sequence is None for fork in lease.forks)
            assert all(other in leases for other in lease.shared)
            assert all(o.cache_key == lease.cache_key for o in leases if o in lease.shared)
        longest = (max(each.resident, key=lambda h: h.length) for each in leases if each.resident)
        needed = {cell for handle in longest for cell in held_by(handle.resident_sequence)}
        assert len(needed) <= charge(leases)

    def _are_too_many(self, leases: Sequence[Lease]) -> bool:
        """The jobs of one call share a `max_running` place, but each needs its own sequences."""
        lacks_sequences = len(leases) * SEQUENCES_PER_JOB > self._model.sequences
        return lacks_sequences or len({lease.call for lease in leases}) > self._max_running

    def _spare_sequences(self) -> int:
        """One sequence is kept for each call that may yet start. Anchors give way to any use."""
        started = len({lease.call for lease in self._leases if lease.resident})
        return len(self._free) + len(self._anchors) - (self._max_running - started)

    def _make_way_for(self, handle: Handle, goal: int) -> bool:
        """Finds a sequence and cells for a handle that its job could do without, if it can."""
        richest = None
        if self._spare_sequences() <= 0:
            others = (lease for lease in self._leases if not lease.keeps_sequences)
            richest = max(others, key=lambda lease: len(lease.resident), default=handle.lease)
            if len(richest.resident) <= len(handle.lease.resident) + 1:
                return False
        owed = sum(max(0, h.goal - h.length) for lease in self._leases for h in lease.resident)
        # The margin keeps a branch from being rebuilt only to be evicted again.
        margin = self._model.cells // 8 if handle.was_evicted else 0
        if owed + goal - handle.length + margin > self._cells.free:
            return False
        if richest:
            self.evict(richest)
        return True

    def _attach_first(self, handle: Handle) -> bool:
        """Takes as much of the prompt as it can from a running job or from the prefix cache."""
        lease = handle.lease
        match, donor, reader = self._find_start(lease)
        if reader:
            reader.awaited.add(match.length)
            if not self._model.can_trim and match.length not in reader.checkpoints:
                insort(reader.checkpoints, match.length)
            return False
        handle.sequence = self._take(sparing=donor)
        if donor:
            self._fork(donor, handle.sequence, match.length)
        lease.resident.append(handle)
        if match.state and not self._restore(handle, match.state, match.length):
            match = Match(shared=match.shared)
        handle.length = lease.cached_tokens = match.length
        lease.checkpoints = self._worth_saving(lease, match)
        if not self._model.can_trim:
            lease.trunk = Handle(lease, sequence=self._take())
        if not donor:
            self._anchor(handle)
        return True

    def _find_start(self, lease: Lease) -> _Start:
        """Also records, in `lease.shared`, the cells that the job would share by that start."""
        lease.share({})
        common = {
            other: shared_length(other.prompt[:-1], lease.prompt[:-1])
            for other in self._leases
            if other.cached_tokens is not None and other.cache_key == lease.cache_key
        }
        start = self._best_start(lease, common) if self._caching else _Start(Match())
        length, source = start.match.length, start.donor.lease if start.donor else start.reader
        if source and (start.donor or self._model.can_trim or self._is_worth_an_anchor(length)):
            others = {other: min(length, shared) for other, shared in source.shared.items()}
            lease.share({**others, source: length})
        return start

    def _best_start(self, lease: Lease, common: Mapping[Lease, int]) -> _Start:
        match = self._prefixes.match(lease.cache_key, lease.prompt)
        # A state comes back whole before it is trimmed. A much longer one is not worth evictions.
        if match.state and match.state.length > max(2 * lease.cells, self._cells.free):
            match = Match(shared=match.shared)
        start = _Start(match)
        length, donor = max(self._donors(common), key=lambda pair: pair[0], default=(0, None))
        # A copy takes cells, and attention reads them too, but it may save more prefill.
        others = [other for other in self._leases if other is not lease]
        is_tight = not self._room.fits([*others, lease], self._model.cells // 2)
        if length and match.length - length <= max(_WORTH_A_COPY, length if is_tight else 0):
            start = _Start(Match(length=length, shared=match.shared), donor)
        for other, shared in common.items():
            has_read = other.resident[0].length if other.resident else shared
            is_long = shared >= (other.cached_tokens or 0) + _WORTH_A_WAIT
            if is_long and shared > max(start.match.length, has_read):
                start = _Start(Match(length=shared), reader=other)
        return start

    def _donors(self, common: Mapping[Lease, int]) -> Iterator[tuple[int, Handle]]:
        """The handles that can be forked for the start of a prompt, each with its usable length."""
        for other, shared in common.items():
            if self._model.can_trim and other.resident:
                yield min(shared, other.resident[0].length), other.resident[0]
        yield from ((a.length, a) for a in self._anchors if a.length <= common.get(a.lease, 0))

    def _restore(self, handle: Handle, state: State, length: int) -> bool:
        while self._cells.free < state.length:
            if not self.evict():
                return False
        try:
            self._model.restore(handle.resident_sequence, state, length)
        except Exception as error:
            _log_failure("restore", error)
            self._model.free(handle.resident_sequence)
            self._prefixes.discard(state)
            return False
        self._cells.extend(handle.resident_sequence, length)
        return True

    def _worth_saving(self, lease: Lease, match: Match) -> list[int]:
        last = len(lease.prompt) - 1
        if not self._caching or match.length >= last:
            return []
        if (length := lease.worth_keeping) is not None:
            return [length] if match.length + _WORTH_A_CHECKPOINT <= length <= last else []
        if self._model.can_trim:
            return [last + 1]
        lengths = [match.length]
        # Where this prompt diverges from an earlier one, the next is likely to as well.
        for length in sorted([*lease.prefixes, match.shared]):
            if lengths[-1] + _WORTH_A_CHECKPOINT <= length < last:
                lengths.append(length)
        return [*lengths[1:], last]

    def _save(self, handle: Handle, length: int) -> None:
        lease, sequence = handle.lease, handle.resident_sequence
        try:
            size, save = self._model.state_bytes(sequence), partial(self._model.save, sequence)
            self._prefixes.insert(lease.cache_key, lease.prompt[:length], size, save)
        except Exception as error:
            _log_failure("save", error)
        self._anchor(handle)

    def _is_worth_an_anchor(self, length: int) -> bool:
        return length > self._model.cells // _ANCHOR_SHARE

    def _anchor(self, handle: Handle) -> None:
        if not self._model.can_trim and self._free and self._is_worth_an_anchor(handle.length):
            self._anchors.append(anchor := Handle(handle.lease, handle.length, self._take()))
            self._fork(handle, anchor.resident_sequence, handle.length)

    def _drop_anchor(self, anchor: Handle) -> None:
        self._anchors.remove(anchor)
        self._give_back(anchor)

    def _take(self, sparing: Handle | None = None) -> int:
        if not self._free:
            if anchors := [anchor for anchor in self._anchors if anchor is not sparing]:
                self._drop_anchor(anchors[-1])
            else:
                self.evict()
        return self._free.pop()

    def _fork(self, source: Handle, target: int, length: int) -> None:
        self._model.fork(source.resident_sequence, target, length)
        self._cells.fork(source.resident_sequence, target, length)

    def _give_back(self, handle: Handle) -> None:
        self._model.free(handle.resident_sequence)
        self._cells.truncate(handle.resident_sequence, 0)
        self._free.append(handle.resident_sequence)
        handle.sequence = None


def _log_failure(action: str, error: Exception) -> None:
    """No call depends on the prefix cache: a prompt that it lacks is read again."""
    facts = {"action": action, "where": safe_traceback(error)}
    _log.warning("the prefix cache failed", extra={"facts": facts})


def _make_resident(handle: Handle, sequence: int) -> None:
    handle.lease.forks.remove(handle)
    handle.lease.resident.append(handle)
    handle.sequence, handle.parent = sequence, None


def _fall_back_to_trunk(handle: Handle) -> None:
    """The handle's own tokens, after the trunk, will be evaluated again."""
    lease = handle.lease
    handle.parent = lease.trunk or max(lease.resident, key=lambda other: other.length)
    handle.length = lease.trunk_length
