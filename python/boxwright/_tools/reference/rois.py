"""NMS, and pooling from regions by torchvision's kernels."""

from __future__ import annotations

import functools
import importlib
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boxwright._errors import UnsupportedError
from boxwright._tools.reference.images import adjoint
from boxwright._tools.reference.meaning import Meaning, Operation, channels_first, channels_last


def _torchvision() -> Any:
    try:
        importlib.import_module("torchvision")
    except ModuleNotFoundError:
        raise UnsupportedError("minify needs torchvision to check RoIAlign; install it") from None
    return torch.ops.torchvision


def _nms(op: Operation, boxes: Tensor, scores: Tensor, classes: Tensor | None = None) -> Tensor:
    order = scores.detach().sort(descending=True, stable=True).indices
    corners = boxes.detach()[order].numpy()
    labels = np.zeros(len(order)) if classes is None else classes[order].numpy()
    alive = np.ones(len(order), dtype=bool)
    with np.errstate(all="ignore"):
        areas = (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])
        for best in range(len(order)):
            if alive[best]:
                rivals = best + 1 + np.flatnonzero(alive[best + 1 :] & (labels[best + 1 :] == labels[best]))
                ends = np.minimum(corners[rivals, 2:], corners[best, 2:])
                shared = (ends - np.maximum(corners[rivals, :2], corners[best, :2])).clip(0).prod(1)
                overlaps = shared / (areas[best] + areas[rivals] - shared)
                alive[rivals[overlaps.astype(np.float64) > op.threshold]] = False
    return order[torch.from_numpy(alive)][: op.limit]


def _for_torchvision(op: Operation, x: Tensor, rois: Tensor) -> Tensor:
    """Its kernels check no image number, and want each channel's bins together."""
    if not ((rois[:, 0] >= 0) & (rois[:, 0] < len(x))).all():
        raise IndexError("a RoI names no image of the batch")
    if op.position_sensitive:
        x = x.unflatten(3, (math.prod(op.size), -1)).transpose(3, 4).flatten(3)
    return channels_first(x)


def _pooled(op: Operation, rois: Tensor, scale: float, x: Tensor, whole_pixels: bool = False) -> Tensor:
    arguments = _for_torchvision(op, x, rois), rois.detach(), scale, *op.size
    if whole_pixels:
        return channels_last(_torchvision().ps_roi_pool(*arguments)[0])
    if op.position_sensitive:
        return channels_last(_torchvision().ps_roi_align(*arguments, op.sampling)[0])
    return channels_last(_torchvision().roi_align(*arguments, op.sampling, bool(op.aligned)))


def _at_level(rois: Tensor, levels: Tensor, level: int) -> Tensor:
    return (levels == level) & rois.isfinite().all(1)


def _roi_align(op: Operation, rois: Tensor, levels: Tensor, *maps: Tensor) -> Tensor:
    pooled = maps[0].new_zeros(op.shape)
    for level, (x, scale) in enumerate(zip(maps, op.scales, strict=True)):
        chosen = _at_level(rois, levels, level)
        pooled[chosen] = _pooled(op, rois[chosen], scale, x)
    return op.blurred(pooled)


def _roi_align_gradient(op: Operation, rois: Tensor, levels: Tensor, gradient: Tensor) -> list[Tensor]:
    maps = []
    for level, (height, width, scale) in enumerate(zip(op.heights, op.widths, op.scales, strict=True)):
        chosen, x = _at_level(rois, levels, level), gradient.new_zeros(op.batch, height, width, op.channels)
        pool = functools.partial(_pooled, op, rois[chosen], scale, whole_pixels=op.whole_pixels)
        maps.append(op.blurred(adjoint(pool, x, gradient[chosen])))
    return maps


def _roi_pool(op: Operation, rois: Tensor, x: Tensor) -> list[Tensor]:
    arguments = _for_torchvision(op, x, rois), rois.detach(), op.scale, *op.size
    if op.position_sensitive:
        return [op.blurred(channels_last(_torchvision().ps_roi_pool(*arguments)[0]))]
    return list(map(channels_last, _torchvision().roi_pool(*arguments)))


MEANINGS: dict[str, Meaning] = {
    "nms": _nms,
    "roi_align": _roi_align,
    "roi_align_gradient": _roi_align_gradient,
    "roi_pool": _roi_pool,
}
