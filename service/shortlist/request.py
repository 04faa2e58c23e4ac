"""What a caller asks for. Each field has its name in the proto, and its bounds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from shortlist.bounds import Range
from shortlist.constraints.constraint import Constraint
from shortlist.limits import (
    DEFAULT_MAX_TOKENS,
    DEFAULT_N,
    MAX_N,
    MAX_SHOTS,
    MAX_TIME_BUDGET,
    MAX_TOP_LOGPROBS,
)
from shortlist.scoring.methods import Source, method_row
from shortlist.types.request import AllExamples, Message, Reasoning, Sampling, Selection, size


@dataclass(frozen=True)
class Request:
    prompt: str | tuple[Message, ...]
    continue_final_message: bool = False
    """In the proto, it is the chat's."""
    n: Annotated[int, Range(1, MAX_N)] = DEFAULT_N
    max_tokens: Annotated[int | None, Range(1)] = None
    seed: Annotated[int | None, Range(0, 2**32 - 1)] = None
    stop: tuple[str, ...] = ()
    token_logprobs: bool = False
    top_logprobs: Annotated[int, Range(0, MAX_TOP_LOGPROBS)] = 0
    sampling: Sampling | None = None
    constraint: Constraint | None = None
    describe: bool | None = None
    """In the proto, it is the constraint's."""
    source: str | None = None
    checks: tuple[str, ...] = ()
    reasoning: Reasoning | None = None
    selection: Selection = Selection()  # noqa: RUF009 - it is frozen
    examples: AllExamples = ()
    shots: Annotated[int | None, Range(0, MAX_SHOTS)] = None
    judges: Mapping[str, str] = field(default_factory=dict)
    time_budget: Annotated[float | None, Range(0, MAX_TIME_BUDGET, above=True)] = None
    partials: bool = False
    texts: tuple[str, ...] = ()
    """Those of a RankRequest."""
    usual_max_tokens: int = DEFAULT_MAX_TOKENS
    """Without `max_tokens`, an answer gets these or the room that is left. Only HTTP sets it."""
    counts_reasoning: bool = False
    """Whether `max_tokens` is for the reasoning and the answer together. The same."""
    prompt_ids: tuple[int, ...] = ()
    """A raw prompt as token ids, which are read in place of `prompt`. The same."""
    echo: bool = False
    """Whether the result lists a raw prompt's tokens. Then `max_tokens` may be 0. The same."""

    @property
    def origin(self) -> Source:
        """Of its candidates, once it is validated."""
        return Source.SUPPLIED if self.texts else method_row(self.selection).source

    @property
    def characters(self) -> int:
        """In its prompt."""
        return len(self.prompt) if isinstance(self.prompt, str) else sum(map(size, self.prompt))

    @property
    def question(self) -> tuple[str, str]:
        """The field and the text of the last user's message, or of the raw prompt."""
        if isinstance(self.prompt, str):
            return "text", self.prompt
        users = [(at, m.content) for at, m in enumerate(self.prompt) if m.role == "user"]
        return (f"chat.messages[{users[-1][0]}]", users[-1][1]) if users else ("chat", "")
