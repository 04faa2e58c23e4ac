"""Measures what a step costs on this machine, from the steps that are taken anyway."""

from collections import deque
from statistics import median

from shortlist.model.protocol import StepCost

# The first rows hide behind the wait for the weights, and would make all rows look cheap.
_FEW_ROWS, _MANY_ROWS = range(3, 8), range(10, 33)
_REMEMBERED = 31
_FIRST_ESTIMATE = StepCost(0.012, 0.003)
_FEWEST_ROWS_A_PASS, _MOST_ROWS_A_PASS = 1.0, 32.0


class StepTimer:
    """Draws a line through two medians, which the odd stalled step does not move."""

    def __init__(self) -> None:
        self.cost = _FIRST_ESTIMATE
        self._few: deque[tuple[int, float]] = deque(maxlen=_REMEMBERED)
        self._many: deque[tuple[int, float]] = deque(maxlen=_REMEMBERED)

    def note(self, rows: int, seconds: float) -> None:
        if rows not in _FEW_ROWS and rows not in _MANY_ROWS:
            return
        (self._few if rows in _FEW_ROWS else self._many).append((rows, seconds))
        if self._few and self._many:
            (few, quick), (many, slow) = _middle(self._few), _middle(self._many)
            seconds_per_token = (slow - quick) / (many - few)
            seconds_per_token = max(seconds_per_token, quick / (few + _MOST_ROWS_A_PASS))
            seconds_per_token = min(seconds_per_token, quick / (few + _FEWEST_ROWS_A_PASS))
            self.cost = StepCost(quick - few * seconds_per_token, seconds_per_token)


def _middle(steps: deque[tuple[int, float]]) -> tuple[float, float]:
    return median(rows for rows, _ in steps), median(seconds for _, seconds in steps)
