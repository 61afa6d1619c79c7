"""`boxwright.ops` on a GPU: each is a program of one node, for any sizes. Images are channels-last here."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from boxwright import _native
from boxwright._engine.cuda.host import host_for
from boxwright._engine.program import Program, Runtime
from boxwright._settings import Settings

_RUNTIME = Runtime(Settings(strict=True, autotune=False, threads=1))


@functools.lru_cache(maxsize=256)
def _program(device: torch.device, text: str) -> Program:
    host = host_for(device)
    return Program(_native.lower(_native.parse_graph(text), host.backend), _RUNTIME, host)


def _run(inputs: list[tuple[Tensor, str]], statements: str) -> Tensor:
    """Each input comes with its shape, in the symbols s0, s1 and so on. The statements end with %result."""
    lines = [
        f"size {name}" for name in sorted({name for _, shape in inputs for name in shape.split(", ") if name[0] == "s"})
    ]
    for index, (tensor, shape) in enumerate(inputs):
        dtype = str(tensor.dtype).removeprefix("torch.")
        lines.append(f'%{index} = input() {{dtype="{dtype}", index={index}, shape=[{shape}]}}')
    text = "\n".join([*lines, statements, "return %result\n"])
    return _program(inputs[0][0].device, text).run([], [tensor.detach() for tensor, _ in inputs])[0]


def _pooling(op: str, operands: str, scale: float, sampling: int, aligned: bool, others: str) -> str:
    return f"""%zero = scalar() {{dtype="int64", value=0}}
%level = reshape(%zero) {{shape=[1]}}
%levels = expand(%level) {{shape=[s0]}}
%result = {op}({operands}) {{scales=[{float(scale)!r}], sampling={sampling}, aligned={int(aligned)}, {others}}}"""


def roi_align(
    maps: Tensor, rois: Tensor, scale: float, height: int, width: int, sampling: int, aligned: bool
) -> Tensor:
    pooling = _pooling("roi_align", "%0, %levels, %1", scale, sampling, aligned, f"size=[{height}, {width}]")
    return _run([(rois, "s0, 5"), (maps, "s1, s2, s3, s4")], pooling)


def roi_align_gradient(
    gradient: Tensor, rois: Tensor, scale: float, shape: list[int], sampling: int, aligned: bool
) -> Tensor:
    _, height, width, _ = gradient.shape
    sizes = f"size=[{height}, {width}], channels=s1, batch=s2, heights=[s3], widths=[s4]"
    pooling = _pooling("roi_align_gradient", "%0, %levels, %1", scale, sampling, aligned, sizes)
    carrier = rois.new_empty(0, *shape)
    return _run([(rois, "s0, 5"), (gradient, f"s0, {height}, {width}, s1"), (carrier, "0, s2, s3, s4")], pooling)


def nms(boxes: Tensor, scores: Tensor, classes: Tensor | None, threshold: float) -> Tensor:
    inputs: list[Any] = [(boxes, "s0, 4"), (scores, "s0"), *([] if classes is None else [(classes, "s0")])]
    operands = ", ".join(f"%{index}" for index in range(len(inputs)))
    return _run(inputs, f"size s1 <= s0\n%result = nms({operands}) {{threshold={float(threshold)!r}, defines=s1}}")
