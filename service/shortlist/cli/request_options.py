"""The options that describe a request, for each command that makes one."""

import json
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import typer
from google.protobuf.json_format import MessageToDict

from shortlist import limits
from shortlist.errors import SetupError, shorten
from shortlist.text_files import read_lines, read_text, read_trimmed
from shortlist.workflows.items import Input
from shortlist_client import build_request

if TYPE_CHECKING:
    from shortlist.workflows.tasks import Task

Options = dict[str, Any]


def _option(panel: str, meaning: str, *names: str, usual: object = None) -> Any:
    """`usual` is the server's default, for the help. Importing `request` for it would be slow."""
    shown = usual is not None and str(usual)
    return typer.Option(*names, help=meaning, rich_help_panel=panel, show_default=shown)


def _or(usual: object) -> str:
    return f"the model's own, or {usual}"


_format, _sample = partial(_option, "Format"), partial(_option, "Sampling")
_select, _learn = partial(_option, "Selection"), partial(_option, "Learning")
_cut, _other = partial(_option, "Documents"), partial(_option, "Other models, each by its name")
_JSON_KINDS = ("schema", "template", "tools", "template_arguments")
_IRREGULAR_FLAGS = {
    **{"n": "-n", "choices": "--choice", "checks": "--check", "judges": "--judge"},
    **{"token_logprobs": "--logprobs", "slots": "--template", "mirostat": "--mirostat-tau"},
}


@dataclass(frozen=True)
class RequestOptions:
    """One field per flag, named as the client's flat option.

    A flag that is not given is not sent, so that a task's own value holds.
    """

    system: Annotated[str | None, typer.Option(help="A system message.")] = None
    system_file: Annotated[Path | None, typer.Option(help="The same, from a file.")] = None
    raw: Annotated[bool, typer.Option("--raw", help="Skip the chat template.")] = False
    continue_final_message: Annotated[
        bool,
        typer.Option(
            "--continue-final-message", help="Go on from the assistant's last of `messages`."
        ),
    ] = False
    date: Annotated[
        str | None, typer.Option(help="YYYY-MM-DD, for the chat template.", show_default="today")
    ] = None
    template_arguments: Annotated[
        str | None, typer.Option(help="The chat template's other variables: JSON, or its file.")
    ] = None

    task: Annotated[Path | None, _learn("A file from `fit`. Other options override it.")] = None
    examples: Annotated[Path | None, _learn("Labelled items; the nearest go in as turns.")] = None
    shots: Annotated[int | None, _learn("How many of them.", usual=limits.DEFAULT_SHOTS)] = None
    ranker: Annotated[Path | None, _learn("A task file, to take only its ranker from.")] = None
    sample_below: Annotated[
        float | None,
        _learn(
            "Sample beside a task's reader if it is less sure than this: 0 is never, 1 always.",
            usual="what `fit` finds best",
        ),
    ] = None

    schema: Annotated[str | None, _format("A JSON Schema: a file, or the JSON itself.")] = None
    regex: Annotated[str | None, _format("A regular expression.")] = None
    regex_file: Annotated[Path | None, _format("The same, from a file.")] = None
    choices: Annotated[list[str] | None, _format("An allowed answer; repeat it.", "--choice")] = (
        None
    )
    choices_file: Annotated[Path | None, _format("The same, one per line.")] = None
    choice_descriptions: Annotated[
        list[str] | None, _format("CHOICE=WHAT IT MEANS; repeat it.", "--choice-description")
    ] = None
    lark: Annotated[Path | None, _format("A Lark grammar file.")] = None
    gbnf: Annotated[Path | None, _format("A GBNF grammar file.")] = None
    kbnf: Annotated[Path | None, _format("A KBNF grammar file.")] = None
    template: Annotated[str | None, _format("JSON with `format` and `slots`, or its file.")] = None
    tools: Annotated[str | None, _format("A JSON list of tools, or its file.")] = None
    tool_choice: Annotated[
        str | None, _format("auto, required, none, or a tool's name.", usual="auto")
    ] = None
    parallel_tool_calls: Annotated[
        bool, _format("Allow several calls in an answer.", "--parallel-tool-calls")
    ] = False
    describe: Annotated[
        bool | None,
        _format(
            "Tell the model the format.",
            "--describe/--no-describe",
            usual="on for a schema, choices or tools",
        ),
    ] = None
    source: Annotated[str | None, _format("What verbatim values quote; else the prompt.")] = None
    source_file: Annotated[Path | None, _format("The same, from a file.")] = None
    checks: Annotated[list[str] | None, _format("A CEL predicate; repeat it.", "--check")] = None

    n: Annotated[
        int | None,
        _sample(
            "How many candidates.",
            "-n",
            usual=f"{limits.DEFAULT_N}, or the likeliest answer to a schema or choices",
        ),
    ] = None
    seed: Annotated[
        int | None, _sample("Replays an earlier call or candidate.", usual="random")
    ] = None
    max_tokens: Annotated[
        int | None, _sample("A cap on an answer's tokens.", usual="the room left in the context")
    ] = None
    stop: Annotated[list[str] | None, _sample("A string that ends an answer; repeat it.")] = None
    reasoning: Annotated[
        int | None, _sample("Think first, for at most this many tokens.", usual="off")
    ] = None
    temperature: Annotated[
        float | None, _sample("0 is greedy.", usual=_or(limits.DEFAULT_TEMPERATURE))
    ] = None
    top_k: Annotated[int | None, _sample("Keep this many tokens.", usual=_or("all"))] = None
    top_p: Annotated[float | None, _sample("Keep this much probability.", usual=_or(1.0))] = None
    min_p: Annotated[
        float | None, _sample("Drop tokens below this share of the likeliest.", usual=_or(0.0))
    ] = None
    repeat_penalty: Annotated[
        float | None, _sample("Scales the logits of used tokens.", usual=_or(1.0))
    ] = None
    presence_penalty: Annotated[
        float | None, _sample("Lowers each used token once.", usual=0.0)
    ] = None
    frequency_penalty: Annotated[
        float | None, _sample("Lowers a token for each use.", usual=0.0)
    ] = None
    mirostat_tau: Annotated[
        float | None,
        _sample("Mirostat 2's target, in bits.", usual="off, or 5.0 beside --mirostat-eta"),
    ] = None
    mirostat_eta: Annotated[float | None, _sample("Mirostat 2's learning rate.", usual=0.1)] = None
    token_logprobs: Annotated[bool, _sample("Return each token's logprob.", "--logprobs")] = False
    top_logprobs: Annotated[
        int | None, _sample("With --logprobs: the likeliest to list.", usual=0)
    ] = None

    method: Annotated[
        str | None,
        _select(
            "perplexity, logprob, vote, consensus, self-certainty, target-surprise, expression, "
            "exhaustive, ranker, judges or relevance.",
            usual="the best measured for the format",
        ),
    ] = None
    top: Annotated[
        int | None, _select("Rank only this many.", usual="all, or 1 with --prune or --fill")
    ] = None
    distinct: Annotated[bool, _select("Rank each answer once.", "--distinct")] = False
    max_similarity: Annotated[float | None, _select("Rank no two more alike: 0 to 1.")] = None
    fill: Annotated[bool, _select("Sample only until --top are valid.", "--fill")] = False
    prune: Annotated[bool, _select("Abandon candidates that cannot win.", "--prune")] = False
    answer_path: Annotated[str | None, _select("The JSON pointer or slot to vote on.")] = None
    target_surprise: Annotated[float | None, _select("The bits per token to aim for.")] = None
    expression: Annotated[str | None, _select("The CEL score to rank by.")] = None
    judges: Annotated[
        list[str] | None, _select("NAME=A YES-OR-NO QUESTION; repeat it.", "--judge")
    ] = None
    time_budget: Annotated[float | None, _select("Rank what ends in so many seconds.")] = None

    escalate: Annotated[str | None, _other("The model to ask if no answer is valid.")] = None
    escalate_below: Annotated[
        float | None, _other("Also ask it if the confidence is below this: 0 to 1.")
    ] = None
    judge_model: Annotated[str | None, _other("The model that answers the judges.")] = None
    reranker: Annotated[str | None, _other("Rank by this model's relevance to the prompt.")] = None
    encoder: Annotated[
        str | None,
        _other(
            "It finds examples and weighs choices; or none.",
            usual="for choices, any embedding model",
        ),
    ] = None

    @property
    def files(self) -> list[Path]:
        """The files that these options read."""
        named = (vars(self)[kind] for kind in _JSON_KINDS)
        paths = [Path(given) for given in named if given and not is_inline(given)]
        return paths + [value for value in vars(self).values() if isinstance(value, Path)]

    def for_client(self, input: Input | None = None, task: "Task | None" = None) -> Options:
        """The client's flat options. A file of examples is read like the command's `input`.

        `task` is what --task names, if the command has read that already.
        """
        options = {k: v for k, v in vars(self).items() if v is not None and v is not False}
        options |= {} if self.describe is None else {"describe": self.describe}
        for name in ("system", "regex", "source", "choices"):
            if path := options.pop(f"{name}_file", None):
                if name in options:
                    raise SetupError(f"give the {name} directly or from a file, not both")
                options[name] = read_lines(path) if name == "choices" else read_trimmed(path)
        if described := options.pop("choice_descriptions", None):
            options["choices"] = _with_meanings(options.get("choices", []), described)
        if self.judges:
            options["judges"] = _questions(self.judges)
        below = {"below": options.pop("escalate_below")} if "escalate_below" in options else {}
        if self.escalate is not None:
            options["escalate"] = {"model": self.escalate, **below}
        elif below:
            raise SetupError("--escalate-below needs --escalate, which names the model to ask")
        if self.template_arguments:
            options["template_arguments"] = text = text_of(self.template_arguments)
            if not text:
                raise SetupError(f"{self.template_arguments} is empty")
        for kind in ("schema", "lark", "gbnf", "kbnf", "template", "tools"):
            if kind in options:
                options |= read_constraint(kind, str(options[kind]))
        for name in ("tau", "eta"):
            if (value := options.pop(f"mirostat_{name}", None)) is not None:
                options.setdefault("mirostat", {})[name] = value
        if self.task:  # Once, since a fit may replace the file during a batch.
            options["task"] = task.request if task else build_request([], task=self.task)
        if path := options.pop("ranker", None):
            options["ranker"] = MessageToDict(build_request("", task=path).selection.ranker)
        if path := options.pop("examples", None):
            options["examples"] = _examples(path, options, input or Input(path))
        return options


@dataclass(frozen=True)
class DocumentRequestOptions(RequestOptions):
    """The same flags, with the help that is true for a document."""

    unlisted: ClassVar = (
        *("raw", "continue_final_message", "source", "source_file"),
        *("regex", "regex_file", "choices", "choices_file", "choice_descriptions"),
        *("lark", "gbnf", "kbnf", "template", "tools", "tool_choice", "parallel_tool_calls"),
        *("token_logprobs", "top_logprobs"),
        *("top", "distinct", "max_similarity", "fill", "prune", "answer_path"),
    )
    """The help hides these. They are still parsed, so that an error can say why they do not fit."""

    n: Annotated[
        int | None, _sample("How many candidates for a piece.", "-n", usual=limits.DEFAULT_PIECE_N)
    ] = None
    temperature: Annotated[
        float | None, _sample("0 is greedy.", usual=limits.DEFAULT_PIECE_TEMPERATURE)
    ] = None
    method: Annotated[
        str | None,
        _select("Keep only each piece's winner, by logprob, say.", usual="a vote on each item"),
    ] = None
    time_budget: Annotated[
        float | None, _select("Seconds for a document. Pieces not read by then are missing.")
    ] = None


@dataclass(frozen=True)
class PieceOptions:
    """How a document is cut."""

    piece_tokens: Annotated[
        int | None, _cut("The most tokens in a piece.", usual=limits.DEFAULT_PIECE_TOKENS)
    ] = None
    overlap_tokens: Annotated[
        int | None, _cut("How many a piece repeats from the last.", usual="a quarter")
    ] = None

    def for_client(self) -> Options:
        return {name: value for name, value in vars(self).items() if value is not None}


def flag_of(option: str) -> str:
    """The flag that gives one of the client's options."""
    return _IRREGULAR_FLAGS.get(option, f"--{option.replace('_', '-')}")


def _examples(path: Path, options: Options, like: Input) -> list[tuple[str, str]]:
    from shortlist.workflows.columns import constraint_of  # Slow imports.
    from shortlist.workflows.labels import as_examples, read_labels

    input = Input(path, encoding=like.encoding)
    if not input.is_named_as_json or like.is_named_as_json:
        input = replace(input, prompt_column=like.prompt_column, template=like.template)
    return as_examples(read_labels(input, constraint_of(options)))


def _with_meanings(choices: list[str], described: list[str]) -> dict[str, str | None]:
    meanings: dict[str, str | None] = dict.fromkeys(choices)
    for text in described:
        if not (named := [choice for choice in choices if text.startswith(f"{choice}=")]):
            form = "must be CHOICE=MEANING, for a choice from --choice or --choices-file"
            raise SetupError(f"--choice-description {shorten(text)!r} {form}")
        choice = max(named, key=len)
        meanings[choice] = text[len(choice) + 1 :]
    return meanings


def _questions(judges: list[str]) -> dict[str, str]:
    questions: dict[str, str] = {}
    for text in judges:
        name, equals, question = map(str.strip, text.partition("="))
        if not equals:
            raise SetupError(f"--judge {shorten(text)!r} must be NAME=QUESTION")
        if name in questions:
            raise SetupError(f"--judge names {shorten(name)!r} twice")
        questions[name] = question
    return questions


def is_inline(given: str) -> bool:
    """Whether an argument is JSON itself, and not a file's name."""
    return given.lstrip().startswith(("{", "[")) and not os.access(given, os.F_OK)


def text_of(given: str) -> str:
    return given if is_inline(given) else read_text(Path(given))


def read_constraint(kind: str, given: str) -> Options:
    if kind == "choices":
        return {kind: read_lines(Path(given))}
    if kind == "regex":
        return {kind: read_trimmed(Path(given))}
    if kind not in ("template", "tools"):
        return {kind: text_of(given)}
    path = f"--{kind}" if is_inline(given) else given
    try:
        document = json.loads(text_of(given))
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not JSON: {error}") from error
    match kind, document:
        case "tools", list(tools) | {"tools": list(tools)} if tools:
            return {kind: tools}
        case "tools", _:
            raise SetupError(f"{path} must be a JSON list of tools, with at least one")
        case _, {"format": str(text), "slots": dict(slots), **others} if not others:
            return {"template": text, "slots": slots}
    raise SetupError(f"{path} must be a JSON object with just `format` and `slots`")
