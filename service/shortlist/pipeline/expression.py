"""A caller's CEL, which is only ever compiled and run in the sandbox."""

from shortlist.errors import as_refusal
from shortlist.sandbox.calls import Evaluate, Examine, TryExpression
from shortlist.sandbox.lanes import Route
from shortlist.types.answer import Answer
from shortlist.types.outline import Part
from shortlist.types.response import Scores


class SandboxedExpression:
    """Where it breaks a limit, it raises InvalidRequest."""

    def __init__(self, route: Route, field: str, text: str, source: str, *, numeric: bool) -> None:
        self.field = field
        self.text = text
        self._route = route
        self._source = source if "source" in text else ""
        self._trial = TryExpression(field, text, numeric)

    async def compile(self, output: Part) -> None:
        with as_refusal(self.field, "compiling it"):
            await self._route.run(Examine(self._trial, output))

    async def evaluate(self, text: str, answer: Answer, scores: Scores) -> float | str:
        """Its value, or the reason why it has none."""
        call = Evaluate(self._trial, text, answer.value, self._source, scores)
        with as_refusal(self.field, "evaluating it"):
            return await self._route.run(call)
