"""The way from a photo to the network's input, and back."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from boxwright._capture.session import current_session, record_op

_GREY = 114
_ONE = 2048  # OpenCV's weights are integers, in these units.


class Placement(NamedTuple):
    """Where a photo lies when it is scaled to fit a canvas, and centred."""

    top: int
    left: int
    height: int
    width: int


def placement(photo: tuple[int, int], canvas: tuple[int, int]) -> Placement:
    scale = min(canvas[0] / photo[0], canvas[1] / photo[1])
    height, width = (max(round(side * scale), 1) for side in photo)
    return Placement((canvas[0] - height) // 2, (canvas[1] - width) // 2, height, width)


def letterboxed(image: Tensor, size: tuple[int, int], stride: int) -> Tensor:
    """Scaled to fit `size`, and padded on both sides up to the next multiples of `stride`."""
    _, _, height, width = placement((image.shape[1], image.shape[2]), size)
    rows, columns = ((side + stride - 1) // stride * stride - side for side in (height, width))
    padding = columns // 2, columns - columns // 2, rows // 2, rows - rows // 2
    return functional.pad(resized(image, (height, width)), padding, value=_GREY)


def resized(image: Tensor, size: tuple[int, int]) -> Tensor:
    """Bytes, bilinearly and without smoothing, rounded at each step where OpenCV rounds."""
    left, across = _taps(image.shape[2], size[1], image.device)
    upper, down = _taps(image.shape[1], size[0], image.device)
    if current_session():
        taps = {"rows": upper, "row_weights": down, "columns": left, "column_weights": across}
        return record_op("blend_bytes", {"self": image, **taps})[0]

    def picked(pixels: Tensor, axis: int, places: Tensor) -> Tensor:
        return pixels.index_select(axis, places.clamp(0, pixels.shape[axis] - 1))

    def weighted(rows: Tensor, weights: Tensor) -> Tensor:
        lines = picked(image, 1, rows)
        blend = picked(lines, 2, left).int() * (_ONE - across) + picked(lines, 2, left + 1).int() * across
        return (blend >> 4) * weights[:, None] >> 16

    return ((weighted(upper, _ONE - down) + weighted(upper + 1, down) + 2) >> 2).to(torch.uint8)


def _taps(before: int, after: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each new pixel: the old one before its centre, and the weight of the one after."""
    centres = ((torch.arange(after, dtype=torch.float64, device=device) + 0.5) * (1 / (after / before)) - 0.5).float()
    first = centres.floor()
    weights = ((centres - first) * _ONE).round().int()
    return first.int(), weights


class Unletterbox:
    """Takes points and lengths from the canvas to the photo."""

    def __init__(self, photo: tuple[int, int], canvas: tuple[int, int]) -> None:
        self._photo = photo
        self._place = placement(photo, canvas)

    def lengths(self, pairs: Tensor) -> Tensor:
        (height, width), (x, y) = self._photo, pairs.unbind(-1)
        return torch.stack([x / (self._place.width / width), y / (self._place.height / height)], -1)

    def points(self, pairs: Tensor) -> Tensor:
        x, y = pairs.unbind(-1)
        return self.lengths(torch.stack([x - self._place.left, y - self._place.top], -1))

    def points_within(self, pairs: Tensor) -> Tensor:
        (height, width), (x, y) = self._photo, self.points(pairs).unbind(-1)
        return torch.stack([x.clamp(0, width), y.clamp(0, height)], -1)
