"""From scores to the order of the valid candidates."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from shortlist.scoring.pool import Pool, ValidCandidate
from shortlist.scoring.repetition import DEGENERATE
from shortlist.types.request import Selection
from shortlist.types.response import Candidate


def rank(pool: Pool, scores: Sequence[float], selection: Selection) -> tuple[int, ...]:
    """Indexes by score, logprob and index. But those that were cut come late, and loops last."""
    score_of = {entry.candidate.index: score for entry, score in zip(pool, scores, strict=True)}
    votes = Counter(bool(e.answer.tool_calls) for e in pool if selection.votes_on_calling)

    def order(entry: ValidCandidate) -> tuple[bool, int, bool, float, float, int]:
        candidate = entry.candidate
        return (
            is_loop(candidate, selection),
            -votes[bool(entry.answer.tool_calls)],
            not candidate.ended_by_itself,
            -score_of[candidate.index],
            -candidate.scores.logprob,
            candidate.index,
        )

    ranked = _different(sorted(pool, key=order), selection)
    if selection.fill:
        # A good one that is like two others can crowd both out. What was counted is still owed.
        counted = sorted(filling(pool, selection), key=order)
        ranked = counted if len(counted) > len(filling(ranked, selection)) else ranked
    return tuple(entry.candidate.index for entry in ranked)


def filling(pool: Pool, selection: Selection) -> list[ValidCandidate]:
    """The first that count towards `top` under `fill`. No score plays a part."""
    sound = (e for e in pool if not (e.candidate.forced_end or is_loop(e.candidate, selection)))
    return _different(sorted(sound, key=lambda entry: entry.candidate.index), selection)


def is_loop(candidate: Candidate, selection: Selection) -> bool:
    return selection.loops_lose and candidate.scores.repetition >= DEGENERATE


def _different(entries: Iterable[ValidCandidate], selection: Selection) -> list[ValidCandidate]:
    """Up to `top` of them, less each that repeats one before it."""
    kept: dict[Hashable, ValidCandidate] = {}
    limit = selection.max_similarity
    for entry in entries:
        if len(kept) == selection.top:
            break
        if limit is None or all(entry.similarity(other) <= limit for other in kept.values()):
            key = entry.key(selection.answer_path) if selection.distinct else entry.candidate.index
            kept.setdefault(key, entry)
    return list(kept.values())
