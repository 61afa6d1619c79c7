"""A training step beside eager's: its time, its memory, its gradients, and whether a run of steps repeats."""

from __future__ import annotations

import dataclasses
import hashlib
import statistics
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import boxwright
from boxwright._cli.ground_truth import made_up_targets
from tools import workload
from tools.bench.contenders import BASELINE, CONTENDERS, OURS, THROUGH_TORCH, Contender, Runner, compile_through_torch
from tools.bench.detector_case import DetectorCase
from tools.bench.measure import Settings, by_turns, footprint, relative_error, start_alone

IMAGE_SIZE = (800, 1216)
REPEATED_STEPS = 20
MOST_MODEL_ERROR = 3e-2
MOST_LAYER_ERROR = 1e-4
_LEARNING_RATE = 1e-4

# Mask R-CNN's kinds of layer, each with an input that it has there.
_LAYERS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "3x3": (partial(nn.Conv2d, 256, 256, 3, padding=1), (1, 256, 200, 304)),
    "3x3 on RoIs": (partial(nn.Conv2d, 256, 256, 3, padding=1), (128, 256, 14, 14)),
    "3x3, stride 2": (partial(nn.Conv2d, 256, 256, 3, 2, 1), (1, 256, 100, 152)),
    "1x1": (partial(nn.Conv2d, 256, 1024, 1), (1, 256, 50, 76)),
    "7x7, stride 2": (partial(nn.Conv2d, 3, 64, 7, 2, 3), (1, 3, *IMAGE_SIZE)),
    "transposed": (partial(nn.ConvTranspose2d, 256, 256, 2, 2), (128, 256, 14, 14)),
    "linear": (partial(nn.Linear, 12544, 1024), (512, 12544)),
    "batch norm": (partial(nn.BatchNorm2d, 512), (2, 512, 100, 152)),
    "group norm": (partial(nn.GroupNorm, 32, 256), (1, 256, 100, 152)),
    "max pool": (partial(nn.MaxPool2d, 3, 2, 1), (1, 64, 400, 608)),
    "nearest": (partial(nn.Upsample, scale_factor=2), (1, 256, 100, 152)),
}


@dataclass(frozen=True)
class Training:
    """The dicts are by contender, but for `layer_errors`. Errors are relative L2, against eager."""

    model: str
    seconds: dict[str, float]
    peak_bytes: dict[str, int]
    gradient_errors: dict[str, float]
    deterministic_peak_bytes: int
    differing_weights: int  # Between two runs of steps.
    layer_errors: dict[str, float]

    @property
    def agrees(self) -> bool:
        whole = all(error <= MOST_MODEL_ERROR for error in self.gradient_errors.values())
        layers = all(error <= MOST_LAYER_ERROR for error in self.layer_errors.values())
        return whole and layers and not self.differing_weights


def _digest(weight: Tensor) -> str:
    if not weight.isfinite().all():
        raise ArithmeticError("training has diverged")
    return hashlib.sha256(weight.detach().numpy().tobytes()).hexdigest()


def _set_up(way: str, size: tuple[int, int], repeats: int, case: DetectorCase, threads: int) -> Runner:
    """A call is one step of SGD, and gives the gradients. With `repeats`, it is that many, and digests the weights."""
    model = case.load_model().train()
    call: Callable[..., Any] = model
    if way == OURS:
        call = boxwright.compile(model, strict=True, options={"threads": threads})
    elif way == THROUGH_TORCH:
        call = compile_through_torch(model, threads)
    images = [workload.photo(case.photo, size)]
    targets = made_up_targets(model, images, torch.Generator().manual_seed(0))
    optimiser = torch.optim.SGD(model.parameters(), _LEARNING_RATE, momentum=0.9)
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(repeats > 0)

    def step() -> Mapping[str, Any]:
        for _ in range(max(repeats, 1)):
            optimiser.zero_grad()
            torch.stack(list(call(images, targets).values())).sum().backward()
            optimiser.step()
        return {name: _digest(weight) if repeats else weight.grad for name, weight in model.named_parameters()}

    return Runner(step)


def _contender(way: str, size: tuple[int, int], repeats: int = 0) -> Contender:
    return dataclasses.replace(CONTENDERS[way], set_up=partial(_set_up, way, size, repeats))


def _digests_and_peak(case: DetectorCase, contender: Contender, settings: Settings) -> tuple[Mapping[str, Any], int]:
    with closing(start_alone(case, "deterministic", contender, settings)) as worker:
        worker.ask("set_up", contender, case, settings.threads)
        return worker.ask("seconds_and_result")[1], worker.ask("take_peak_bytes")


def _layer_error(make: Callable[[], nn.Module], shape: tuple[int, ...]) -> float:
    """The worst of the gradients of its input and of its parameters."""
    layer, x = make(), torch.randn(shape, requires_grad=True)
    sources, seed = [x, *layer.parameters()], torch.randn_like(layer(x))
    both = [torch.autograd.grad(call(x), sources, seed) for call in (boxwright.compile(layer, strict=True), layer)]
    return max(relative_error([ours], [theirs]) for ours, theirs in zip(*both, strict=True))


def measure_training(
    case: DetectorCase, settings: Settings, announce: Callable[[str], Any], size: tuple[int, int] = IMAGE_SIZE
) -> Training:
    """Raises ContenderError if a contender fails. The gradients are those of each one's first step."""
    case.load_model()  # Fits the weights, if they are not on disk yet.
    announce(f"{case.model}: training steps, by turns")
    contenders = {way: _contender(way, size) for way in (OURS, THROUGH_TORCH, BASELINE)}
    gradients, seconds = by_turns(case, contenders, settings)
    expected = gradients.pop(BASELINE)
    errors = {way: relative_error(found.values(), expected.values()) for way, found in gradients.items()}
    announce(f"{case.model}: the memory of training")
    peaks = {way: footprint(case, way, contenders[way], settings).peak_bytes for way in (OURS, BASELINE)}
    announce(f"{case.model}: two runs of {REPEATED_STEPS} steps")
    (first, peak), (second, _) = (
        _digests_and_peak(case, _contender(OURS, size, REPEATED_STEPS), settings) for _ in range(2)
    )
    announce("the gradients of single layers")
    torch.manual_seed(0)
    return Training(
        model=case.model,
        seconds={way: statistics.median(samples) for way, samples in seconds.items()},
        peak_bytes=peaks,
        gradient_errors=errors,
        deterministic_peak_bytes=peak,
        differing_weights=sum(bool(first[name] != second[name]) for name in first),
        layer_errors={name: _layer_error(*layer) for name, layer in _LAYERS.items()},
    )
