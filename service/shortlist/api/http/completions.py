"""POST /v1/completions: its reply."""

from itertools import accumulate

from shortlist.api.http.choice_reply import ChoiceReply, Echo, reasoning_field
from shortlist.api.http.fields import Body
from shortlist.api.http.reply import spelling, written_tokens
from shortlist.types.response import Candidate, Delta, Token


class TextReply(ChoiceReply):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def _opening(self, echo: Echo) -> Body | None:
        return {"text": echo.text} if echo.text else None

    def _whole_text(self, candidate: Candidate, echo: Echo) -> Body:
        return {"text": echo.text + candidate.text, **reasoning_field(candidate.reasoning)}

    def _more_text(self, delta: Delta) -> Body:
        return {"text": delta.text, **reasoning_field(delta.reasoning)}

    def _logprobs(self, candidate: Candidate, echo: Echo) -> Body:
        """With `echo`, an end token is listed too: graders ask for one token, and cut it off."""
        answer = candidate.tokens if echo.tokens else written_tokens(candidate)
        tokens, unscored = [*echo.tokens, *answer], [None] if echo.tokens else []
        scored = tokens[len(unscored) :]  # Nothing predicts a prompt's first token.
        lengths = [_characters(token.piece or token.name.encode()) for token in echo.tokens]
        start = len(echo.text) - sum(lengths)  # A tokenizer may put BOS or a space before the text.
        lengths += [_characters(token.piece) for token in answer]
        return {
            "tokens": [*map(spelling, tokens)],
            "token_logprobs": [*unscored, *(token.logprob for token in scored)],
            "top_logprobs": [*unscored, *map(_likeliest, scored)],
            "text_offset": [max(offset, 0) for offset in accumulate(lengths, initial=start)][:-1],
        }


def _characters(piece: bytes) -> int:
    """Those that start in it."""
    return sum(byte & 0xC0 != 0x80 for byte in piece)


def _likeliest(token: Token) -> dict[str, float]:
    """With the token itself. Of two that are spelled alike, the likelier is kept."""
    listed: dict[str, float] = {}
    for each in (*token.likeliest, token):
        listed.setdefault(spelling(each), each.logprob)
    return listed
