"""What a caller asks for. gRPC and HTTP both parse into these types.

Each field has its name in the proto, which documents it, and declares its own range. None stands
for a field that the caller left out.
"""

from collections.abc import Hashable, Iterable, Mapping, Sized
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, NamedTuple, Protocol

from shortlist import limits
from shortlist.constraints.constraint import Kind
from shortlist.constraints.tools.constraint import Tools
from shortlist.errors import InvalidRequest
from shortlist.limits import Range, require_at_most
from shortlist.types.response import ModelKind
from shortlist.types.tools import ToolCall

ARGUMENTS_FIELD = "chat.template_arguments"
KEEPS_EVERY_TOKEN = {"top_k": 0, "top_p": 1, "min_p": 0}
"""The sampling options that mirostat replaces, each with the value at which it does nothing."""
READER_FIELD = "selection.ranker.reader"
READER_VERSION = 1
EMBEDDING, STATES, WORDS = CLASSIFIER_INPUTS = "embedding", "states", "words"

_NOTATION_CHARACTERS = 24
_KINDS_OF_DATA = ("json_schema", "template", "choices")


@dataclass(frozen=True)
class Message:
    role: str
    content: str
    name: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    reasoning: str = ""


def characters_in(said: str | Message) -> int:
    """The length of a text or a message, with an allowance for the notation of tool calls."""
    if isinstance(said, str):
        return len(said)
    calls = (len(call.name + call.arguments) + _NOTATION_CHARACTERS for call in said.tool_calls)
    return len(said.content) + sum(calls) + _NOTATION_CHARACTERS * bool(said.tool_call_id)


Examples = tuple[tuple[str, str | Message], ...]
"""Inputs with their outputs. An output that calls tools is a whole message."""


class AllExamples(Sized, Iterable[tuple[str, str]], Hashable, Protocol):
    """A request's examples, in whatever form is quickest to pass on, hash and compare."""


@dataclass(frozen=True)
class Mirostat:
    tau: Annotated[float, Range(0, 100, above=True)] = 5.0
    eta: Annotated[float, Range(0, 1, above=True)] = 0.1


@dataclass(frozen=True)
class Sampling:
    temperature: Annotated[float | None, Range(0, limits.MAX_TEMPERATURE)] = None
    top_k: Annotated[int | None, Range(0)] = None
    top_p: Annotated[float | None, limits.TOP_P_RANGE] = None
    min_p: Annotated[float | None, limits.MIN_P_RANGE] = None
    repeat_penalty: Annotated[float | None, limits.REPEAT_PENALTY_RANGE] = None
    presence_penalty: Annotated[float | None, Range(-100, 100)] = None
    frequency_penalty: Annotated[float | None, Range(-100, 100)] = None
    mirostat: Mirostat | None = None


@dataclass(frozen=True)
class Reasoning:
    max_tokens: Annotated[int, Range(1)] = limits.DEFAULT_REASONING_TOKENS


@dataclass(frozen=True)
class Escalate:
    model: str
    below: Annotated[float, Range(0, 1)] = 0.0


@dataclass(frozen=True)
class Tagger:
    fields: tuple[str, ...]
    weights: bytes


@dataclass(frozen=True)
class Classifier:
    field: str
    values: tuple[str, ...]
    inputs: tuple[str, ...]
    weights: bytes


@dataclass(frozen=True)
class Reader:
    weights: Mapping[str, float]
    version: int = 0
    tagger: Tagger | None = None
    classifiers: tuple[Classifier, ...] = ()

    @property
    def fields(self) -> set[str]:
        tagged = self.tagger.fields if self.tagger else ()
        return {*tagged, *(each.field for each in self.classifiers)}

    @property
    def inputs(self) -> set[str]:
        """All that it reads, of CLASSIFIER_INPUTS."""
        named = {name for each in self.classifiers for name in each.inputs}
        return named | {STATES} if self.tagger else named


@dataclass(frozen=True)
class Ranker:
    weights: Mapping[str, float]
    version: int = 0
    model: str = ""
    model_digest: str = ""
    n: Annotated[int, Range(0, limits.MAX_N)] = 0
    encoder: str = ""
    encoder_digest: str = ""
    reader: Reader | None = None


@dataclass(frozen=True)
class Selection:
    method: str | None = None
    """The name of the scorer to rank by, such as "vote"."""
    top: Annotated[int | None, Range(1)] = None
    prune: bool = False
    answer_path: str | None = None
    target_surprise: Annotated[float | None, Range(0, 100)] = None
    expression: str | None = None
    distinct: bool = False
    ranker: Ranker | None = None
    fill: bool = False
    max_similarity: Annotated[float | None, Range(0, 1)] = None
    reranker: str | None = None

    @property
    def early_stop(self) -> str | None:
        """The field that lets the call stop before every candidate has ended, if one is set."""
        return "selection.prune" if self.prune else "selection.fill" if self.fill else None


class Question(NamedTuple):
    """The last message of the user, or the raw prompt."""

    field: str
    text: str


@dataclass(frozen=True)
class Request:
    prompt: str | tuple[Message, ...]
    n: Annotated[int | None, Range(1, limits.MAX_N)] = None
    max_tokens: Annotated[int | None, Range(1)] = None
    seed: Annotated[int | None, Range(0, 2**32 - 1)] = None
    stop: tuple[str, ...] = ()
    token_logprobs: bool = False
    top_logprobs: Annotated[int, Range(0, limits.MAX_TOP_LOGPROBS)] = 0
    sampling: Sampling | None = None
    constraint: Kind | None = None
    source: str | None = None
    checks: tuple[str, ...] = ()
    reasoning: Reasoning | None = None
    selection: Selection = Selection()
    examples: AllExamples = ()
    shots: Annotated[int | None, Range(0, limits.MAX_SHOTS)] = None
    judges: Mapping[str, str] = field(default_factory=dict)
    time_budget: Annotated[float | None, Range(0, limits.MAX_TIME_BUDGET, above=True)] = None
    partials: bool = False
    model: str = ""
    judge_model: str = ""
    escalate: Escalate | None = None
    encoder: str = ""
    sample_below: Annotated[float | None, Range(0, 1)] = None

    # The proto has these in Chat, Constraint and RankRequest.
    continue_final_message: bool = False
    date: str = ""
    template_arguments: str = ""
    tools: Tools | None = None
    describe: bool | None = None
    texts: tuple[str, ...] = ()

    # The proto has these in ExtractRequest.
    document: str | None = None
    piece_tokens: Annotated[int | None, Range(limits.FEWEST_PIECE_TOKENS)] = None
    overlap_tokens: Annotated[int | None, Range(0)] = None

    is_piece: bool = False
    """Whether the question is one piece of a document, so that many such requests will follow."""

    # Only HTTP sets these.
    counts_reasoning: bool = False
    """Whether `max_tokens` covers the reasoning as well as the answer."""
    prompt_ids: tuple[int, ...] = ()
    """A raw prompt as token ids, which replace `prompt`."""
    echo: bool = False
    """Whether the result lists the tokens of a raw prompt. `max_tokens` may then be 0."""
    may_fall_back: bool = True
    """Whether a plain call may add samples. A stream in OpenAI's form has no place for them."""

    @property
    def samples(self) -> int:
        return self.n or limits.DEFAULT_N

    @property
    def reader(self) -> Reader | None:
        return self.selection.ranker.reader if self.selection.ranker else None

    @property
    def is_plain(self) -> bool:
        """Whether the call wants the model's best answer, and not a random one.

        Such a call has a format for data, and names nothing that has to do with sampling.
        """
        if self.n or self.seed is not None or self.sampling or self.reasoning or self.texts:
            return False
        if self.tools:
            return self.tools.required or bool(self.tools.answer_schema)
        return self.constraint is not None and self.constraint.kind in _KINDS_OF_DATA

    @property
    def format(self) -> Kind | Tools | None:
        """What the answer is held to. A request has a constraint or tools, and never both."""
        return self.constraint or self.tools

    @property
    def characters(self) -> int:
        """The length of the prompt, but for earlier reasoning, which a template may leave out."""
        if isinstance(self.prompt, str):
            return len(self.prompt)
        return sum(map(characters_in, self.prompt)) + len(self.template_arguments)

    @cached_property
    def question(self) -> Question:
        if isinstance(self.prompt, str):
            return Question("text", self.prompt)
        users = [(at, m.content) for at, m in enumerate(self.prompt) if m.role == "user"]
        if not users:
            return Question("chat", "")
        return Question(f"chat.messages[{users[-1][0]}]", users[-1][1])

    @cached_property
    def source_text(self) -> str:
        """The source that the caller gave, or else the question.

        Raises InvalidRequest if the question cannot be a source, so read it only where needed.
        """
        if self.source is not None:
            return self.source
        if self.prompt_ids:
            problem = "is token ids, which cannot be the source; give a `source`"
            raise InvalidRequest("prompt_ids", problem)
        size, unit = len(self.question.text.encode()), "bytes, and serves as the source"
        require_at_most(self.question.field, size, limits.MAX_SOURCE_BYTES, unit)
        return self.question.text


@dataclass(frozen=True)
class EncodeRequest:
    """A call to Embed, or with a query, to Rerank."""

    texts: tuple[str, ...]
    query: str | None = None
    model: str = ""
    truncate: bool = False

    @property
    def kind(self) -> ModelKind:
        return ModelKind.EMBEDDER if self.query is None else ModelKind.RERANKER
