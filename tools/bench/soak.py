"""Whether the memory of a compiled detector levels off when no two images have the same width."""

from __future__ import annotations

import argparse
import multiprocessing
import random
import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import torch

from tools import workload
from tools.bench.detector_case import DetectorCase
from tools.bench.plan import flagship_case
from tools.bench.targets import SOAK_GROWTH, Target
from tools.bench.without_torch import bytes_in

_HEIGHT = 320
_WIDTHS = range(200, 7681)


@dataclass(frozen=True)
class Soak:
    resident_bytes: list[int]  # After each call.
    network_sizes: int  # How many different sizes the backbone was given.
    compilations: int

    @property
    def quarters(self) -> list[list[int]]:
        calls = len(self.resident_bytes)
        return [self.resident_bytes[calls * i // 4 : calls * (i + 1) // 4] for i in range(4)]

    @property
    def target(self) -> Target:
        """The first quarter is left out, since what compiling left behind could hide growth."""
        _, before, *second_half = map(max, self.quarters)
        what = "Most memory in the second half, over that in the quarter before"
        return Target(what, max(second_half) / before, SOAK_GROWTH, is_ceiling=True)

    def __str__(self) -> str:
        medians = ", ".join(f"{statistics.median(quarter) / 1e6:.1f}" for quarter in self.quarters)
        peaks = ", ".join(f"{max(quarter) / 1e6:.1f}" for quarter in self.quarters)
        target = self.target
        return (
            f"Calls: {len(self.resident_bytes)}; sizes at the backbone: {self.network_sizes}; "
            f"compilations: {self.compilations}\n"
            f"Resident MB in each quarter: median {medians}; most {peaks}\n"
            f"{target.what}: {target.measured:.4f}x, against {target.bound}x: {target.verdict}"
        )


def main(options: argparse.Namespace) -> int:
    result = soak(flagship_case(options), options.threads)
    print(result)
    return int(result.target.verdict != "met")


def soak(case: DetectorCase, threads: int, calls: int = 1000) -> Soak:
    """In a new process, so that no memory which was freed earlier can take up growth."""
    case.load_model()  # Fits the weights, if they are not on disk yet.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, case, threads, calls).result()


@torch.inference_mode()
def _measure(case: DetectorCase, threads: int, calls: int) -> Soak:
    import boxwright

    torch.set_num_threads(threads)
    model = case.load_model()
    fast = boxwright.compile(model, strict=True)
    photos = [workload.photo(name, (_HEIGHT, 480)) for name in workload.PHOTOS]
    panorama = torch.cat(photos * 4, dim=2)
    resident, sizes = [], set()
    for width in random.Random(0).sample(_WIDTHS, calls):
        images = [panorama[:, :, :width].clone()]
        fast(images)
        sizes.add(fast.transform(images)[0].tensors.shape)
        del images
        resident.append(bytes_in("VmRSS"))
    return Soak(resident, len(sizes), boxwright.stats(fast).compilations)
