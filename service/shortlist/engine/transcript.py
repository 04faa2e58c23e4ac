"""One path down the token tree, as far as the stopping rule and the stream have seen it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from shortlist.engine.segment import Segment
from shortlist.engine.task import FinishedBranch, Overruled
from shortlist.types.response import Finish, Scores, Token

_LARGEST_EXPONENT = 700.0


@dataclass(frozen=True, eq=False, slots=True)
class Transcript:
    tip: Segment
    tokens: tuple[Token, ...] = ()
    overruled: tuple[Overruled, ...] = ()
    text: str = ""
    reasoning: str = ""

    @property
    def indexes(self) -> Sequence[int]:
        return self.tip.indexes

    @property
    def logprob(self) -> float:
        return self.tip.logprob

    def then(self, segment: Segment) -> "Transcript":
        return Transcript(
            segment,
            self.tokens + segment.tokens,
            self.overruled + segment.overruled,
            self.text + segment.text,
            self.reasoning + segment.reasoning,
        )

    def finished(self, finish: Finish, *, is_late: bool) -> FinishedBranch:
        tip, count = self.tip, max(1, len(self.tokens))
        return FinishedBranch(
            indexes=tip.indexes,
            text=self.text,
            reasoning=self.reasoning,
            finish=finish,
            error=tip.error,
            is_late=is_late,
            reasoning_tokens=tip.reasoning_tokens,
            reasoning_cut=tip.reasoning_cut,
            tokens=self.tokens,
            overruled=self.overruled,
            scores=Scores(
                logprob=tip.logprob,
                perplexity=math.exp(min(-tip.logprob / count, _LARGEST_EXPONENT)),
                self_certainty=tip.certainty / count,
                constraint_logprob=tip.log_mass_allowed,
            ),
        )
