"""The standings as a bar chart."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tools.bench.contenders import BASELINE, CONTENDERS, INDUCTOR, ONNX_RUNTIME, OPENVINO, OURS
from tools.bench.standings import Standing, in_sections

_AHEAD, _BEHIND, _PEER = "#f6a04d", "#b8c1cc", "#1f2933"
_MARKERS = {BASELINE: "o", INDUCTOR: "^", ONNX_RUNTIME: "s", OPENVINO: "D"}


def save_chart(standings: Sequence[Standing], path: Path) -> None:
    """A panel for each section. Every row is scaled to its own fastest peer, so that a loss ends left of the line."""
    sections = in_sections(standings)
    heights = [len(section) + 0.4 for section in sections.values()]
    figure = Figure(figsize=(9, 1.3 + 0.3 * len(heights) + 0.24 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(heights), squeeze=False, sharex=True, height_ratios=heights)[:, 0]
    for panel, (heading, section) in zip(panels, sections.items(), strict=True):
        for row, standing in enumerate(section):
            _draw_row(panel, row, standing)
        panel.axvline(1, color=_PEER, linewidth=0.8)
        panel.set_ylim(len(section) - 0.3, -0.7)
        panel.set_yticks(range(len(section)), [each.title for each in section], fontsize=9)
        panel.set_title(heading, loc="left", fontsize=10, fontweight="bold")
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlim(0, 1.3 * max([1.2, *(each.speed_up(each.fastest_peer) or 0 for each in standings)]))
    panels[-1].set_xlabel("speed over the fastest peer (more is better)")
    figure.legend(handles=_legend(standings), loc="outside upper center", ncols=4, fontsize=9, frameon=False)
    figure.supxlabel("\n".join(sorted({each.machine for each in standings})), fontsize=8, color="dimgrey")
    figure.savefig(path, dpi=130)


def _draw_row(panel: Axes, row: int, standing: Standing) -> None:
    medians, peer = standing.medians, standing.fastest_peer
    for runtime, marker in _MARKERS.items():
        if peer and runtime in medians:
            filling = "white" if runtime in standing.differing else _PEER
            panel.plot(medians[peer] / medians[runtime], row, marker, color=_PEER, mfc=filling, markersize=4.5)
    ratio = standing.speed_up(peer)
    if ratio is None:
        panel.text(1.03, row, "no peer ran" if OURS in medians else "failed", va="center", color="firebrick")
        return
    differs = OURS in standing.differing
    panel.barh(row, ratio, height=0.72, color=_AHEAD if ratio >= 1 else _BEHIND, hatch="//" if differs else None)
    label = f"{ratio:.2f}x, {1e3 * medians[OURS]:,.0f} ms{', results differ' if differs else ''}"
    panel.text(max(ratio, 1) + 0.03, row, label, va="center", fontsize=9)


def _legend(standings: Sequence[Standing]) -> list[Patch | Line2D]:
    def dot(marker: str, label: str, filling: str = _PEER) -> Line2D:
        return Line2D([], [], marker=marker, linestyle="", color=_PEER, mfc=filling, markersize=4.5, label=label)

    timed = {runtime for each in standings for runtime in each.medians}
    differs = any(runtime != OURS for each in standings for runtime in each.differing)
    return [
        Patch(color=_AHEAD, label="Boxwright, ahead"),
        Patch(color=_BEHIND, label="Boxwright, behind"),
        *(dot(marker, CONTENDERS[runtime].title) for runtime, marker in _MARKERS.items() if runtime in timed),
        *([dot("s", "a peer whose results differ", "white")] if differs else []),
    ]
