"""Steps that several libraries' pipelines share. None branches on a size or a count."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boxwright._detectors.base import Detections
from boxwright._errors import UnsupportedError
from boxwright._torch.twins import twin_of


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


def with_attributes(module: nn.Module, path: str = "", /, **attributes: Any) -> Any:
    """A twin whose submodule at `path` has these. The module is the user's, and other threads may run it."""
    if "forward" in vars(module):  # It would be bound to the module, and not see them.
        raise UnsupportedError(f"detector: this {type(module).__name__} has had its forward replaced")
    twin = twin_of(module)
    if path:
        child, _, rest = path.partition(".")
        attributes = {child: with_attributes(getattr(module, child), rest, **attributes)}
    for name, value in attributes.items():
        setattr(twin, name, value)
    return twin


def size_as_tensor(image: Tensor) -> Tensor:
    """The height and the width, as a batch of one."""
    return torch.stack([image.new_full((1,), side, dtype=torch.int64) for side in image.shape[-2:]], 1)


def resized_masks(logits: Tensor, size: Sequence[int]) -> Tensor:
    """From logits of n x h x w to where they are positive, as n x 1 x height x width."""
    return F.interpolate(logits[:, None].float(), tuple(size), mode="bilinear") > 0


def refuse_overrides(instance: object, library: str, is_step: Callable[[str], object]) -> None:
    """A step that is written anew here would pass over one that a subclass or a patch has put in its place."""
    own = [kind for kind in type(instance).__mro__ if kind.__module__.partition(".")[0] == library]
    for name in sorted({name for kind in own for name, each in vars(kind).items() if callable(each) and is_step(name)}):
        if str(getattr(getattr(instance, name), "__module__", None)).partition(".")[0] != library:
            raise UnsupportedError(
                f"detector: {type(instance).__name__} has a '{name}' of its own, which is not supported"
            )
