"""A training step beside eager's, for detectors whose matching and losses stay in PyTorch."""

from __future__ import annotations

import argparse
import copy
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import boxwright
from tools import yolo
from tools.bench.measure import relative_error
from tools.bench.training import MOST_MODEL_ERROR

LEAST_SPEEDUP = 1.5
_UNTIMED_STEPS = 2
_LEARNING_RATE = 1e-5


class Case(NamedTuple):
    model: nn.Module  # In train mode.
    batches: Sequence[Any]  # Of different sizes and counts of targets, which take turns.
    loss: Callable[[Callable[..., Any], Any], Tensor]  # Takes the model, compiled or not, and a batch.


def _yolo11n(side: int) -> Case:
    network = yolo.for_training("yolo11n")
    network.load_state_dict(yolo.build("yolo11n", min(side, 320)).model.state_dict())
    shapes = ((side, side), (7, 2, 12, 4)), ((side - 32, side), (1, 9, 0, 5)), ((side, side - 32), (3, 3, 20, 6))
    return Case(network, [yolo.random_batch(*each) for each in shapes], lambda call, batch: call(batch)[0].sum())


def _rt_detr(side: int) -> Case:
    """With the ResNet-18 backbone, as the smallest published one."""
    import transformers

    widths = [64, 128, 256, 512]
    backbone = transformers.RTDetrResNetConfig(
        hidden_sizes=widths, depths=[2] * 4, layer_type="basic", out_indices=[2, 3, 4]
    )
    config = transformers.RTDetrConfig(
        backbone_config=backbone, encoder_in_channels=widths[1:], hidden_expansion=0.5, decoder_layers=3, num_labels=80
    )
    side = max(side, 160)  # There must be more pixels in its maps than it has queries.

    def batch(size: tuple[int, int], counts: tuple[int, ...]) -> dict[str, Any]:
        labels = [{"class_labels": torch.randint(80, (n,)), "boxes": torch.rand(n, 4) * 0.4 + 0.2} for n in counts]
        return {"pixel_values": torch.rand(len(counts), 3, *size), "labels": labels}

    batches = [batch((side, side), (7, 2)), batch((side - 32, side), (0, 9)), batch((side, side - 32), (3, 20))]
    return Case(transformers.RTDetrForObjectDetection(config).train(), batches, lambda call, each: call(**each).loss)


# Each is given the side of the images.
CASES: dict[str, Callable[[int], Case]] = {"yolo11n": _yolo11n, "rt_detr": _rt_detr}


@dataclass(frozen=True)
class Steps:
    name: str
    speedup: float  # The median, of steps on the same batch.
    seconds: float
    eager_seconds: float
    gradient_error: float  # Of the first step, in relative L2.
    late_compilations: int  # After the second step.

    @property
    def agrees(self) -> bool:
        return self.gradient_error <= MOST_MODEL_ERROR and not self.late_compilations

    def as_row(self) -> str:
        verdict = "met" if self.agrees and self.speedup >= LEAST_SPEEDUP else "missed"
        times = f"{1e3 * self.eager_seconds:.0f} ms | {1e3 * self.seconds:.0f} ms | {self.speedup:.2f}x"
        return f"| {self.name} | {times} | {self.gradient_error:.1e} | {self.late_compilations} | {verdict} |"


class _Trainer:
    def __init__(self, case: Case, is_compiled: bool) -> None:
        self._case = case
        self.model = copy.deepcopy(case.model)
        self.call = boxwright.compile(self.model) if is_compiled else self.model
        self._optimiser = torch.optim.SGD(self.model.parameters(), _LEARNING_RATE, momentum=0.9)

    def seconds_for(self, step: int) -> float:
        torch.manual_seed(step)
        start = time.perf_counter()
        self._optimiser.zero_grad()
        self._case.loss(self.call, self._case.batches[step % len(self._case.batches)]).backward()
        self._optimiser.step()
        return time.perf_counter() - start

    def gradients(self) -> list[Tensor]:
        return [torch.zeros_like(each) if each.grad is None else each.grad for each in self.model.parameters()]


def measure_steps(name: str, rounds: int, side: int = 640) -> Steps:
    """The two take turns in this process."""
    torch.manual_seed(0)
    case = CASES[name](side)
    ours, eager = _Trainer(case, is_compiled=True), _Trainer(case, is_compiled=False)
    seconds, error, compilations = [], 0.0, 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", boxwright.FallbackWarning)
        for step in range(_UNTIMED_STEPS + rounds):
            seconds.append((ours.seconds_for(step), eager.seconds_for(step)))
            if step == 0:
                error = relative_error(ours.gradients(), eager.gradients())
            if step < _UNTIMED_STEPS:
                compilations = boxwright.stats(ours.call).compilations
    timed = seconds[_UNTIMED_STEPS:]
    our_seconds, eager_seconds = map(statistics.median, zip(*timed, strict=True))
    speedup = statistics.median(theirs / mine for mine, theirs in timed)
    late = boxwright.stats(ours.call).compilations - compilations
    return Steps(name, speedup, our_seconds, eager_seconds, error, late)


def main(options: argparse.Namespace) -> int:
    torch.set_num_threads(options.threads)
    print(f"| Model | Eager | Boxwright | Speedup | Gradient error | Late compilations | Target of {LEAST_SPEEDUP}x |")
    print("| --- " * 7 + "|")
    results = []
    for name in options.training_steps or CASES:
        results.append(measure_steps(name, options.rounds))
        print(results[-1].as_row(), flush=True)
    return 0 if all(each.agrees for each in results) else 1
