"""What `boxwright eval` prints."""

from __future__ import annotations

import dataclasses

from boxwright._values.wording import counted


@dataclasses.dataclass(frozen=True)
class ModelScores:
    file: str
    ap: dict[str, dict[str, float | None]]  # From 0 to 1, by the kind of result and then by the figure's name.
    milliseconds: float
    detections: int
    score_threshold: float | None
    iou_threshold: float | None


@dataclasses.dataclass(frozen=True)
class Evaluation:
    models: list[ModelScores]
    photos: int
    objects: int
    threads: int
    notes: list[str]
    failures: list[str]

    def __str__(self) -> str:
        is_pair = len(self.models) == 2
        rows = [["", *(model.file for model in self.models), "change" if is_pair else ""]]
        for kind, name in dict.fromkeys((k, n) for model in self.models for k, each in model.ap.items() for n in each):
            values = [model.ap.get(kind, {}).get(name) for model in self.models]
            first, last = values[0], values[-1]
            change = _in_points(last - first) if is_pair and first is not None and last is not None else ""
            rows.append([f"{kind} {name}", *("-" if each is None else f"{100 * each:.1f}" for each in values), change])
        times = [model.milliseconds for model in self.models]
        speed_up = f"{times[0] / times[-1]:.2f}x the speed" if is_pair else ""
        rows.append(["ms per photo", *(f"{each:.1f}" for each in times), speed_up])

        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), last]).rstrip()
            for name, *cells, last in rows
        ]
        heading = (
            f"{counted(self.photos, 'photo')}, {counted(self.objects, 'object')}, {counted(self.threads, 'thread')}"
        )
        failed = [f"FAILED, and left out: {counted(len(self.failures), 'photo')}"] if self.failures else []
        return "\n".join([heading, *table, *(f"note: {note}" for note in self.notes), *failed])


def _in_points(change: float) -> str:
    """Adding zero drops the sign of a loss that rounds to nothing."""
    return f"{round(100 * change, 1) + 0.0:+.1f}"
