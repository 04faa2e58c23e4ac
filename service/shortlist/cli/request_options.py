"""The options that describe a request, for each command that makes one."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from google.protobuf.json_format import MessageToDict

from shortlist.batch.read import Input
from shortlist.errors import SetupError, shorten
from shortlist.text_files import read_lines, read_text, read_trimmed
from shortlist_client import build_request

Options = dict[str, Any]


def _format(meaning: str, *names: str) -> Any:
    return typer.Option(*names, help=meaning, rich_help_panel="Format", show_default=False)


def _sample(meaning: str, *names: str) -> Any:
    return typer.Option(*names, help=meaning, rich_help_panel="Sampling", show_default=False)


def _select(meaning: str, *names: str) -> Any:
    return typer.Option(*names, help=meaning, rich_help_panel="Selection", show_default=False)


def _learn(meaning: str) -> Any:
    return typer.Option(help=meaning, rich_help_panel="Learning", show_default=False)


@dataclass(frozen=True)
class RequestOptions:
    system: Annotated[str | None, typer.Option(help="A system message.")] = None
    system_file: Annotated[Path | None, typer.Option(help="The same, from a file.")] = None
    raw: Annotated[bool, typer.Option("--raw", help="Skip the chat template.")] = False
    continue_final_message: Annotated[
        bool,
        typer.Option(
            "--continue-final-message", help="Go on from the assistant's last of `messages`."
        ),
    ] = False

    task: Annotated[Path | None, _learn("A file from `fit`. Other options override it.")] = None
    examples: Annotated[Path | None, _learn("Labelled items; the nearest go in as turns.")] = None
    shots: Annotated[int | None, _learn("How many of them.")] = None
    ranker: Annotated[Path | None, _learn("A task file, to take only its ranker from.")] = None

    schema: Annotated[Path | None, _format("A JSON Schema file.")] = None
    regex: Annotated[str | None, _format("A regular expression.")] = None
    regex_file: Annotated[Path | None, _format("The same, from a file.")] = None
    choices: Annotated[list[str] | None, _format("An allowed answer; repeat it.", "--choice")] = (
        None
    )
    choices_file: Annotated[Path | None, _format("The same, one a line.")] = None
    choice_descriptions: Annotated[
        list[str] | None, _format("CHOICE=WHAT IT MEANS; repeat it.", "--choice-description")
    ] = None
    lark: Annotated[Path | None, _format("A Lark grammar file.")] = None
    gbnf: Annotated[Path | None, _format("A GBNF grammar file.")] = None
    kbnf: Annotated[Path | None, _format("A KBNF grammar file.")] = None
    template: Annotated[Path | None, _format("A JSON file with `format` and `slots`.")] = None
    tools: Annotated[Path | None, _format("A JSON file with a list of tools.")] = None
    tool_choice: Annotated[str | None, _format("auto, required, none, or a tool's name.")] = None
    parallel_tool_calls: Annotated[
        bool, _format("Allow several calls in an answer.", "--parallel-tool-calls")
    ] = False
    describe: Annotated[
        bool | None, _format("Tell the model the format.", "--describe/--no-describe")
    ] = None
    source: Annotated[str | None, _format("What verbatim values quote; else the prompt.")] = None
    source_file: Annotated[Path | None, _format("The same, from a file.")] = None
    checks: Annotated[list[str] | None, _format("A CEL predicate; repeat it.", "--check")] = None

    n: Annotated[int | None, _sample("How many candidates.", "-n")] = None
    seed: Annotated[int | None, _sample("Replays an earlier call or candidate.")] = None
    max_tokens: Annotated[int | None, _sample("The longest answer.")] = None
    stop: Annotated[list[str] | None, _sample("A string that ends an answer; repeat it.")] = None
    reasoning: Annotated[int | None, _sample("Think first, for at most this many tokens.")] = None
    temperature: Annotated[float | None, _sample("0 is greedy.")] = None
    top_k: Annotated[int | None, _sample("Keep this many tokens.")] = None
    top_p: Annotated[float | None, _sample("Keep this much probability.")] = None
    min_p: Annotated[float | None, _sample("Drop tokens below this share of the likeliest.")] = None
    repeat_penalty: Annotated[float | None, _sample("Scales the logits of used tokens.")] = None
    presence_penalty: Annotated[float | None, _sample("Lowers each used token once.")] = None
    frequency_penalty: Annotated[float | None, _sample("Lowers a token for each use.")] = None
    mirostat_tau: Annotated[float | None, _sample("Mirostat 2's target, in bits.")] = None
    mirostat_eta: Annotated[float | None, _sample("Mirostat 2's learning rate.")] = None
    token_logprobs: Annotated[bool, _sample("Return each token's logprob.", "--logprobs")] = False
    top_logprobs: Annotated[int | None, _sample("With --logprobs: the likeliest to list.")] = None

    method: Annotated[
        str | None,
        _select(
            "perplexity, logprob, vote, consensus, self-certainty, target-surprise, expression, "
            "exhaustive, ranker or judges."
        ),
    ] = None
    top: Annotated[int | None, _select("Rank only this many.")] = None
    distinct: Annotated[bool, _select("Rank each answer once.", "--distinct")] = False
    max_similarity: Annotated[float | None, _select("Rank no two more alike: 0 to 1.")] = None
    fill: Annotated[bool, _select("Sample only until --top are valid.", "--fill")] = False
    prune: Annotated[bool, _select("Abandon candidates that cannot win.", "--prune")] = False
    answer_path: Annotated[str | None, _select("The JSON pointer or slot to vote on.")] = None
    target_surprise: Annotated[float | None, _select("The bits a token to aim for.")] = None
    expression: Annotated[str | None, _select("The CEL score to rank by.")] = None
    judges: Annotated[
        list[str] | None, _select("NAME=A YES-OR-NO QUESTION; repeat it.", "--judge")
    ] = None
    time_budget: Annotated[float | None, _select("Rank what ends in so many seconds.")] = None

    def for_client(self, input: Input | None = None) -> Options:
        """A file of examples is read in the same way as the command's `input`."""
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
        for kind in ("schema", "lark", "gbnf", "kbnf", "template", "tools"):
            if kind in options:
                options |= constraint_from_file(kind, options[kind])
        for name in ("tau", "eta"):
            if (value := options.pop(f"mirostat_{name}", None)) is not None:
                options.setdefault("mirostat", {})[name] = value
        if self.task:  # Once, since a fit may replace the file during a batch.
            options["task"] = build_request([], task=self.task)
        if path := options.pop("ranker", None):
            options["ranker"] = MessageToDict(build_request("", task=path).selection.ranker)
        if path := options.pop("examples", None):
            options["examples"] = _examples(path, options, input or Input(path))
        return options


def _examples(path: Path, options: Options, like: Input) -> list[tuple[str, str]]:
    from shortlist.tuning.labels import as_examples, constraint_of, read_labels  # A slow import.

    column = None if path.suffix.lower() in (".jsonl", ".json") else like.prompt_column
    source = Input(path, column, encoding=like.encoding)
    return as_examples(read_labels(source, constraint_of(options)))


def _with_meanings(choices: list[str], described: list[str]) -> dict[str, str | None]:
    meanings: dict[str, str | None] = dict.fromkeys(choices)
    for text in described:
        if not (named := [choice for choice in choices if text.startswith(f"{choice}=")]):
            problem = f"--choice-description {shorten(text)!r} does not start with a choice and ="
            raise SetupError(problem)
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


def constraint_from_file(kind: str, path: Path) -> Options:
    if kind == "choices":
        return {kind: read_lines(path)}
    if kind == "regex":
        return {kind: read_trimmed(path)}
    if kind not in ("template", "tools"):
        return {kind: read_text(path)}
    try:
        document = json.loads(read_text(path))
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
