"""What the guards and the check of the weights cost, in a call where nothing has changed."""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torchvision
from safetensors.torch import load_file, save_file

import boxwright
from boxwright._engine.program import Program
from boxwright._engine.program_cache import KindOfCall
from boxwright._tools.bench.markdown import table
from tools.bench.plan import flagship_case

_UNTIMED_CALLS = 3


def main(options: argparse.Namespace) -> int:
    torch.set_num_threads(options.threads)
    detector = flagship_case(options)
    subjects: list[tuple[str, Callable[[], torch.nn.Module], Any, int]] = [
        ("ResNet-18", lambda: torchvision.models.resnet18().eval(), torch.rand(1, 3, 224, 224), 10 * options.rounds),
        ("Mask R-CNN", detector.load_model, [detector.image()], options.rounds),
    ]
    rows = []
    for name, make, argument, calls in subjects:
        for way, model in _loaded_in_each_way(make):
            guards, weights, call = medians(model, argument, calls)
            figures = f"{1e3 * guards:.3f}", f"{1e3 * weights:.3f}", f"{(guards + weights) / call:.2%}"
            rows.append([name, way, *figures])
    print(table(["model", "weights from", "guards ms", "weights ms", "of the call"], rows))
    return 0


def _loaded_in_each_way(make: Callable[[], torch.nn.Module]) -> Iterator[tuple[str, torch.nn.Module]]:
    with tempfile.TemporaryDirectory() as folder:
        pickled, mapped = Path(folder) / "weights.pth", Path(folder) / "weights.safetensors"
        torch.save(make().state_dict(), pickled)
        save_file({name: each.contiguous() for name, each in make().state_dict().items()}, mapped)
        ways: dict[str, tuple[Callable[[], Any], bool]] = {
            "load_state_dict": (lambda: torch.load(pickled), False),
            "torch.load": (lambda: torch.load(pickled), True),
            "a mapped file": (lambda: load_file(mapped), True),  # As `from_pretrained` leaves them.
        }
        for way, (read, assigns) in ways.items():
            model = make()
            model.load_state_dict(read(), assign=assigns)
            yield way, model


@torch.inference_mode()
def medians(model: torch.nn.Module, argument: Any, calls: int) -> list[float]:
    """Seconds for the guards, the weights and the whole call. Each check finds the caches as a call left them."""
    fast = boxwright.compile(model, strict=True)
    for _ in range(_UNTIMED_CALLS):
        fast(argument)
    guards: list[float] = []
    weights: list[float] = []
    whole: list[float] = []
    with (
        mock.patch.object(KindOfCall, "fitting", _timed(KindOfCall.fitting, guards)),
        mock.patch.object(Program, "_current_weights", _timed(Program._current_weights, weights)),
    ):
        for _ in range(calls):
            _timed(fast, whole)(argument)
    return [statistics.median(each) for each in (guards, weights, whole)]


def _timed(function: Callable[..., Any], seconds: list[float]) -> Callable[..., Any]:
    def timed(*args: Any) -> Any:
        start = time.perf_counter()
        result = function(*args)
        seconds.append(time.perf_counter() - start)
        return result

    return timed
