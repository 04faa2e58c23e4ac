"""Terminal output: warnings, progress, the candidates as they grow, and the ranking."""

import json
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, Self

from rich import box
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.markup import escape
from rich.panel import Panel
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table
from rich.text import Text

from shortlist.errors import shorten
from shortlist.workflows.tables.json_lines import as_text
from shortlist_client import Answer, Candidate, Delta, GenerateResponse, Started, Stream
from shortlist_client.v1 import shortlist_pb2 as pb

NO_ANSWER = 3
"""The exit status when no candidate is valid, or every line or file has failed."""

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PANEL_WIDTH = 28
_PANEL_LINES = 7
_QUOTATION_CONTEXT = 60
_SPANS_PER_FIELD = 3


def printable(text: str) -> str:
    """Escapes the control characters that a terminal would obey."""
    return _CONTROL.sub(lambda control: ascii(control[0])[1:-1], text)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)


def warnings_of(response: GenerateResponse, shown: int) -> list[str]:
    """The response's warnings, which include the winner's, and those of other shown answers."""
    others = (response.candidates[index] for index in response.ranking[1:shown])
    return [
        *response.warnings,
        *(f"answer {at}: {text}" for at, each in enumerate(others, 2) for text in each.warnings),
    ]


@contextmanager
def progress(verb: str, total: int | None, completed: int = 0) -> Iterator[Callable[[], None]]:
    """Yields a function that advances a progress bar. Only a terminal shows the bar."""
    with _bars() as bar:
        yield partial(bar.advance, bar.add_task(verb, total=total, completed=completed))


def _bars() -> Progress:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, disable=not console.is_terminal)


class ReadingProgress:
    """A bar for the documents, and one for the pieces of each that is being read."""

    def __init__(self, total: int, completed: int) -> None:
        self._bars = _bars()
        self._all = self._bars.add_task("Documents", total=total, completed=completed)

    def __enter__(self) -> Self:
        self._show()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    @contextmanager
    def reading(self, name: str) -> Iterator[Callable[[int, int], None]]:
        """Yields a function that takes the number of pieces that have been read, and of all."""
        task = self._bars.add_task(escape(f"Pieces of {shorten(printable(name), 30)}"), total=None)

        def update(done: int, pieces: int) -> None:
            self._bars.update(task, completed=done, total=pieces)
            self._live.refresh()

        try:
            yield update
        finally:
            self._bars.remove_task(task)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Counts a document, and hides the bars meanwhile: its record may go to the terminal."""
        self._live.stop()
        yield
        self._bars.advance(self._all)
        self._show()

    def _show(self) -> None:
        """A Live that is started again would erase the lines above it, so this makes a new one."""
        self._live = Live(self._bars, console=self._bars.console, transient=True)
        if not self._bars.disable:
            self._live.start()


def watch(stream: Stream[Any], source: str) -> None:
    console, board = Console(highlight=False), _Board()
    with stream:
        with Live(board, console=console, refresh_per_second=8):
            for event in stream:
                board.note(event)
        if board.response:
            show(board.response, source)
        stream.answer()


def follow_leader(stream: Stream[Any], *, in_place: bool) -> Answer[Any]:
    """Shows the leading candidate as it grows: redrawn in place, or as one JSON line per change."""
    live = Live(console=Console(), transient=True)
    with stream, live if in_place else nullcontext():
        for leader in stream.partials():
            if in_place:
                text = Text(printable(as_text(leader.value)))
                live.update(Panel(text, title=f"#{leader.index} leads"), refresh=True)
            elif not leader.final:
                print_partial(leader.index, leader.value, final=False)
        return stream.answer()


def print_partial(index: int, value: object, *, final: bool) -> None:
    print(json.dumps({"index": index, "value": value, "final": final}), flush=True)


def show(response: GenerateResponse, source: str) -> None:
    console = Console(highlight=False)
    console.print(_ranking(response))
    if response.HasField("best"):
        _print_quoted(console, response.best, source)
        _print_best(console, response)
    warn(response.warnings)  # Last, where a long ranking cannot scroll them away.


class _Board:
    def __init__(self) -> None:
        self.response: GenerateResponse | None = None
        self._candidates: dict[int, Candidate] = {}

    def note(self, event: object) -> None:
        match event:
            case Started():
                self._candidates = {index: Candidate(index=index) for index in range(event.n)}
            case Delta():
                candidate = self._candidates.setdefault(event.index, Candidate(index=event.index))
                candidate.text += event.text
                candidate.reasoning += event.reasoning
                for call in event.tool_calls:
                    if call.name:
                        candidate.tool_calls.add(name=call.name)
                    candidate.tool_calls[-1].arguments += call.arguments
            case Candidate():
                self._candidates[event.index] = event
            case GenerateResponse():
                self.response = event

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        candidates = [each for _, each in sorted(self._candidates.items())]
        columns = max(1, min(len(candidates), options.max_width // _PANEL_WIDTH))
        rows = max(1, math.ceil(len(candidates) / columns))
        lines = max(1, min(_PANEL_LINES, (console.height - 2) // rows - 2))
        width = options.max_width // columns
        texts = [list(_written(c).wrap(console, max(1, width - 4)))[-lines:] for c in candidates]
        height = max(map(len, texts), default=1)
        panels = [_panel(*each, width, height) for each in zip(candidates, texts, strict=True)]
        grid = Table.grid()
        for start in range(0, len(panels), columns):
            grid.add_row(*panels[start : start + columns])
        yield grid


def _written(candidate: Candidate) -> Text:
    thought = printable(candidate.reasoning + "\n" * bool(candidate.reasoning))
    return Text.assemble((thought, "dim italic"), printable(_said(candidate)))


def _panel(candidate: Candidate, latest: list[Text], width: int, lines: int) -> Panel:
    state, colour = "", "cyan"
    if candidate.finish_reason == pb.FINISH_REASON_PRUNED:
        state, colour = " pruned", "bright_black"
    elif candidate.finish_reason:
        state, colour = (" valid", "green") if candidate.valid else (" invalid", "red")
    if candidate.warnings:
        state, colour = " cut short", "yellow"
    return Panel(
        Text("\n").join(latest),
        title=f"#{candidate.index}{state}",
        border_style=colour,
        width=width,
        height=lines + 2,
    )


def _ranking(response: GenerateResponse) -> Table:
    method = pb.SelectionMethod.Name(response.method).removeprefix("SELECTION_METHOD_").lower()
    judges = sorted({name for each in response.candidates for name in each.scores.judges})
    headings = ("rank", "#", "seed", "score", "agree", *judges)
    table = _table([*(Column(h, justify="right") for h in headings), Column("answer", ratio=1)])
    table.title, table.expand = f"Ranked by {method}", True
    ranks = {index: rank for rank, index in enumerate(response.ranking, 1)}
    reasons = Counter(each.invalid_reason for each in response.candidates)
    for candidate in sorted(response.candidates, key=lambda c: ranks.get(c.index, math.inf)):
        if not (times := candidate.valid or reasons.pop(candidate.invalid_reason, 0)):
            continue  # Each reason gets one row.
        reason = printable(candidate.invalid_reason) + f" (x{times})" * (times > 1)
        chances = candidate.scores.judges
        answer = Text.assemble(
            ("cut short: " if candidate.warnings else "", "yellow"),
            printable(" ".join(_said(candidate).split())),
            no_wrap=True,
            overflow="ellipsis",
        )
        table.add_row(
            str(ranks.get(candidate.index, "-")),
            str(candidate.index),
            _shown(candidate, "seed", "d"),
            _shown(candidate.scores, "score", ".3f"),
            _shown(candidate.scores, "agreement", ".0%"),
            *(f"{chances[name]:.0%}" if name in chances else "" for name in judges),
            answer if candidate.valid else Text(reason, "red"),
        )
    return table


def _print_quoted(console: Console, best: Candidate, source: str) -> None:
    """Prints the source around the winner's verbatim values, with those values highlighted."""
    spans = sorted(
        (s.start, s.end) for field in best.fields for s in field.spans[:_SPANS_PER_FIELD]
    )
    if not spans:
        return
    text, shown = Text(), 0
    for start, end in spans:
        between = _shortened(source[shown:start], after=shown > 0, before=True)
        text.append(printable(between), "dim")
        text.append(printable(source[max(start, shown) : end]), "bold black on yellow")
        shown = max(shown, end)
    text.append(printable(_shortened(source[shown:], after=True, before=False)), "dim")
    console.print(text, end="\n\n")


def _shortened(text: str, *, after: bool, before: bool) -> str:
    """Shortens text to the context that follows one quotation, precedes another, or both."""
    head, tail = _QUOTATION_CONTEXT * after, _QUOTATION_CONTEXT * before
    return text if len(text) <= head + tail else f"{text[:head]} ... {text[len(text) - tail :]}"


def _print_best(console: Console, response: GenerateResponse) -> None:
    best, usage, timing = response.best, response.usage, response.timing
    console.print(Text(printable(_said(best)), "bold"), soft_wrap=True)
    if best.fields:
        numbers = (Column(h, justify="right") for h in ("confidence", "agree", "logprob"))
        table = _table([Column("field"), *numbers])
        for field in best.fields:
            shown = f"{field.confidence:.2f}", _shown(field, "agreement", ".0%")
            table.add_row(Text(printable(field.path)), *shown, f"{field.logprob:.2f}")
        console.print(table)
    seed = f"seed {best.seed}, " if best.HasField("seed") else ""
    date = f"date {response.date}, " if response.date else ""
    console.print(
        f"Best: #{best.index}, {seed}{date}confidence {best.scores.confidence:.2f}, "
        f"logprob {best.scores.logprob:.2f}, "
        f"perplexity {best.scores.perplexity:.3f}. {pb.Replay.Name(response.replay)}.\n"
        f"{usage.completion_tokens} tokens ({usage.evaluated_tokens} evaluated) in "
        f"{timing.decode:.1f} s, after {usage.prompt_tokens} of prompt in {timing.prompt:.1f} s.",
        style="dim",
    )


def _said(candidate: Candidate) -> str:
    calls = (f"{call.name} {call.arguments}" for call in candidate.tool_calls)
    return "\n".join(filter(None, [candidate.text, *calls]))


def _table(columns: Sequence[Column]) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, title_justify="left")


def _shown(message: Any, name: str, style: str) -> str:
    return format(getattr(message, name), style) if message.HasField(name) else ""
