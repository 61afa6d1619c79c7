"""Swin pads and crops only where a size needs it, which would take a program for each pattern of needs."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from boxwright._torch.patching import Patch

# Each module, and how the names of its classes begin.
_COPIES = {
    "swin.modeling_swin": "Swin",
    "swinv2.modeling_swinv2": "Swinv2",
    "maskformer.modeling_maskformer_swin": "MaskFormerSwin",
}


def patches() -> list[Patch]:
    found = []
    for module, prefix in _COPIES.items():
        classes = getattr(sys.modules.get(f"transformers.models.{module}"), "__dict__", {})
        replacements: dict[str, Callable[..., Any]] = {
            "PatchEmbeddings": _pad_to_patches,
            "PatchMerging": _pad_to_even,
            "Layer": functools.partial(_pad_to_windows, classes.get(f"{prefix}Layer")),
        }
        owners = ((classes.get(prefix + name), replacement) for name, replacement in replacements.items())
        found += [Patch(owner, "maybe_pad", each) for owner, each in owners if owner and "maybe_pad" in vars(owner)]
    return found


def _margin(size: int, unit: int) -> int:
    """In this form, the padded size is seen to be a multiple of the unit."""
    return (size + unit - 1) // unit * unit - size


def _pad_to_patches(_original: object, module: Any, pixel_values: Tensor, height: int, width: int) -> Tensor:
    return F.pad(pixel_values, (0, _margin(width, module.patch_size[1]), 0, _margin(height, module.patch_size[0])))


def _pad_to_even(_original: object, _module: Any, input_feature: Tensor, height: int, width: int) -> Tensor:
    return F.pad(input_feature, (0, 0, 0, _margin(width, 2), 0, _margin(height, 2)))


def _pad_to_windows(kind: Any, original: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
    """The library's `forward` only asks whether any margin is above zero, to crop. That never does harm."""
    padded, margins = original(layer, *args, **kwargs)
    return padded, (1,) * len(margins) if type(layer).forward is kind.forward else margins
