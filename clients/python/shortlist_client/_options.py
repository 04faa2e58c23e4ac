"""The flat keyword options of a call."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from shortlist_client._examples import Example
from shortlist_client._tools import Tool


class ConstraintOptions(TypedDict, total=False):
    regex: str
    choices: Sequence[str] | Mapping[str, str]
    """The options, or each with what it means."""
    lark: str
    gbnf: str
    kbnf: str
    template: str
    slots: Mapping[str, str | Mapping[str, Any]]
    """Each is "integer", "number", "text" or "verbatim", or one of {"regex": pattern},
    {"choices": [...]} and {"text": {"stop": [...]}}."""
    tools: Sequence[Tool]
    """Beside them, `schema` is for an answer that makes no call."""
    tool_choice: str | Mapping[str, Any]
    """It is "auto", "required", "none", or the name of the one tool to call."""
    parallel_tool_calls: bool
    source: str


class Options(ConstraintOptions, total=False):
    """Each has the meaning of the contract's field of the same name."""

    system: str
    """A system message to put first."""
    raw: bool
    """Sends a string as it is, not through the chat template."""
    continue_final_message: bool
    """The last message is the assistant's, and the answer goes on from it."""
    describe: bool
    n: int
    max_tokens: int
    seed: int
    stop: str | Sequence[str]
    token_logprobs: bool
    top_logprobs: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repeat_penalty: float
    presence_penalty: float
    frequency_penalty: float
    mirostat: Mapping[str, float]
    checks: str | Sequence[str]
    reasoning: bool | int
    """True for the server's budget, or a number of tokens."""
    method: str
    """A selection method's short name, such as "vote"."""
    top: int
    prune: bool
    answer_path: str
    target_surprise: float
    expression: str
    distinct: bool
    fill: bool
    max_similarity: float
    judges: Mapping[str, str]
    """By name: a yes-or-no question about each answer."""
    time_budget: float
    examples: Sequence[Example]
    shots: int
    ranker: Mapping[str, Any]
    """As a task file has it."""
