"""Scorers that a caller writes in CEL: the checks, and the expression to rank by.

CEL is only ever compiled and run in the sandbox. If it breaks a limit there, the call is refused.
"""

from abc import abstractmethod
from collections.abc import Mapping, Set
from contextlib import suppress

from shortlist.errors import InvalidRequest, as_refusal, shorten
from shortlist.request import Request
from shortlist.sandbox.calls import CelProgram, Evaluate, Examine, Reads
from shortlist.scoring.pool import Pool, Score, ValidCandidate
from shortlist.scoring.scorer import Needs, Readable, Scorer, ScoringContext
from shortlist.types.constraint import Part

_NUMBER = Part("number")


class _Cel(Scorer):
    may_reject = True
    is_readable = False

    def __init__(self, request: Request, program: CelProgram) -> None:
        super().__init__(request)
        self._program = program
        self._source = ""

    async def prepare(self, context: ScoringContext) -> None:
        """Refuses a mistake that can be seen now, and finds out which scores are read."""
        await super().prepare(context)
        problems = {name: self._problem(score) for name, score in context.readable.items()}
        allowed = {name for name, problem in problems.items() if not problem}
        try:
            reads = await self._examine(allowed)
        except InvalidRequest:
            # If the program only reads a score that it may not, we can give a better reason.
            wanted: Set[str] = frozenset()
            with suppress(InvalidRequest):
                wanted = (await self._examine(problems.keys())).scores
            for name in sorted(wanted & (problems.keys() - allowed)):
                problem = f"scores.{name} {problems[name]}"
                raise InvalidRequest(self._program.field, problem) from None
            raise
        self.reads = allowed if reads.any_score else allowed & reads.scores
        self._source = self.request.source_text if reads.source else ""

    async def score(self, pool: Pool) -> list[Score]:
        return [self._score(entry, await self._evaluate(entry)) for entry in pool]

    def _problem(self, score: Readable) -> str:
        """Why this program may not read the score, if it may not."""
        return score.problem

    async def _examine(self, names: Set[str]) -> Reads:
        scores = {
            name: Part(None, dict.fromkeys(score.parts, _NUMBER)) if score.parts else _NUMBER
            for name, score in self.context.readable.items()
            if name in names
        }
        examine = Examine(self._program, self.context.prepared.outline.output, Part(None, scores))
        with as_refusal(self._program.field, "compiling it"):
            return await self.context.call.sandbox.run(examine)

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

    def __init__(self, request: Request, place: int) -> None:
        field, text = f"checks[{place}]", request.checks[place]
        super().__init__(request, CelProgram(field, text, numeric=False))
        self._label = f"{field} `{shorten(text, 200)}`"

    def _problem(self, score: Readable) -> str:
        if score.needs is not Needs.CANDIDATE:
            return "depends on which candidates pass the checks, so a check cannot read it"
        return score.problem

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
        super().__init__(request, CelProgram(self.option, text, numeric=True))

    def _score(self, entry: ValidCandidate, outcome: float | str) -> Score:
        if not isinstance(outcome, str):
            return Score(outcome)
        if self._ran_out_of_time(entry):
            return Score()
        return Score(rejection=f"{self.option} could not be evaluated: {outcome}")
