"""What the file of a `Detector` holds beyond any other model's."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxwright._detectors.base import Detector, as_pixels
from boxwright._torch.trees import map_nested_tensors


class ToSave(NamedTuple):
    model: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    class_names: list[str]
    properties: dict[str, str]


def as_saved(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToSave:
    """The graph takes the pixels that the detector works on, whatever the example's. Loading converts any others."""
    if not isinstance(model, Detector):
        return ToSave(model, args, kwargs, [], {})

    def converted(image: Tensor) -> Tensor:
        return as_pixels(image, model.pixel_type) if image.dtype == torch.uint8 or image.is_floating_point() else image

    args, kwargs = map_nested_tensors(converted, (args, kwargs))
    properties = {"pixels": "any", **{name: repr(value) for name, value in model.thresholds().items()}}
    return ToSave(model.with_thresholds_as_weights(), args, kwargs, model.class_names, properties)
