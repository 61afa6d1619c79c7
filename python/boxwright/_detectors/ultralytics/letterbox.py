"""The way from a photo to the network's input, and back."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from boxwright._detectors.opencv import resized_as_by_opencv

_GREY = 114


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
    return functional.pad(resized_as_by_opencv(image, (height, width)), padding, value=_GREY)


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
