"""Boxwright against itself: on one thread, on a batch, on a much larger image, and autotuned."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from tools.bench.detector_case import DetectorCase

_BATCH = 8
_PIXELS = 10


@torch.inference_mode()
def measure_scaling(case: DetectorCase, threads: int, rounds: int) -> dict[str, float]:
    """The time of each variation over the ordinary call's, for each image or pixel where it has more."""
    import boxwright

    def call(
        model: Any, images: list[torch.Tensor], threads: int, mode: str = "default", lists: str | None = None
    ) -> Callable[[], object]:
        fast = boxwright.compile(model, strict=True, mode=mode, options={"threads": threads, "lists": lists})
        return lambda: fast(images)

    def pixels(model: Any) -> int:
        return int(model.transform([image])[0].tensors.numel())

    image, model = case.image(), case.load_model()
    large: Any = case.load_model()
    large.transform.min_size = (round(large.transform.min_size[-1] * math.sqrt(_PIXELS)),)
    large.transform.max_size = round(large.transform.max_size * math.sqrt(_PIXELS))
    ordinary = call(model, [image], threads)
    variations = {
        "one thread": (call(model, [image], 1), 1.0),
        "max-autotune": (call(model, [image], threads, "max-autotune"), 1.0),
        f"each image of {_BATCH}": (call(model, [image] * _BATCH, threads), float(_BATCH)),
        f"each image of {_BATCH}, by length": (
            call(model, [image] * _BATCH, threads, lists="by-length"),
            float(_BATCH),
        ),
        f"each pixel of {_PIXELS}x": (call(large, [image], threads), pixels(large) / pixels(model)),
    }

    ratios = {}
    for name, (varied, work) in variations.items():
        varied()
        ordinary()
        # Each time is set against its neighbours, on which the same noise falls.
        usual, samples = [_seconds(ordinary)], []
        for _ in range(rounds):
            seconds = _seconds(varied)
            usual.append(_seconds(ordinary))
            samples.append(seconds / work / statistics.mean(usual[-2:]))
        ratios[name] = statistics.median(samples)
    return ratios


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
