"""Resizing bytes as Pillow does: across and then down, with weights in fixed point, and rounding after each pass.

Recent releases go down first where that saves much work, which changes a bilinear result by at most 1.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

_FRACTION_BITS = 22
_REACHES = {"bilinear": 1.0, "bicubic": 2.0}


def resized_as_by_pillow(image: Tensor, size: tuple[int, int], mode: str) -> Tensor:
    """`image` is uint8, as channels x height x width. PyTorch's own resize has coarser weights, and so other bytes."""
    across = _resized_rows(image.transpose(1, 2), size[1], mode)
    return _resized_rows(across.transpose(1, 2), size[0], mode)


def _resized_rows(image: Tensor, count: int, mode: str) -> Tensor:
    length = image.shape[1]
    step = length / count
    stretch: Any = torch.sym_max(step, 1.0)
    reach = _REACHES[mode] * stretch
    centres = (torch.arange(count, dtype=torch.float64, device=image.device)[:, None] + 0.5) * step
    rows = (centres - reach + 0.5).long().clamp(min=0) + torch.arange(math.ceil(2 * reach) + 1, device=image.device)
    inside = rows < (centres + reach + 0.5).long().clamp(max=length)

    weights = _kernel(((rows - centres + 0.5) / stretch).abs(), mode) * inside
    weights = weights / weights.sum(1, keepdim=True) * (1 << _FRACTION_BITS)
    fixed = (weights + 0.5 * weights.sign()).int()
    sums = (image[:, rows.clamp(max=length - 1)].int() * fixed[:, :, None]).sum(2, dtype=torch.int32)
    levels: Tensor = (sums + (1 << _FRACTION_BITS - 1)) // (1 << _FRACTION_BITS)
    return levels.clamp(0, 255).to(torch.uint8)


def _kernel(distance: Tensor, mode: str) -> Tensor:
    if mode == "bilinear":
        return (1 - distance).clamp(min=0)
    # The Catmull-Rom spline.
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = -0.5 * (((distance - 5) * distance + 8) * distance - 4)
    return torch.where(distance < 1, near, far * (distance < 2))
