"""A caller's CEL, which is only ever compiled and run in the sandbox."""

from shortlist.errors import InvalidRequest
from shortlist.limits import VERDICT_SECONDS
from shortlist.sandbox.calls import Evaluate, TryExpression
from shortlist.sandbox.pool import LimitExceeded, Sandbox
from shortlist.types.answer import Answer
from shortlist.types.response import Scores


class SandboxedExpression:
    def __init__(
        self, sandbox: Sandbox, field: str, text: str, source: str, *, numeric: bool
    ) -> None:
        self.field = field
        self.text = text
        self._sandbox = sandbox
        self._source = source
        self._trial = TryExpression(field, text, numeric)

    async def compile(self) -> None:
        """Raises InvalidRequest."""
        try:
            await self._sandbox.run(self._trial, VERDICT_SECONDS)
        except LimitExceeded as error:
            raise InvalidRequest(self.field, f"compiling it {error}") from None

    async def evaluate(self, text: str, answer: Answer, scores: Scores) -> float | str:
        """Its value, or the reason why it has none."""
        call = Evaluate(self._trial, text, answer.value, self._source, scores)
        try:
            return await self._sandbox.run(call, VERDICT_SECONDS)
        except LimitExceeded as error:
            return f"it {error}"
