"""Quantised arguments of `boxwright.ops`, as the floats that torchvision's quantised kernels compute with."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from boxwright._errors import InputError


def is_quantised(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_quantized


def _check(op: str, name: str, value: object) -> None:
    if not isinstance(value, Tensor) or not value.is_quantized or value.qscheme() != torch.per_tensor_affine:
        raise InputError(f"{op}: expected {name} to be quantised with one scale, since a quantised tensor was given")


def _steps(tensor: Tensor) -> Tensor:
    """The values in units of the scale, in which they are exact."""
    return (tensor.int_repr().long() - tensor.q_zero_point()).float()


def candidates(op: str, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """IoU does not depend on the scale, and only the order of the scores counts."""
    _check(op, "boxes", boxes)
    _check(op, "scores", scores)
    return _steps(boxes), scores.int_repr().unique(return_inverse=True)[1].float()


def map_and_boxes(input: Tensor, boxes: Tensor | Sequence[Tensor]) -> tuple[Tensor, Tensor | list[Tensor]]:
    _check("roi_align", "input", input)
    is_list = isinstance(boxes, (tuple, list))
    for each in boxes if is_list else [boxes]:
        _check("roi_align", "boxes", each)
    if input.dim() == 4 and len(input) != 1:
        raise InputError(f"roi_align: expected one image in a quantised input, got {len(input)}")
    return _steps(input), boxes.dequantize() if isinstance(boxes, Tensor) else [each.dequantize() for each in boxes]


def quantised_like(input: Tensor, steps: Tensor) -> Tensor:
    return torch.quantize_per_tensor(steps * input.q_scale(), input.q_scale(), input.q_zero_point(), input.dtype)
