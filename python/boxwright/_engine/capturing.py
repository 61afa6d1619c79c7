"""Captures with the adapters in place, and with programs to answer the capture's questions about data."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from boxwright import _native
from boxwright._adapters import ADAPTERS
from boxwright._capture.call import Call
from boxwright._capture.capture import CaptureOptions, Guarded, capture
from boxwright._capture.obstacle import Obstacle
from boxwright._capture.origin import Origins
from boxwright._capture.padding import padding_for
from boxwright._capture.results import Captured
from boxwright._engine.program import Program, Runtime
from boxwright._locks import CAPTURE_LOCK
from boxwright._settings import Settings
from boxwright._torch import generators


def capture_with(
    runtime: Runtime, target: Callable[..., Any], root: object, call: Call, options: CaptureOptions
) -> Guarded | Obstacle:
    """Modules are named by their place in `root`."""

    def probe(graph: _native.Graph, parameters: list[Tensor], gpu: torch.device | None) -> list[Tensor]:
        if runtime.watcher:
            runtime.watcher(graph, call.inputs, parameters, None)
        host = runtime.host_for(gpu)
        backend = host.backend if gpu else _native.Backend()  # One run is not worth native code.
        program = Program(_native.Executable(graph, backend), runtime, host)
        # Undoing would also repeat what other threads draw meanwhile.
        with generators.undone() if program.draws else contextlib.nullcontext():
            return program.run(parameters, call.inputs)

    with CAPTURE_LOCK, padding_for(call):
        return capture(target, call, Origins(root), probe, ADAPTERS, options)


def capture_alone(
    target: Callable[..., Any], root: object, call: Call, optimistic: bool, follows_branches: bool = False
) -> Captured | Obstacle:
    """A capture of which no program is kept, and no gradient taken."""
    runtime = Runtime(Settings(strict=True, autotune=False, threads=None))
    options = CaptureOptions(
        optimistic, keeps_strides=False, differentiable=False, fills_caches=False, follows_branches=follows_branches
    )
    outcome = capture_with(runtime, target, root, call, options)
    return outcome if isinstance(outcome, Obstacle) else outcome.captured
