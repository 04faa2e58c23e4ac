"""Counts the KV cache's cells: those that sequences hold, and those that jobs are charged for.

A cell holds one token. A job is charged for its longest branch as it stands now, and a prefix that
several jobs share is charged once. A job's other branches use cells that happen to be free.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain

import numpy as np

_HEADROOM_SHARE = 128
"""A job starts only if it and each older job can grow by the cache's size over this."""


class CellCounts:
    """Mirrors the model's sequences with reference counts, since llama.cpp does not report them."""

    def __init__(self, cells: int) -> None:
        self._free = array("i", range(cells))
        self._held = defaultdict[int, "array[int]"](lambda: array("i"))
        self._extra_references = np.zeros(cells, np.int32)
        """Per cell, the references beyond the first, so that a decode step need not write here."""

    @property
    def free(self) -> int:
        return len(self._free)

    def held_by(self, sequence: int) -> Sequence[int]:
        return self._held.get(sequence, ())

    def extend(self, sequence: int, count: int) -> None:
        assert 0 < count <= len(self._free)
        self._held[sequence] += self._free[-count:]
        del self._free[-count:]

    def fork(self, source: int, target: int, length: int) -> None:
        self._held[target] = cells = self._held[source][:length]
        self._extra_references[np.asarray(cells)] += 1

    def truncate(self, sequence: int, length: int) -> None:
        cells = np.asarray(self._held[sequence][length:])
        del self._held[sequence][length:]
        is_shared = self._extra_references[cells] > 0
        self._extra_references[cells[is_shared]] -= 1
        self._free.frombytes(cells[~is_shared].tobytes())

    def check_integrity(self) -> None:
        references = Counter(chain(self._free, *self._held.values()))
        assert references == dict(enumerate((self._extra_references + 1).tolist()))
        assert not self._extra_references[np.asarray(self._free)].any()


@dataclass(eq=False, kw_only=True)
class Claim:
    """What one job is charged for."""

    max_cells: int
    """The most that `cells` can grow to."""
    cells: int = 0
    """The tokens of the job's longest branch, prompt included, whether or not they are read yet."""
    shared: dict["Claim", int] = field(default_factory=dict)
    """The length of the prefix that the job shares, or is about to share, with each other job."""
    was_preempted: bool = False

    def share(self, lengths: Mapping["Claim", int]) -> None:
        """Replaces what this job shares, on both sides."""
        for other in self.shared:
            del other.shared[self]
        self.shared = dict(lengths)
        for other, length in lengths.items():
            other.shared[self] = length


def charge(claims: Sequence[Claim]) -> int:
    """The cells that these jobs need together."""
    return sum(
        claim.cells - max((claim.shared.get(other, 0) for other in claims[:place]), default=0)
        for place, claim in enumerate(claims)
    )


@dataclass(frozen=True)
class Room:
    """Decides which jobs fit in the cache together. Claims are always listed oldest first.

    A job is small while it needs no more than the express cells. Large jobs must leave those free,
    so that a small job can start at once, and need not preempt anyone.
    """

    cells: int
    express_cells: int

    def fits(self, claims: Sequence[Claim], headroom: int = 0) -> bool:
        kept_free = max(0, self.express_cells - sum(claim.cells for claim in self._small(claims)))
        room = self.cells - kept_free - headroom
        return sum(claim.cells for claim in claims) <= room or charge(claims) <= room

    def is_express(self, claim: Claim, older: Sequence[Claim]) -> bool:
        """Whether a job can start in the express cells, and so overtake larger ones that wait."""
        taken = sum(other.cells for other in self._small(older))
        return taken + claim.cells + self._headroom(claim) <= self.express_cells

    def can_start(self, claim: Claim, older: Sequence[Claim]) -> bool:
        """Whether a job fits beside the older ones, with enough to spare to be worth starting."""
        claims = [*older, claim]
        headroom = sum(map(self._headroom, claims))
        if claim.was_preempted:  # The more it has to read again, the longer it should get to run.
            headroom += (charge(claims) - charge(older)) // 2
        growth = sum(each.max_cells - each.cells for each in claims)
        return not older or self.fits(claims, min(headroom, growth))

    def first_to_give_way(self, claims: Sequence[Claim]) -> Claim:
        """The youngest job that does not lie within the express cells."""
        small = self._small(claims)
        totals = accumulate(claim.cells for claim in small)
        express = {c for c, total in zip(small, totals, strict=True) if total <= self.express_cells}
        return next(claim for claim in reversed(claims) if claim not in express)

    def _small(self, claims: Sequence[Claim]) -> list[Claim]:
        return [claim for claim in claims if claim.cells <= self.express_cells]

    def _headroom(self, claim: Claim) -> int:
        return min(claim.max_cells - claim.cells, 1 + self.cells // _HEADROOM_SHARE)
