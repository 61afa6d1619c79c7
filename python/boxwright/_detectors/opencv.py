"""Resizing bytes as OpenCV does. A capture records it as one op, which has a kernel."""

from __future__ import annotations

import torch
from torch import Tensor

from boxwright._capture.session import current_session, record_op

_ONE = 2048  # OpenCV's weights are integers, in these units.


def resized_as_by_opencv(image: Tensor, size: tuple[int, int]) -> Tensor:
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
