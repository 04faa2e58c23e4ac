"""Puts the valid candidates in order, given their scores."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from shortlist.request import Selection
from shortlist.scoring.pool import Pool, ValidCandidate
from shortlist.scoring.repetition import DEGENERATE
from shortlist.types.response import Candidate


@dataclass(frozen=True)
class Ranking:
    selection: Selection = Selection()  # noqa: RUF009 - it is frozen
    loops_lose: bool = False
    """Whether a candidate that repeats itself ranks after all others."""
    votes_on_calling: bool = False
    """Whether the candidates that call a tool, or those that do not, go first by majority."""

    @property
    def top(self) -> int | None:
        """How many candidates to rank. None is all of them."""
        return self.selection.top or (1 if self.selection.early_stop else None)

    def order(self, pool: Pool, scores: Sequence[float]) -> tuple[int, ...]:
        """The candidates' indexes, best first. One that was cut off follows the whole ones."""
        score_of = {entry.candidate.index: score for entry, score in zip(pool, scores, strict=True)}
        votes = Counter(bool(e.answer.tool_calls) for e in pool if self.votes_on_calling)

        def key(entry: ValidCandidate) -> tuple[bool, int, bool, float, float, int]:
            candidate = entry.candidate
            return (
                self.is_loop(candidate),
                -votes[bool(entry.answer.tool_calls)],
                not candidate.ended_by_itself,
                -score_of[candidate.index],
                -candidate.scores.logprob,
                candidate.index,
            )

        ranked = self._different(sorted(pool, key=key))
        if self.selection.fill:
            # A good candidate that resembles two others pushes both out, which could leave
            # fewer than `fill` had counted when it stopped.
            counted = sorted(self.filling(pool), key=key)
            ranked = counted if len(counted) > len(self.filling(ranked)) else ranked
        return tuple(entry.candidate.index for entry in ranked)

    def filling(self, pool: Pool) -> list[ValidCandidate]:
        """The candidates that count towards `top` under `fill`, taken by index and not by score."""
        sound = (e for e in pool if not (e.candidate.forced_end or self.is_loop(e.candidate)))
        return self._different(sorted(sound, key=lambda entry: entry.candidate.index))

    def is_loop(self, candidate: Candidate) -> bool:
        return self.loops_lose and candidate.scores.repetition >= DEGENERATE

    def _different(self, entries: Iterable[ValidCandidate]) -> list[ValidCandidate]:
        """The first `top` entries, skipping any that repeats an earlier one."""
        kept: dict[Hashable, ValidCandidate] = {}
        selection, limit = self.selection, self.selection.max_similarity
        for entry in entries:
            if len(kept) == self.top:
                break
            if limit is None or all(entry.similarity(other) <= limit for other in kept.values()):
                index = entry.candidate.index
                kept.setdefault(
                    entry.key(selection.answer_path) if selection.distinct else index, entry
                )
        return list(kept.values())
