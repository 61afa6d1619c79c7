"""The process that `deployment.py` measures. It is run as a file, since the rest of the benchmark imports PyTorch."""

from __future__ import annotations

import json
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

_STEADY_CALLS = 5


def bytes_in(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024


def _measure(model_file: str, photos_file: str, threads: int, soak_images: int) -> dict[str, Any]:
    photos = np.load(photos_file)
    photo = photos["first"]
    start = time.perf_counter()
    import boxwright

    model = boxwright.load(model_file, threads=threads)
    loaded = time.perf_counter()
    model([photo])
    figures: dict[str, Any] = {
        "load_seconds": loaded - start,
        "first_call_seconds": time.perf_counter() - loaded,
        "peak_bytes": bytes_in("VmHWM"),
    }
    later = []
    for _ in range(_STEADY_CALLS):
        start = time.perf_counter()
        model([photo])
        later.append(time.perf_counter() - start)

    others, generator, resident = [photos[name] for name in photos], np.random.default_rng(0), []
    for index in range(soak_images):
        image = others[index % len(others)]
        height, width = (generator.integers(side // 2, side + 1) for side in image.shape[1:])
        model([image[:, :height, :width]])
        resident.append(bytes_in("VmRSS"))
    return figures | {"later_call_seconds": statistics.median(later), "resident_bytes": resident}


if __name__ == "__main__":
    sys.modules["torch"] = None  # type: ignore[assignment]
    print(json.dumps(_measure(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))))
