"""Pooling, resizing and sampling of channels-last maps, and the pasting of masks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from boxwright._tools.reference.meaning import Meaning, Operation, channels_first, channels_last


def adjoint(function: Callable[[Tensor], Tensor], x: Tensor, gradient: Tensor) -> Tensor:
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        y = function(x)
    return torch.autograd.grad(y, x, gradient)[0] if y.requires_grad else torch.zeros_like(x)


def _max_pool(op: Operation, size: Sequence[int], x: Tensor) -> Tensor:
    """The windows of ceil mode begin with those of floor mode."""
    y = F.max_pool2d(channels_first(x), op.kernel, op.stride, op.padding, op.dilation, True)
    return channels_last(y)[:, : size[0], : size[1]]


def _avg_pool(op: Operation, x: Tensor) -> Tensor:
    window = op.kernel, op.stride, op.padding
    y = F.avg_pool2d(channels_first(x), *window, True, bool(op.count_padding), op.divisor)
    return channels_last(y)[:, : op.size[0], : op.size[1]]


def _resized(op: Operation, x: Tensor, resize: Callable[..., Tensor], *flags: bool) -> Tensor:
    scales = [scale if scale > 0 else None for scale in op.scales]
    return channels_last(resize(channels_first(x).contiguous(), op.size, *flags, *scales))


def _resize_nearest(op: Operation, x: Tensor) -> Tensor:
    aten = torch.ops.aten
    return _resized(op, x, aten._upsample_nearest_exact2d if op.exact else aten.upsample_nearest2d)


def _resize_bilinear(op: Operation, x: Tensor) -> Tensor:
    return _resized(op, x, torch.ops.aten.upsample_bilinear2d, bool(op.align_corners))


def _sample_points(op: Operation, x: Tensor, rows: Tensor, columns: Tensor, gains: Tensor | None = None) -> Tensor:
    (count, height, width, _), groups = x.shape, rows.shape[2]
    padded = F.pad(x, (0, 0, 2, 2, 2, 2)).unflatten(3, (groups, -1))
    rows, columns = rows.clamp(-2, height), columns.clamp(-2, width)
    top, left = rows.detach().floor(), columns.detach().floor()
    total = x.new_zeros(())
    for down, across in itertools.product((0, 1), repeat=2):
        share = (rows - top if down else 1 - (rows - top)) * (columns - left if across else 1 - (columns - left))
        at_row, at_column = top.nan_to_num().long() + 2 + down, left.nan_to_num().long() + 2 + across
        pixels = padded[torch.arange(count)[:, None, None], at_row, at_column, torch.arange(groups)]
        total = total + pixels * (share if gains is None else share * gains)[..., None]
    return total.reshape(op.shape)


def _paste_masks(op: Operation, masks: Tensor, boxes: Tensor) -> Tensor:
    pasted = masks.new_zeros(op.shape)
    height, width = op.size
    for number, (left, top, right, bottom) in enumerate(boxes.tolist()):
        y0, y1, x0, x1 = max(top, 0), min(bottom + 1, height), max(left, 0), min(right + 1, width)
        if y0 < y1 and x0 < x1:
            mask = F.interpolate(masks[number, None, None], (bottom - top + 1, right - left + 1), mode="bilinear")[0, 0]
            pasted[number, y0:y1, x0:x1] = mask[y0 - top : y1 - top, x0 - left : x1 - left]
    return pasted


def _paste_sampled(op: Operation, masks: Tensor, boxes: Tensor) -> Tensor:
    def side(low: Tensor, high: Tensor, size: int) -> tuple[slice, Tensor]:
        first, end = (min(max(at, 0), size) for at in (math.floor(low) - 1, math.ceil(high) + 1))
        return slice(first, end), (torch.arange(first, max(first, end)) + 0.5 - low) / (high - low) * 2 - 1

    pasted = torch.zeros(op.shape, dtype=torch.uint8)
    for number, box in enumerate(boxes):
        if box.isfinite().all() and (box[:2] != box[2:]).all():
            (rows, ys), (columns, xs) = side(box[1], box[3], op.size[0]), side(box[0], box[2], op.size[1])
            grid = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)
            if grid.numel():
                samples = F.grid_sample(masks[number, None, None], grid[None], align_corners=False)[0, 0]
                pasted[number, rows, columns] = samples >= op.threshold if op.threshold >= 0 else samples * 255
    return pasted


def _resized_peaks(_op: Operation, maps: Tensor, sizes: Tensor) -> list[Tensor]:
    peaks = [
        F.interpolate(each[None], size, mode="bicubic")[0].flatten(1).max(1)
        for each, size in zip(maps, sizes.long().tolist(), strict=True)
    ]
    return [torch.stack(parts) for parts in zip(*peaks, strict=True)]


MEANINGS: dict[str, Meaning] = {
    "max_pool": lambda op, x: _max_pool(op, op.size, x),
    "max_pool_gradient": lambda op, x, gradient: adjoint(partial(_max_pool, op, gradient.shape[1:3]), x, gradient),
    "avg_pool": _avg_pool,
    "adaptive_avg_pool": lambda op, x: channels_last(F.adaptive_avg_pool2d(channels_first(x), op.size)),
    "resize_nearest": _resize_nearest,
    "resize_bilinear": _resize_bilinear,
    "sample_points": _sample_points,
    "paste_masks": _paste_masks,
    "paste_sampled": _paste_sampled,
    "resized_peaks": _resized_peaks,
}
