"""Has a reranker score each different text against the prompt."""

import asyncio
from collections.abc import Sequence

from shortlist.errors import InvalidRequest
from shortlist.model.protocol import EncoderInput
from shortlist.model.vocabulary import RefusedText
from shortlist.prompt.fitting import blaming
from shortlist.request import Request
from shortlist.scoring.pool import Pool, Score, ValidCandidate
from shortlist.scoring.scorer import Scorer, ScoringContext

_QUERY_SHARE = 0.75
"""The most of the reranker's room that the prompt may take."""
_ONE_CANDIDATE = "the reranker has only one candidate to choose from; set n, or leave it out"


class Relevance(Scorer):
    """A prompt that is too long loses its middle, since a question may come first or last."""

    name = "relevance"
    option = "selection.reranker"
    uses_model = True
    is_reported = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._inputs: dict[str, EncoderInput] = {}
        self._scores: dict[str, float | None] = {}
        """None if the time budget ran out first."""

    async def prepare(self, context: ScoringContext) -> None:
        await super().prepare(context)
        request, reranker = self.request, context.call.team.reranker
        question = request.question
        assert reranker
        if not question.text.strip():
            raise InvalidRequest(self.option, "needs a user's message, which is its query")
        if not (request.n or request.texts or request.checks):
            context.call.warnings.append(_ONE_CANDIDATE)
        self._framing = framing = reranker.framing
        with blaming(question.field):
            most = int(_QUERY_SHARE * framing.room)
            self._query = await asyncio.to_thread(framing.read_ends, question.text, most)
        self._cut = (
            f"{reranker.info.name} takes {framing.max_tokens} tokens, so it read only part of"
        )
        if not self._query.is_whole:
            context.call.warnings.append(f"{self._cut} the prompt: its start and its end")

    async def problem_with(self, entry: ValidCandidate) -> str:
        if (text := _text_of(entry)) not in self._inputs:
            try:
                read = await asyncio.to_thread(self._framing.read, text)
            except RefusedText as error:
                return f"the reranker cannot read it, as it {error}"
            self._inputs[text] = self._framing.after_query(self._query.tokens, read)
        return ""

    async def score(self, pool: Pool) -> list[Score]:
        texts = [*map(_text_of, pool)]
        if unread := [text for text in dict.fromkeys(texts) if text not in self._scores]:
            await self._read(unread)
        return [Score(self._scores[text]) for text in texts]

    def report(self, pool: Pool) -> Pool:
        return [entry.reporting(relevance=entry.scores[self.name].value) for entry in pool]

    async def _read(self, texts: Sequence[str]) -> None:
        call, inputs = self.context.call, [self._inputs[text] for text in texts]
        self._scores |= zip(texts, await call.rerank(inputs), strict=True)
        warning = f"{self._cut} a long answer beside the prompt"
        if any(each.is_truncated for each in inputs) and warning not in call.warnings:
            call.warnings.append(warning)


def _text_of(entry: ValidCandidate) -> str:
    """Tool calls are spelled out plainly, and not in the model's own notation."""
    calls = (f"{call.name} {call.arguments}" for call in entry.answer.tool_calls)
    return "\n".join([entry.answer.shown(entry.candidate.text), *calls]).strip()
