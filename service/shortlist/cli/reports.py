"""Prints the report of `eval` or `fit`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from shortlist.cli.terminal import printable, warn
from shortlist.errors import shorten
from shortlist.workflows.certify import Acceptance
from shortlist.workflows.report import RIVAL, Calibration, Comparison, Estimate, Report

_PIPED_WIDTH = 140


def print_report(report: Report, whole: bool, how: str = "labelled") -> None:
    warn(report.warnings)
    if whole:
        print(json.dumps(asdict(report), indent=2))
        return
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    console.print(
        f"{report.items} {how} items, at {report.seconds_an_item:.2g} s an item. "
        "Percent, with 95% intervals.\n"
    )
    for part in (_methods, _ways, _fields, _acceptance, _mistakes):
        if (table := part(report)).row_count:
            console.print(table)
    for name, own in report.calibration.items():
        console.print(f"Probabilities of {name}: {_calibration(own)}")


def about_rival(lead: Comparison, rival: Path) -> str:
    if lead.f1.low <= 0 <= lead.f1.high:
        verdict = "These items cannot tell whether its F1 is better or worse"
    else:
        verdict = f"Its F1 is {'worse' if lead.f1.low > 0 else 'better'}"
    return f"The column `{RIVAL}` is {rival}. {verdict}."


def about_thresholds(report: Report) -> str:
    """What a task that was written with this report now promises."""
    levels = [f"{each.right:.0%}" for each in report.acceptance if each.threshold is not None]
    return f"a threshold for {' and for '.join(levels)}" if levels else "no threshold"


def _calibration(own: Calibration) -> str:
    """The counts are shown too, since an AUROC that rests on one wrong answer means little."""
    right = round(sum(count * share for count, _, share in own.bins))
    wrong = sum(count for count, _, _ in own.bins) - right
    auroc = "" if own.auroc is None else f"AUROC {own.auroc:.3f}, "
    return f"{auroc}calibration error {own.expected_error:.3f}, on {right} right and {wrong} wrong"


def _methods(report: Report) -> Table:
    qualities = report.methods.values()
    rows = [["exact match", *(_shown(quality.exact_match) for quality in qualities)]]
    for name in ("precision", "recall", "F1"):
        rows.append([name, *(_shown(getattr(each.overall, name.lower())) for each in qualities)])
    if not (lead := report.comparison):
        return _table("", ["", *report.methods], rows)
    leads = [_shown_lead(lead.exact_match), "", "", _shown_lead(lead.f1)]
    rows = [[*row, each] for row, each in zip(rows, leads, strict=True)]
    return _table("", ["", *report.methods, f"{report.method} less {RIVAL}"], rows)


def _ways(report: Report) -> Table:
    rows = (
        [
            *(way.name, f"{way.sample_below:g}", f"{way.sampled:.0%}"),
            *(_shown(way.f1), _shown(way.exact_match), f"{way.seconds_an_item:.3f}"),
        ]
        for way in report.ways
    )
    headings = ["", "--sample-below", "sampled", "F1", "exact match", "s an item"]
    return _table("Ways to answer", headings, rows)


def _fields(report: Report) -> Table:
    others = {name: each.fields for name, each in report.methods.items() if name != report.method}

    def rows() -> Iterator[list[str]]:
        for name, own in report.methods[report.method].fields.items():
            rivals = (theirs[name].f1 if name in theirs else None for theirs in others.values())
            scores = map(_shown, (own.precision, own.recall, own.f1))
            brief = (f"{100 * f1.value:.0f}" if f1 else "" for f1 in rivals)
            if name:
                yield [shorten(name, 40), str(own.expected), *scores, *brief]

    headings = ["", "labels", "precision", "recall", "F1", *(f"{name} F1" for name in others)]
    return _table(f"By field, under {report.method}", headings, rows())


def _acceptance(report: Report) -> Table:
    rows = (
        [
            f"{level.right:.0%}",
            f"{level.accepted} of {report.acceptance_items}",
            _threshold(level),
        ]
        for level in report.acceptance
        if report.acceptance_curve and report.acceptance_items
    )
    title = f"Without review, at {report.acceptance_confidence:.0%} statistical confidence"
    return _table(title, ["right at least", "accepted", "confidence from"], rows)


def _threshold(level: Acceptance) -> str:
    if level.threshold is not None:
        return str(level.threshold)
    if level.more_labels is None:
        return "none: too many of the surest answers are wrong"
    return f"none yet: it would take about {level.more_labels} more labels"


def _mistakes(report: Report) -> Table:
    rows = (
        [
            shorten(f"{each.field} {each.kind}".strip(), 60),
            *(str(each.count), each.place),
            *(shorten(json.dumps(v, ensure_ascii=False), 40) for v in (each.given, each.expected)),
        ]
        for each in report.mistakes
    )
    return _table("Commonest mistakes", ["", "times", "first on", "given", "expected"], rows)


def _table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(
        *columns, box=box.SIMPLE_HEAD, title=title, title_justify="left", padding=(0, 1, 0, 0)
    )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def _shown(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    return f"{100 * estimate.value:.1f} ({100 * estimate.low:.0f}-{100 * estimate.high:.0f})"


def _shown_lead(lead: Estimate) -> str:
    return f"{100 * lead.value:+.1f} ({100 * lead.low:+.1f} to {100 * lead.high:+.1f})"
