"""From scores to the order of the valid candidates."""

from collections.abc import Hashable, Sequence

from shortlist.selection.pool import Pool
from shortlist.types.request import Selection


def rank(pool: Pool, scores: Sequence[float], selection: Selection) -> tuple[int, ...]:
    """Indexes: those that ended by themselves first, then by score, logprob and index."""

    def order(place: int) -> tuple[bool, float, float, int]:
        candidate = pool[place].candidate
        return (
            not candidate.ended_by_itself,
            -scores[place],
            -candidate.scores.logprob,
            candidate.index,
        )

    firsts: dict[Hashable, int] = {}
    for place in sorted(range(len(pool)), key=order):
        identity = pool[place].key(selection.answer_path) if selection.distinct else place
        firsts.setdefault(identity, pool[place].candidate.index)
    return tuple(firsts.values())[: selection.top]
