"""Steps that several libraries' pipelines share. None branches on a size or a count."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from boxwright._detectors.base import Detections


def normalised(image: Tensor, mean: Sequence[float], deviation: Sequence[float]) -> Tensor:
    mean_by_channel, deviation_by_channel = (image.new_tensor(each)[:, None, None] for each in (mean, deviation))
    return (image - mean_by_channel) / deviation_by_channel


def corners(boxes: Tensor) -> Tensor:
    """From each box's centre and size."""
    centres, sizes = boxes[..., :2], boxes[..., 2:]
    return torch.cat([centres - 0.5 * sizes, centres + 0.5 * sizes], -1)


def scaled(boxes: Tensor, x_factor: float, y_factor: float) -> Tensor:
    factors = (x_factor, y_factor, x_factor, y_factor)
    return torch.stack([side * factor for side, factor in zip(boxes.unbind(-1), factors, strict=True)], -1)


def best_first(scores: Tensor, wanted: Tensor) -> Tensor:
    """The rows that are wanted, by falling score. Ties keep their order."""
    (rows,) = torch.where(wanted)
    return rows[scores[rows].argsort(descending=True, stable=True)]


def rows_of(detections: Detections, rows: Tensor) -> Detections:
    return {name: values[rows] for name, values in detections.items()}


def weight_type(network: nn.Module) -> torch.dtype:
    return next((each.dtype for each in network.parameters() if each.is_floating_point()), torch.float32)


def with_attributes(module: nn.Module, **attributes: Any) -> Any:
    """A twin that shares all else, as the module itself is the user's, and other threads may be running it."""
    twin = copy.copy(module)
    vars(twin).update(attributes)
    return twin
