"""A caller's CEL, which is only ever compiled and run in the sandbox."""

from shortlist.errors import as_refusal
from shortlist.request import Request
from shortlist.sandbox.calls import Evaluate, Examine, TryExpression
from shortlist.sandbox.sandbox import Route
from shortlist.types.answer import Answer
from shortlist.types.outline import Part
from shortlist.types.response import Scores

OWN_SCORES = ("logprob", "perplexity", "self_certainty", "constraint_logprob", "repetition")
"""Those that are known as soon as a candidate ends, and so all that a check can read."""

_NUMBER = Part("number")


class SandboxedExpression:
    """A check, or the selection's expression. Where it breaks a limit, it raises InvalidRequest."""

    def __init__(
        self, route: Route, field: str, text: str, request: Request, *, numeric: bool
    ) -> None:
        self.field = field
        self.text = text
        self._route = route
        self._request = request
        self._source = ""
        self._trial = TryExpression(field, text, numeric)

    async def compile(self, output: Part) -> None:
        scores = dict.fromkeys(OWN_SCORES, _NUMBER)
        if self._trial.numeric and not self._request.selection.fill:
            scores["agreement"] = _NUMBER
        if self._trial.numeric and self._request.judges:
            scores["judges"] = Part(None, dict.fromkeys(self._request.judges, _NUMBER))
        with as_refusal(self.field, "compiling it"):
            reads = await self._route.run(Examine(self._trial, output, Part(None, scores)))
        self._source = (self._request.source or "") if reads.source else ""

    async def evaluate(self, text: str, answer: Answer, scores: Scores) -> float | str:
        """Its value, or the reason why it has none."""
        known = {name: score for name, score in vars(scores).items() if score not in (None, {})}
        call = Evaluate(self._trial, answer.shown(text), answer.value, self._source, known)
        with as_refusal(self.field, "evaluating it"):
            return await self._route.run(call)
