"""RoIAlign on its own, NCHW in and out: its speed beside torchvision's, and the memory of each way to compute it."""

from __future__ import annotations

import ctypes
import dataclasses
import importlib
import inspect
import math
import statistics
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

from boxwright._tools.bench.worker import ContenderError
from tools.bench.checks import as_tensors
from tools.bench.contenders import BASELINE, CONTENDERS, OURS, THROUGH_TORCH, Contender, Runner, compile_through_torch
from tools.bench.detector_case import DetectorCase
from tools.bench.measure import Settings, by_turns, relative_error, start_alone

_TITLES = {OURS: "boxwright.ops", BASELINE: "torchvision", THROUGH_TORCH: "tensor ops, fused"}
_CASE = DetectorCase("roi_align", photo="random")  # It only names the logs.
_BINS, _SCALE = 7, 0.25
_RELATIVE_ERROR = 1e-4
_CALLS = 2  # An arena has its lasting size in the second.
_SMALL_BYTES = 16 << 20  # Below this, the peak of resident memory is too coarse.


@dataclass(frozen=True)
class Problem:
    boxes: int
    shape: tuple[int, int, int]
    sampling_ratio: int
    backward: bool = True

    @property
    def title(self) -> str:
        ratio = f"ratio {self.sampling_ratio}" if self.sampling_ratio > 0 else "adaptive ratio"
        passes = "forward and backward" if self.backward else "forward"
        return f"RoIAlign {passes}, {self.boxes:,} boxes on {'x'.join(map(str, self.shape))}, {ratio}"

    @property
    def input_and_output_bytes(self) -> int:
        return 4 * (math.prod(self.shape) + self.boxes * self.shape[0] * _BINS**2)

    def call(
        self, pool: Callable[[Tensor, Tensor, int], Tensor], device: str = "cpu"
    ) -> Callable[[], dict[str, Tensor]]:
        """The boxes lie in the image, and their sides are up to half of its own."""
        random = partial(torch.rand, generator=torch.Generator().manual_seed(0))
        x = random(1, *self.shape).sub_(0.5).to(device).requires_grad_()
        image = torch.tensor([self.shape[2], self.shape[1]]) / _SCALE
        sides = (0.02 + 0.48 * random(self.boxes, 2)) * image
        corners = random(self.boxes, 2) * (image - sides)
        rois = torch.cat([torch.zeros(self.boxes, 1), corners, corners + sides], 1).to(device)
        gradient = random(self.boxes, self.shape[0], _BINS, _BINS).sub_(0.5).to(device)

        def run() -> dict[str, Tensor]:
            pooled = pool(x, rois, self.sampling_ratio)
            backward = {"gradient": torch.autograd.grad(pooled, x, gradient)[0]} if self.backward else {}
            return {"pooled": pooled.detach(), **backward}

        return run


LARGE = Problem(1000, (256, 200, 304), 2)
ADAPTIVE = Problem(50, (16, 50, 76), -1)


@dataclass(frozen=True)
class Figures:
    """Of one way, on one problem. `extra_bytes` includes the results. A figure that was not measured is None."""

    problem: Problem
    way: str
    seconds: float | None = None
    speed_up: float | None = None
    extra_bytes: int | None = None
    agrees: bool = False
    failure: str | None = None

    @property
    def title(self) -> str:
        return f"{self.problem.title}, {_TITLES[self.way]}"

    @property
    def extra_memory(self) -> float | None:
        """Over the size of the input and the output."""
        return None if self.extra_bytes is None else self.extra_bytes / self.problem.input_and_output_bytes


def pool_with(ops: Any) -> Callable[[Tensor, Tensor, int], Tensor]:
    return lambda x, rois, ratio: ops.roi_align(x, rois, _BINS, _SCALE, ratio)


def _pooler(way: str, threads: int) -> Callable[[Tensor, Tensor, int], Tensor]:
    if way == THROUGH_TORCH:
        tensor_ops = inspect.unwrap(importlib.import_module("torchvision.ops.roi_align")._roi_align)
        fused = compile_through_torch(tensor_ops, threads)
        return lambda x, rois, ratio: fused(x, rois, _SCALE, _BINS, _BINS, ratio, False)
    return pool_with(importlib.import_module("boxwright.ops") if way == OURS else torchvision.ops)


def _set_up(way: str, problem: Problem, _case: DetectorCase, threads: int) -> Runner:
    """Imports and compiling are done on tiny sizes, which leave no buffers behind that could hide the real call's.

    They do start the threads, whose stacks and registers have the same size for any problem.
    """
    pool = _pooler(way, threads)
    for boxes, shape in ((2, (3, 9, 11)), (4, (5, 30, 40))):  # Dynamo makes sizes dynamic once they have changed.
        dataclasses.replace(problem, boxes=boxes, shape=shape).call(pool)()
    runner = Runner(problem.call(pool))
    ctypes.CDLL(None).malloc_trim(0)
    return runner


def _contender(way: str, problem: Problem) -> Contender:
    return dataclasses.replace(CONTENDERS[way], set_up=partial(_set_up, way, problem))


def _race(problem: Problem, settings: Settings) -> dict[str, float]:
    _, seconds = by_turns(_CASE, {way: _contender(way, problem) for way in (OURS, BASELINE)}, settings)
    return {way: statistics.median(samples) for way, samples in seconds.items()}


def agrees(found: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> bool:
    return all(relative_error([found[name]], [value]) <= _RELATIVE_ERROR for name, value in expected.items())


def _alone(way: str, problem: Problem, expected: Mapping[str, Tensor], settings: Settings) -> Figures:
    contender = _contender(way, problem)
    with closing(start_alone(_CASE, way, contender, settings)) as worker:
        worker.ask("set_up", contender, _CASE, settings.threads)
        seconds = []
        if problem.input_and_output_bytes < _SMALL_BYTES:
            extra = worker.ask("most_extra_bytes", _CALLS)
        else:
            worker.ask("take_peak_bytes")
            resident = worker.ask("take_peak_bytes")
            seconds = [worker.ask("seconds_per_call") for _ in range(_CALLS)]
            extra = worker.ask("take_peak_bytes") - resident
        last, found = worker.ask("seconds_and_result")
    return Figures(problem, way, min([*seconds, last]), extra_bytes=extra, agrees=agrees(as_tensors(found), expected))


def measure_roi_align(
    settings: Settings, announce: Callable[[str], Any], large: Problem = LARGE, adaptive: Problem = ADAPTIVE
) -> list[Figures]:
    """Memory is measured alone, with default malloc. The op's times, and torchvision's, are from a race by turns."""
    measured = []
    forward = dataclasses.replace(large, backward=False)
    for problem, ways in ((forward, [OURS]), (large, [OURS, THROUGH_TORCH]), (adaptive, [THROUGH_TORCH])):
        expected = problem.call(_pooler(BASELINE, settings.threads))()
        for way in ways:
            announce(Figures(problem, way).title)
            try:
                figures = _alone(way, problem, expected, settings)
                if way == OURS:
                    seconds = _race(problem, settings)
                    speed_up = seconds[BASELINE] / seconds[OURS]
                    figures = dataclasses.replace(figures, seconds=seconds[OURS], speed_up=speed_up)
            except ContenderError as error:
                figures = Figures(problem, way, failure=str(error))
            measured.append(figures)
    return measured
