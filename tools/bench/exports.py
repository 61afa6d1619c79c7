"""How long export takes, and a saved detector from a photo to its boxes beside the library's own pipeline."""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torchvision
from torch import Tensor

import boxwright
from tools import yolo
from tools.workload import photo

_PHOTO_SIZES = (480, 640), (3000, 4000)


class Case(NamedTuple):
    model: Callable[..., Any]
    example: Any
    most_seconds: float | None  # The target for its export.
    pipeline: Callable[[Tensor], Callable[[], object]] | None = None  # Gives the library's call on a photo of bytes.


def _bytes_of(size: tuple[int, int]) -> Tensor:
    return (photo(size=size) * 255).round().byte()


def _yolo11n() -> Case:
    model = yolo.build("yolo11n")

    def pipeline(image: Tensor) -> Callable[[], object]:
        pixels = image.flip(0).permute(1, 2, 0).contiguous().numpy()
        return lambda: model.predict(pixels, verbose=False)

    return Case(boxwright.detector(model), [_bytes_of(_PHOTO_SIZES[0])], 10, pipeline)


def _detr() -> Case:
    import transformers

    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    processor = transformers.AutoImageProcessor.from_pretrained("facebook/detr-resnet-50")

    def pipeline(image: Tensor) -> Callable[[], object]:
        return lambda: processor.post_process_object_detection(
            model(**processor(image, return_tensors="pt")), target_sizes=[image.shape[1:]]
        )

    return Case(boxwright.detector(model), [_bytes_of(_PHOTO_SIZES[0])], None, pipeline)


def _swin_t() -> Case:
    return Case(torchvision.models.swin_t().features.eval(), torch.rand(1, 3, 224, 224), 30)


CASES: dict[str, Callable[[], Case]] = {"yolo11n": _yolo11n, "detr": _detr, "swin_t": _swin_t}


def _seconds_for(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _raced(ours: Callable[[], object], theirs: Callable[[], object], rounds: int) -> str:
    """They take turns in this process, after a call each."""
    pairs = [(_seconds_for(ours), _seconds_for(theirs)) for _ in range(1 + rounds)][1:]
    our_seconds, their_seconds = map(statistics.median, zip(*pairs, strict=True))
    speedup = statistics.median(other / own for own, other in pairs)
    return f"{1e3 * our_seconds:.0f} ms against {1e3 * their_seconds:.0f} ms, {speedup:.2f}x"


@torch.no_grad()
def row_for(name: str, rounds: int, threads: int) -> str:
    case = CASES[name]()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.bxw")
        seconds = _seconds_for(lambda: boxwright.export(case.model, (case.example,), path))
        loaded = boxwright.load(path, threads=threads)

    def on_photo(size: tuple[int, int]) -> str:
        image = _bytes_of(size)
        return _raced(lambda: loaded([image]), case.pipeline(image), rounds) if case.pipeline else ""

    most = case.most_seconds
    verdict = "" if most is None else f"{most} s: {'met' if seconds <= most else 'missed'}"
    return f"| {name} | {seconds:.1f} s | {verdict} | {' | '.join(map(on_photo, _PHOTO_SIZES))} |"


def main(options: argparse.Namespace) -> int:
    torch.set_num_threads(options.threads)
    print(f"| Model | Export | Target | {' | '.join(f'A photo of {w}x{h}' for h, w in _PHOTO_SIZES)} |")
    print("| --- " * 5 + "|")
    for name in options.exports or CASES:
        print(row_for(name, options.rounds, options.threads), flush=True)
    return 0
