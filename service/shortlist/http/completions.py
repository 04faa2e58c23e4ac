"""POST /v1/completions."""

from collections.abc import Sequence
from itertools import accumulate

from shortlist.errors import InvalidRequest
from shortlist.http.body import Body, take
from shortlist.http.reply import Reply, reasoning_field, spelling
from shortlist.types.response import Candidate, Delta, Token


def take_prompt(body: Body) -> str:
    body.setdefault("raw", True)
    if (likeliest := take(body, "logprobs", int)) is not None:
        body |= {"token_logprobs": True, "top_logprobs": likeliest}
    match body.pop("prompt", None):
        case str(prompt) | [str(prompt)]:
            return prompt
    raise InvalidRequest("prompt", "must be one string")


class TextReply(Reply):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def _whole_text(self, candidate: Candidate) -> Body:
        return {"text": candidate.text, **reasoning_field(candidate.reasoning)}

    def _more_text(self, delta: Delta) -> Body:
        return {"text": delta.text, **reasoning_field(delta.reasoning)}

    def _logprobs(self, tokens: Sequence[Token]) -> Body:
        characters = (sum(byte & 0xC0 != 0x80 for byte in token.piece) for token in tokens)
        return {
            "tokens": [spelling(token) for token in tokens],
            "token_logprobs": [token.logprob for token in tokens],
            "top_logprobs": [{spelling(t): t.logprob for t in (*s.likeliest, s)} for s in tokens],
            "text_offset": list(accumulate(characters, initial=0))[:-1],
        }
