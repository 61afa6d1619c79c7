"""Single fused loops at a detector's sizes: the loop VM and native code beside Inductor's C++."""

from __future__ import annotations

import dataclasses
import statistics
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, rand, randint, randn

import boxwright
from boxwright._tools.bench.markdown import table
from boxwright._tools.bench.race import time_by_turns
from boxwright._tools.bench.worker import Runner
from tools.bench.contenders import CONTENDERS, OURS
from tools.bench.detector_case import DetectorCase
from tools.bench.measure import Settings, relative_error, start_worker
from tools.bench.report import targets_table
from tools.bench.targets import Target

VM, NATIVE, INDUCTOR = "bytecode", "native", "inductor"
_CASE = DetectorCase("loops", photo="random")  # It only names the logs.
_TURN_SECONDS = 0.1
_RELATIVE_ERROR = 1e-4
_ANCHORS, _PLACES, _CLASSES = 242_991, 20_267, 91  # Mask R-CNN's and FCOS's, at 800x1216.


def _decoded(offsets: Tensor, anchors: Tensor) -> Tensor:
    sides = anchors[:, 2:] - anchors[:, :2]
    centres = anchors[:, :2] + (0.5 + offsets[:, :2]) * sides
    halves = 0.5 * offsets[:, 2:].clamp(max=4.135).exp() * sides
    return torch.cat([centres - halves, centres + halves], 1)


def _focal_loss(logits: Tensor, wanted: Tensor) -> Tensor:
    errors = (logits.sigmoid() - wanted).square()
    return (errors * F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")).sum()


def _best_overlaps(boxes: Tensor, others: Tensor) -> Tensor:
    low, high = (pick(boxes[:, None], others) for pick in (torch.maximum, torch.minimum))
    shared = (high[..., 2] - low[..., 0]).clamp(min=0) * (high[..., 3] - low[..., 1]).clamp(min=0)
    first, second = ((each[:, 2] - each[:, 0]) * (each[:, 3] - each[:, 1]) for each in (boxes, others))
    return (shared / (first[:, None] + second - shared)).amax(1)


def _boxes(count: int) -> Tensor:
    corners = 800 * rand(count, 2)
    return torch.cat([corners, corners + 1 + 300 * rand(count, 2)], 1)


def _interpolated(x: Tensor, places: Tensor) -> Tensor:
    rows, weights = places.long(), places.frac()[:, None]
    return x[rows] * (1 - weights) + x[rows + 1] * weights


Loop = tuple[Callable[..., Tensor], Callable[[], tuple[Tensor, ...]]]

LOOPS: dict[str, Loop] = {
    "pointwise: scale, shift, add, relu": (
        lambda x, scale, shift, skip: (x * scale + shift + skip).relu(),
        lambda: (randn(1, 512, 100, 152), randn(512, 1, 1), randn(512, 1, 1), randn(1, 512, 100, 152)),
    ),
    "pointwise: FCOS's scores": (
        lambda logits, centred: (logits.sigmoid() * centred.sigmoid()).sqrt(),
        lambda: (randn(_PLACES, _CLASSES), randn(_PLACES, 1)),
    ),
    "pointwise: box decoding": (_decoded, lambda: (randn(_ANCHORS, 4), _boxes(_ANCHORS))),
    "pointwise: bias, gelu": (lambda x, bias: F.gelu(x + bias), lambda: (randn(950, 2048), randn(2048))),
    "reduction: focal loss": (_focal_loss, lambda: (randn(_PLACES, _CLASSES), rand(_PLACES, _CLASSES).round())),
    "reduction: softmax": (lambda x: (2 * x).softmax(1), lambda: (randn(_PLACES, _CLASSES),)),
    "reduction: norms of rows": (lambda x, y: (x - y).square().sum(1), lambda: (randn(15_200, 256), randn(256))),
    "reduction: sums of columns": (lambda x, y: (x * y).sum(0), lambda: (randn(15_200, 256), randn(15_200, 256))),
    "reduction: best overlaps": (_best_overlaps, lambda: (_boxes(2000), _boxes(1000))),
    "gather: rows, interpolated": (_interpolated, lambda: (randn(15_200, 256), 15_000 * rand(10_000))),
    "gather: elements": (
        lambda x, index: x.gather(1, index).sigmoid(),
        lambda: (randn(2000, 1000), randint(1000, (2000, 500))),
    ),
    "gather: rows, summed": (
        lambda x, index, weights: (x[index] * weights[..., None]).sum(1),
        lambda: (randn(15_200, 256), randint(15_200, (5000, 16)), rand(5000, 16)),
    ),
}


@dataclass(frozen=True)
class Timing:
    name: str
    seconds: dict[str, float]
    agrees: bool

    @property
    def target(self) -> Target:
        ratio = self.seconds[INDUCTOR] / min(self.seconds[VM], self.seconds[NATIVE])
        return Target(f"{self.name}: our better path's speed over Inductor's", ratio, 1.0, agrees=self.agrees)


def _arguments(loop: Loop) -> tuple[Tensor, ...]:
    torch.manual_seed(0)
    return loop[1]()


def _set_up(way: str, loop: Loop, _case: DetectorCase, threads: int) -> Runner:
    """Inductor is told the sizes, which is its fastest form. Ours stay arguments."""
    fast: Any
    if way == INDUCTOR:
        fast = torch.compile(loop[0], dynamic=False, fullgraph=True)
    else:
        fast = boxwright.compile(loop[0], strict=True, options={"codegen": way, "threads": threads})
    return Runner(partial(fast, *_arguments(loop)))


def measure_loops(settings: Settings, loops: Mapping[str, Loop] = LOOPS) -> list[Timing]:
    """Raises ContenderError if a contender fails."""
    timings = []
    contenders = {way: CONTENDERS[INDUCTOR if way == INDUCTOR else OURS] for way in (VM, NATIVE, INDUCTOR)}
    with ExitStack() as cleanup:
        workers = {
            way: cleanup.enter_context(closing(start_worker(_CASE, way, contender, settings)))
            for way, contender in contenders.items()
        }
        for name, loop in loops.items():
            print(name, file=sys.stderr, flush=True)
            expected, errors = loop[0](*_arguments(loop)), []
            for way, worker in workers.items():
                contender = dataclasses.replace(contenders[way], set_up=partial(_set_up, way, loop))
                worker.ask("set_up", contender, _CASE, settings.threads)
                errors.append(relative_error([worker.ask("seconds_and_result")[1]], [expected]))
            samples = time_by_turns(workers, settings.rounds, _TURN_SECONDS)
            medians = {way: statistics.median(each) for way, each in samples.items()}
            timings.append(Timing(name, medians, all(error <= _RELATIVE_ERROR for error in errors)))
    return timings


def as_markdown(timings: list[Timing]) -> str:
    rows = [[each.name, *(f"{1e3 * seconds:.2f}" for seconds in each.seconds.values())] for each in timings]
    times = table(["loop", "VM ms", "native ms", "Inductor ms"], rows)
    return f"{times}\n\n{targets_table([each.target for each in timings])}\n"
