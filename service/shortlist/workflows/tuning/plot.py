"""Draws a report."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from shortlist.errors import naming_file, shorten
from shortlist.workflows.tuning.report import Report

_MOST_FIELDS = 25


def draw(report: Report, path: Path) -> None:
    panels = [_fields, _acceptance, *[_calibration] * bool(report.calibration)]
    figure = Figure(figsize=(5 * len(panels), 4.5), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels)), panels, strict=True):
        panel(axes, report)
        axes.grid(alpha=0.3)
    with naming_file("write", path):
        figure.savefig(path, dpi=110)


def _fields(axes: Any, report: Report) -> None:
    own = report.methods[report.method].fields
    names = sorted(own, key=lambda name: -own[name].expected)[:_MOST_FIELDS][::-1]
    height = 0.8 / len(report.methods)
    for shift, (method, quality) in enumerate(report.methods.items()):
        found = [quality.fields[name].f1 if name in quality.fields else None for name in names]
        places = [place + (1 - shift) * height for place in range(len(names))]
        axes.barh(places, [f1.value if f1 else 0 for f1 in found], height, label=method)
    labels = [shorten(name, 30) or "answer" for name in names]
    axes.set_yticks(range(len(names)), labels, parse_math=False)
    axes.set(xlabel="F1", xlim=(0, 1))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)


def _acceptance(axes: Any, report: Report) -> None:
    accepted = [count / report.items for _, count, _ in report.acceptance_curve]
    axes.plot(accepted, [right for *_, right in report.acceptance_curve], marker=".")
    axes.set(xlabel=f"share accepted, by {report.threshold_on}", ylabel="share of those right")
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))


def _calibration(axes: Any, report: Report) -> None:
    axes.plot([0, 1], [0, 1], color="grey", linestyle="--")
    for name, calibration in report.calibration.items():
        _, means, shares = zip(*calibration.bins, strict=True)
        axes.plot(means, shares, marker="o", label=name)
    axes.set(xlabel="probability", ylabel="share right")
    axes.legend()
