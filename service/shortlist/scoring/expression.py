"""Scorers that a caller writes in CEL: the checks, and the expression to rank by.

CEL is only ever compiled and run in the sandbox. If it breaks a limit there, the call is refused.
"""

from abc import abstractmethod
from collections.abc import Mapping

from shortlist.errors import as_refusal, shorten
from shortlist.request import Request
from shortlist.sandbox.calls import Evaluate, Examine, TryExpression
from shortlist.scoring.pool import Pool, Score, ValidCandidate
from shortlist.scoring.scorer import Needs, Scorer, ScoringContext
from shortlist.types.constraint import Part

_NUMBER = Part("number")


class _Cel(Scorer):
    may_reject = True
    is_readable = False
    may_read_the_pool = True

    def __init__(self, request: Request, program: TryExpression) -> None:
        super().__init__(request)
        self._program = program
        self._source = ""

    async def prepare(self, context: ScoringContext) -> None:
        """Refuses a mistake that can be seen now, and finds out which scores are read."""
        await super().prepare(context)
        readable = {
            name: Part(None, dict.fromkeys(parts, _NUMBER)) if parts else _NUMBER
            for name, (needs, parts) in context.readable.items()
            if self.may_read_the_pool or needs is Needs.CANDIDATE
        }
        examine = Examine(self._program, context.prepared.outline.output, Part(None, readable))
        with as_refusal(self._program.field, "compiling it"):
            reads = await context.call.sandbox.run(examine)
        self.reads = readable.keys() if reads.any_score else readable.keys() & reads.scores
        self._source = self.request.source_text if reads.source else ""

    async def score(self, pool: Pool) -> list[Score]:
        return [self._score(entry, await self._evaluate(entry)) for entry in pool]

    @abstractmethod
    def _score(self, entry: ValidCandidate, outcome: float | str) -> Score:
        """`outcome` is the program's value, or the reason why it has none."""

    def _ran_out_of_time(self, entry: ValidCandidate) -> bool:
        return any(entry.scores[name].value is None for name in self.reads)

    async def _evaluate(self, entry: ValidCandidate) -> float | str:
        scores: dict[str, float | Mapping[str, float]] = {}
        for name in self.reads:
            if (score := entry.scores[name]).parts and self.context.readable[name].parts:
                scores[name] = score.parts
            elif score.value is not None:
                scores[name] = score.value
        text, output = entry.answer.shown(entry.candidate.text), entry.answer.value
        evaluate = Evaluate(self._program, text, output, self._source, scores)
        with as_refusal(self._program.field, "evaluating it"):
            return await self.context.call.sandbox.run(evaluate)


class Check(_Cel):
    """Rejects the candidates for which one of the request's checks is false."""

    name = "check"
    may_read_the_pool = False  # Checks decide which candidates are in the pool.

    def __init__(self, request: Request, place: int) -> None:
        field, text = f"checks[{place}]", request.checks[place]
        super().__init__(request, TryExpression(field, text, numeric=False))
        self._label = f"{field} `{shorten(text, 200)}`"

    def _score(self, entry: ValidCandidate, outcome: float | str) -> Score:
        if not isinstance(outcome, str):
            return Score(1.0) if outcome else Score(rejection=f"{self._label} is false")
        cause = "the time_budget ran out first" if self._ran_out_of_time(entry) else outcome
        return Score(rejection=f"{self._label} could not be evaluated: {cause}")


class Expression(_Cel):
    """The caller's own formula. A candidate on which it cannot be evaluated is rejected."""

    name = "expression"
    option = "selection.expression"

    def __init__(self, request: Request) -> None:
        text = request.selection.expression or ""
        super().__init__(request, TryExpression(self.option, text, numeric=True))

    def _score(self, entry: ValidCandidate, outcome: float | str) -> Score:
        if not isinstance(outcome, str):
            return Score(outcome)
        if self._ran_out_of_time(entry):
            return Score()
        return Score(rejection=f"{self.option} could not be evaluated: {outcome}")
