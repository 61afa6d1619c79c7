"""How long export takes."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torchvision

import boxwright
from tools import detr, yolo
from tools.workload import photo


class Case(NamedTuple):
    model: Callable[..., Any]
    example: Any
    most_seconds: float | None  # The target for its export.


def _detector(model: Any, most_seconds: float | None) -> Case:
    return Case(boxwright.detector(model), [(photo(size=(480, 640)) * 255).round().byte()], most_seconds)


CASES: dict[str, Callable[[], Case]] = {
    "yolo11n": lambda: _detector(yolo.build("yolo11n"), 10),
    "detr": lambda: _detector(detr.load().model, None),
    "swin_t": lambda: Case(torchvision.models.swin_t().features.eval(), torch.rand(1, 3, 224, 224), 30),
}


@torch.no_grad()
def row_for(name: str) -> str:
    case = CASES[name]()
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        boxwright.export(case.model, (case.example,), Path(folder, "model.bxw"))
        seconds = time.perf_counter() - start
    most = case.most_seconds
    verdict = "" if most is None else f"{most} s: {'met' if seconds <= most else 'missed'}"
    return f"| {name} | {seconds:.1f} s | {verdict} |"


def main(options: argparse.Namespace) -> int:
    torch.set_num_threads(options.threads)
    print("| Model | Export | Target |\n| --- | --- | --- |")
    for name in options.exports or CASES:
        print(row_for(name), flush=True)
    return 0
