"""Masks in the photo's pixels, as the library gives them with `retina_masks=True`."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from boxwright._detectors.ultralytics.letterbox import placement

_STRIDE = 4  # Of the prototypes, on the canvas.


def masks_in(photo: tuple[int, int], boxes: Tensor, coefficients: Tensor, prototypes: Tensor) -> Tensor:
    """Each is a sum of the prototypes, and ends at its box."""
    _, rows, columns = prototypes.shape
    logits = (coefficients @ prototypes.flatten(1)).unflatten(1, (1, rows, columns))
    zoom = _zoom_for_whole_cells(photo, (_STRIDE * rows, _STRIDE * columns))
    grid = zoom * rows, zoom * columns
    top, left, height, width = placement(photo, grid)
    logits = functional.interpolate(logits, grid, mode="bilinear").narrow(2, top, height).narrow(3, left, width)
    inside = functional.interpolate(logits, photo, mode="bilinear") > 0

    x1, y1, x2, y2 = boxes[:, :, None, None, None].unbind(1)
    y, x = (torch.arange(side, dtype=boxes.dtype, device=boxes.device) for side in photo)
    return inside & ((x >= x1) & (x < x2)) & ((y[:, None] >= y1) & (y[:, None] < y2))


def _zoom_for_whole_cells(photo: tuple[int, int], canvas: tuple[int, int]) -> int:
    """1, 2 or 4: the least at which no edge of the padding cuts through a cell of the prototypes."""
    place = placement(photo, canvas)
    paddings = canvas[0] - place.height, canvas[1] - place.width
    needs_two, needs_four = (min(paddings[0] % unit + paddings[1] % unit, 1) for unit in (2 * _STRIDE, _STRIDE))
    return max(1 + needs_two, 4 * needs_four)
