"""POST /v1/chat/completions."""

from collections.abc import Sequence

from shortlist.errors import InvalidRequest, shorten
from shortlist.http.body import UNSUPPORTED, Body, take
from shortlist.http.reply import Reply, reasoning_field, spelling
from shortlist.types.response import Candidate, Delta, Token

_ECHOED_IN_MESSAGES = {"role", "content", "reasoning_content", "parsed"}


def take_messages(body: Body) -> list[dict[str, str]]:
    if take(body, "logprobs", bool):
        body["token_logprobs"] = True
    budget = take(body, "max_completion_tokens", int)
    if budget is not None and body.setdefault("max_tokens", budget) != budget:
        raise InvalidRequest("max_completion_tokens", "differs from max_tokens; give one of them")
    continues = body.get("continue_final_message", False)
    if take(body, "add_generation_prompt", bool, not continues) is continues:  # vLLM asks for both.
        raise InvalidRequest(
            "add_generation_prompt", "must be the opposite of continue_final_message"
        )
    messages = take(body, "messages", list, [])
    return [_message(f"messages[{place}]", message) for place, message in enumerate(messages)]


def _message(field: str, message: object) -> dict[str, str]:
    if not isinstance(message, dict):
        raise InvalidRequest(field, "must be an object")
    for name, value in message.items():
        if value and name not in _ECHOED_IN_MESSAGES:
            raise InvalidRequest(f"{field}.{shorten(name)}", UNSUPPORTED)
    role, content = message.get("role", ""), message.get("content")
    texts = []
    for part in content if isinstance(content, list) else [{"type": "text", "text": content}]:
        match part:
            case {"type": "text", "text": str(text)}:
                texts.append(text)
            case _:
                raise InvalidRequest(f"{field}.content", "must be a string, or parts of type text")
    return {"role": "system" if role == "developer" else role, "content": "\n".join(texts)}


class ChatReply(Reply):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def _opening(self) -> Body:
        return {"delta": {"role": "assistant", "content": ""}}

    def _whole_text(self, candidate: Candidate) -> Body:
        message = {"role": "assistant", "content": candidate.text}
        return {"message": message | reasoning_field(candidate.reasoning)}

    def _more_text(self, delta: Delta) -> Body:
        return {"delta": {"content": delta.text, **reasoning_field(delta.reasoning)}}

    def _logprobs(self, tokens: Sequence[Token]) -> Body:
        listed = (_entry(t) | {"top_logprobs": [*map(_entry, t.likeliest)]} for t in tokens)
        return {"content": list(listed)}


def _entry(token: Token) -> Body:
    return {"token": spelling(token), "logprob": token.logprob, "bytes": list(token.piece)}
