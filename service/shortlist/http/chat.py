"""POST /v1/chat/completions."""

from collections.abc import Sequence

from shortlist.constraints.kinds import Tools
from shortlist.errors import InvalidRequest, shorten
from shortlist.http.body import Asked
from shortlist.http.choice_reply import ChoiceReply, reasoning_field
from shortlist.http.fields import UNSUPPORTED, Body, role_of, take, text_of
from shortlist.http.reply import logprob_entries
from shortlist.types.response import Candidate, Delta, Token
from shortlist.types.tools import ToolCall, ToolCallDelta

_PASSED_ON = ("name", "tool_calls", "tool_call_id")
_ECHOED = {"reasoning_content", "reasoning", "refusal", "parsed", "provider_specific_fields"}
"""Clients send back all that they got of an earlier answer."""
_KNOWN = {"role", "content", "cache_control", *_PASSED_ON, *_ECHOED}


def take_messages(body: Body) -> Asked:
    if take(body, "logprobs", bool):
        body["token_logprobs"] = True
    continues = body.get("continue_final_message", False)
    if take(body, "add_generation_prompt", bool, not continues) is continues:  # vLLM asks for both.
        raise InvalidRequest(
            "add_generation_prompt", "must be the opposite of continue_final_message"
        )
    body.setdefault("parallel_tool_calls", True)
    messages = enumerate(take(body, "messages", list, []))
    return Asked([[_message(f"messages[{place}]", message) for place, message in messages]])


def _message(field: str, message: object) -> Body:
    if not isinstance(message, dict):
        raise InvalidRequest(field, "must be an object")
    for name, value in message.items():
        if value and name not in _KNOWN:
            raise InvalidRequest(f"{field}.{shorten(name)}", UNSUPPORTED)
    role, content = role_of(message), message.get("content")
    text = "" if content is None and role == "assistant" else text_of(f"{field}.content", content)
    return {"role": role, "content": text} | {name: message.get(name) for name in _PASSED_ON}


class ChatReply(ChoiceReply):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def _opening(self) -> Body:
        return {"delta": {"role": "assistant", "content": ""}}

    def _whole_text(self, candidate: Candidate) -> Body:
        content: str | None = candidate.text
        if isinstance(self._request.constraint, Tools) and not (content and candidate.valid):
            content = None
        message = {"role": "assistant", "content": content, "refusal": None}
        message |= _refusal(candidate) | _calls(candidate.tool_calls)
        return {"message": message | reasoning_field(candidate.reasoning)}

    def _more_text(self, delta: Delta) -> Body:
        said = {"content": delta.text, **reasoning_field(delta.reasoning)}
        return {"delta": said | _calls(delta.tool_calls)}

    def _last_text(self, candidate: Candidate) -> Body:
        return {"delta": {"content": "", **_refusal(candidate)}}

    def _logprobs(self, tokens: Sequence[Token]) -> Body:
        return {"content": logprob_entries(tokens)}


def _refusal(candidate: Candidate) -> Body:
    return {} if candidate.valid else {"refusal": candidate.invalid_reason}


def _calls(calls: Sequence[ToolCall | ToolCallDelta]) -> Body:
    return {"tool_calls": [*map(_call, calls)]} if calls else {}


def _call(call: ToolCall | ToolCallDelta) -> Body:
    written: Body = {"index": call.index} if isinstance(call, ToolCallDelta) else {}
    if not call.name:
        return written | {"function": {"arguments": call.arguments}}
    function = {"name": call.name, "arguments": call.arguments}
    return written | {"id": call.id, "type": "function", "function": function}
