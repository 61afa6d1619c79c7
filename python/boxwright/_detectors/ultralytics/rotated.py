"""Rotated boxes, each as its centre, width, height, and angle in radians."""

from __future__ import annotations

import torch
from torch import Tensor

_TINY = 1e-7
_FARTHEST = 100.0


def enclosing(boxes: Tensor) -> Tensor:
    """The corners of the upright box around each."""
    width, height, angle = boxes[:, 2:].unbind(1)
    cos, sin = angle.cos(), angle.sin()
    reach = torch.stack([(width * cos).abs() + (height * sin).abs(), (width * sin).abs() + (height * cos).abs()], 1) / 2
    return torch.cat([boxes[:, :2] - reach, boxes[:, :2] + reach], 1)


def unsuppressed(boxes: Tensor, threshold: float) -> Tensor:
    """The rows, of boxes that come best first, that no better one overlaps. One that is dropped still drops others."""
    rank = torch.arange(boxes.shape[0], device=boxes.device)
    is_covered = (_overlaps(boxes) > threshold) & (rank[:, None] > rank)
    return torch.where(~is_covered.any(1))[0]


def _overlaps(boxes: Tensor) -> Tensor:
    """ProbIoU of all pairs: one less the Hellinger distance between Gaussians with the boxes' means and variances."""
    x, y, width, height, angle = boxes.unbind(1)
    along, across, cos, sin = width.square() / 12, height.square() / 12, angle.cos(), angle.sin()
    xx, yy = along * cos.square() + across * sin.square(), along * sin.square() + across * cos.square()
    xy = (along - across) * cos * sin
    own = (xx * yy - xy.square()).clamp(min=0)

    dx, dy = x[:, None] - x, y[:, None] - y
    xx, yy, xy = (each[:, None] + each for each in (xx, yy, xy))
    joint = xx * yy - xy.square()
    apart = (yy * dx.square() - 2 * xy * dx * dy + xx * dy.square()) / (4 * (joint + _TINY))
    unlike = (joint / (4 * (own[:, None] * own).sqrt() + _TINY) + _TINY).log() / 2
    bhattacharyya = (apart + unlike).clamp(_TINY, _FARTHEST)
    return 1 - (1 - (-bhattacharyya).exp() + _TINY).sqrt()
