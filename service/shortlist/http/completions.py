"""POST /v1/completions."""

from collections.abc import Sequence
from itertools import accumulate

from shortlist.errors import InvalidRequest
from shortlist.http.body import Asked
from shortlist.http.choice_reply import ChoiceReply, reasoning_field
from shortlist.http.fields import Body, take
from shortlist.http.reply import spelling
from shortlist.types.response import Candidate, Delta, Token


def take_prompts(body: Body) -> Asked:
    body.setdefault("raw", True)
    if (likeliest := take(body, "logprobs", int)) is not None:
        body |= {"token_logprobs": True, "top_logprobs": likeliest}
    match body.pop("prompt", None):
        case str(prompt):
            return Asked([prompt])
        case [*prompts] if prompts and all(isinstance(prompt, str) for prompt in prompts):
            return Asked(prompts)
    raise InvalidRequest("prompt", "must be a string, or a list of strings")


class TextReply(ChoiceReply):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def _whole_text(self, candidate: Candidate) -> Body:
        return {"text": candidate.text, **reasoning_field(candidate.reasoning)}

    def _more_text(self, delta: Delta) -> Body:
        return {"text": delta.text, **reasoning_field(delta.reasoning)}

    def _logprobs(self, tokens: Sequence[Token]) -> Body:
        tokens = [token for token in tokens if token.piece]
        characters = (sum(byte & 0xC0 != 0x80 for byte in token.piece) for token in tokens)
        return {
            "tokens": [spelling(token) for token in tokens],
            "token_logprobs": [token.logprob for token in tokens],
            "top_logprobs": [{spelling(t): t.logprob for t in (*s.likeliest, s)} for s in tokens],
            "text_offset": list(accumulate(characters, initial=0))[:-1],
        }
