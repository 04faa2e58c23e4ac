"""POST /v1/chat/completions: its reply."""

from collections.abc import Sequence

from shortlist.api.http.choice_reply import ChoiceReply, Echo, reasoning_field
from shortlist.api.http.fields import Body
from shortlist.api.http.reply import logprob_entries
from shortlist.constraints.kinds import Tools
from shortlist.types.response import Candidate, Delta
from shortlist.types.tools import ToolCall, ToolCallDelta


class ChatReply(ChoiceReply):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def _opening(self, echo: Echo) -> Body:
        return {"delta": {"role": "assistant", "content": ""}}

    def _whole_text(self, candidate: Candidate, echo: Echo) -> Body:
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

    def _logprobs(self, candidate: Candidate, echo: Echo) -> Body:
        return {"content": logprob_entries(candidate)}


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
