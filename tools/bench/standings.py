"""Where Boxwright stands among its peers: a row for each race and precision, from one run or from several."""

from __future__ import annotations

import json
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from boxwright._tools.bench.markdown import table
from tools.bench.contenders import BASELINE, CONTENDERS, INDUCTOR, ONNX_RUNTIME, OPENVINO, OURS

RUNTIMES = (OURS, BASELINE, INDUCTOR, ONNX_RUNTIME, OPENVINO)

_TITLES = {
    "yolo11n": "YOLO11n",
    "yolo26s": "YOLO26s",
    "yolov8m": "YOLOv8m",
    "detr": "DETR",
    "rtdetr_v2_r18": "RT-DETR v2 R18",
    "dfine_s": "D-FINE S",
    "ssdlite320_mobilenet_v3_large": "SSDLite",
    "resnet50": "ResNet-50",
    "retinanet_resnet50_fpn": "RetinaNet",
    "fcos_resnet50_fpn": "FCOS",
    "maskrcnn_resnet50_fpn": "Mask R-CNN",
}


@dataclass(frozen=True)
class Standing:
    """All its times are from one race. `variant` names the options that took the case away from its default."""

    machine: str
    has_int8_instructions: bool
    model: str
    is_bare: bool
    batch: int
    network_input: str
    variant: str
    precision: str
    seconds: dict[str, list[float]]  # Of each runtime that was entered, in each round. One that failed has none.
    differing: list[str]
    figures: dict[str, float]
    float32_seconds: float | None  # Boxwright's, if this is another precision.

    @property
    def title(self) -> str:
        return ", ".join(filter(None, (_TITLES.get(self.model, self.model), self.network_input, self.variant)))

    @property
    def section(self) -> str:
        return f"{'Bare networks' if self.is_bare else 'From photo to boxes'}, {self.precision}, batch {self.batch}"

    @property
    def medians(self) -> dict[str, float]:
        return {runtime: statistics.median(seconds) for runtime, seconds in self.seconds.items() if seconds}

    @property
    def fastest_peer(self) -> str | None:
        """A peer whose results differ still counts: leaving it out could only flatter Boxwright."""
        return min((name for name in self.medians if name != OURS), key=self.medians.__getitem__, default=None)

    def speed_up(self, over: str | None) -> float | None:
        medians = self.medians
        return medians[over] / medians[OURS] if OURS in medians and over in medians else None

    @property
    def over_float32(self) -> float | None:
        return self.float32_seconds / self.medians[OURS] if self.float32_seconds and OURS in self.medians else None

    def share_of_peak(self, flops: str) -> float | None:
        figures = self.figures
        return figures[flops] / self.medians[OURS] / figures["peak_flops"] if flops in figures else None


def merged(files: Iterable[Path]) -> list[Standing]:
    """From the `results.json` of runs. A later race replaces an earlier one of its kind. Raises ValueError."""
    standings: dict[object, Standing] = {}
    for file in files:
        try:
            found = [Standing(**fields) for fields in json.loads(file.read_text())["standings"]]
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"{file} is not the results.json of a run of this benchmark: {error}") from error
        standings |= {(each.machine, each.section, each.title): each for each in found}
    return list(standings.values())


def in_sections(standings: Sequence[Standing]) -> dict[str, list[Standing]]:
    """By their headings, which name the machine if there are several."""
    models, sections = list(_TITLES), dict[str, list[Standing]]()
    has_one_machine = len({each.machine for each in standings}) == 1

    def place(each: Standing) -> tuple[str, int, str, bool, int]:
        rank = models.index(each.model) if each.model in models else len(models)
        return each.machine, each.batch, each.precision, each.is_bare, rank

    for each in sorted(standings, key=place):
        sections.setdefault(each.section if has_one_machine else f"{each.section}; {each.machine}", []).append(each)
    return sections


def standings_as_markdown(standings: Sequence[Standing]) -> list[str]:
    parts = []
    for heading, section in in_sections(standings).items():
        rows = list(map(_cells, section))
        columns = [column for column in rows[0] if any(row[column] for row in rows)]
        parts += [f"## {heading}", table(columns, [[row[column] for column in columns] for row in rows])]
    return parts


def _cells(standing: Standing) -> dict[str, str]:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None else form.format(value)

    def time_of(runtime: str) -> str:
        if runtime not in standing.medians:
            return "FAILED" if runtime in standing.seconds else ""
        milliseconds = 1e3 * standing.medians[runtime]
        return f"{milliseconds:,.{int(milliseconds < 100)}f}{' (differs)' if runtime in standing.differing else ''}"

    return {
        "Median ms": standing.title,
        **{CONTENDERS[runtime].title: time_of(runtime) for runtime in RUNTIMES},
        "Over the fastest peer": shown(standing.speed_up(standing.fastest_peer), "{:.2f}x"),
        "Over our float32": shown(standing.over_float32, "{:.2f}x"),
        "Multiply-adds in int8": shown(standing.figures.get("int8_share"), "{:.1%}"),
        "Of the FMA peak": shown(standing.share_of_peak("executed_flops"), "{:.0%}"),
        "Counting skipped work": shown(standing.share_of_peak("flops"), "{:.0%}"),
    }
