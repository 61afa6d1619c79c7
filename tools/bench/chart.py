"""The benchmark's results as a bar chart."""

from __future__ import annotations

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tools.bench.contenders import CONTENDERS
from tools.bench.report import Report
from tools.bench.results import Result


def save_chart(report: Report, path: Path) -> None:
    """One panel per case. Whiskers span the rounds, and a hatched bar is a contender whose detections differ."""
    height = 0.9 + sum(0.6 + 0.3 * len(result.entries) for result in report.results)
    figure = Figure(figsize=(9, height), layout="constrained")
    panels = figure.subplots(len(report.results), squeeze=False)[:, 0]
    for panel, result in zip(panels, report.results, strict=True):
        _draw_panel(panel, report, result)
    panels[-1].set_xlabel("seconds per image (less is better)")
    figure.supxlabel("\n".join(report.conditions()), fontsize=8, color="dimgrey")
    figure.savefig(path, dpi=130)


def _draw_panel(panel: Axes, report: Report, result: Result) -> None:
    for row, (name, entry) in enumerate(result.entries.items()):
        if not entry.seconds:
            panel.text(0, row, " failed", va="center", color="firebrick")
            continue
        whisker = [[entry.median - min(entry.seconds)], [max(entry.seconds) - entry.median]]
        colour = "#e8710a" if CONTENDERS[name].is_ours else "#a9b4c0"
        panel.barh(
            row, entry.median, xerr=whisker, color=colour, ecolor="dimgrey", hatch=None if entry.agrees else "//"
        )
        notes = [f" {entry.median:.2f} s"]
        if not entry.agrees:
            notes.append("detections differ")
        if report.escapes_limit(name):
            notes.append("not held to AVX2")
        panel.text(max(entry.seconds), row, ", ".join(notes), va="center", fontsize=9)

    slowest = max((seconds for entry in result.entries.values() for seconds in entry.seconds), default=1.0)
    panel.set_xlim(0, 1.3 * slowest)
    panel.set_ylim(len(result.entries) - 0.5, -0.5)
    panel.set_yticks(range(len(result.entries)), [CONTENDERS[name].title for name in result.entries])
    panel.set_title(result.title, loc="left", fontsize=10)
    panel.spines[["top", "right"]].set_visible(False)
