"""Roboflow's rfdetr. Its network is traced as it is, but for a few short cuts that would tie a program to a size."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from boxwright._capture.patches import Redirection
from boxwright._torch.patching import Patch


def _loaded(module: str, name: str) -> Any:
    """None if it is not imported, or if this version has no such thing."""
    return getattr(sys.modules.get(f"rfdetr.{module}"), "__dict__", {}).get(name)


def models() -> list[type]:
    return list(filter(None, [_loaded("models.lwdetr", "LWDETR")]))


def patches() -> list[Patch | Redirection]:
    functions: dict[tuple[str, str], Callable[..., Any]] = {
        # It then leaves out the autograd functions that speed up eager on a GPU.
        ("utilities.compiler", "is_compiling"): lambda _original: True,
        ("utilities.tensors", "nested_tensor_from_tensor_list"): _with_padding_mask,
    }
    found: list[Patch | Redirection] = [
        Redirection(function, replacement) for place, replacement in functions.items() if (function := _loaded(*place))
    ]
    if embeddings := _loaded("models.backbone.dinov2_with_windowed_attn", "WindowedDinov2WithRegistersEmbeddings"):
        found.append(Patch(embeddings, "interpolate_pos_encoding", _positions_for))
    return found


def _with_padding_mask(original: Callable[..., Any], tensor_list: Any, block_size: int | None = None) -> Any:
    """A batch that is one tensor has no padding, so nothing needs to loop over its images.

    The result does not say so, as the network would then cache its position encoding by size.
    """
    if not isinstance(tensor_list, Tensor) or tensor_list.dim() != 4 or block_size is not None:
        return original(tensor_list) if block_size is None else original(tensor_list, block_size)
    count, _, height, width = tensor_list.shape
    mask = tensor_list.new_zeros((count, height, width), dtype=torch.bool)
    return sys.modules["rfdetr.utilities.tensors"].NestedTensor(tensor_list, mask)


def _positions_for(original: Callable[..., Tensor], module: Any, embeddings: Tensor, height: int, width: int) -> Tensor:
    """The original skips the resizing at the size that the table was made for, where it changes nothing."""
    table, patch = module.position_embeddings, module.config.patch_size
    side = math.isqrt(table.shape[1] - 1)
    if side * side != table.shape[1] - 1:
        return original(module, embeddings, height, width)
    grid = table[:, 1:].unflatten(1, (side, side)).movedim(3, 1).float()
    grid = torch.nn.functional.interpolate(grid, (height // patch, width // patch), mode="bicubic", antialias=True)
    return torch.cat([table[:, :1], grid.flatten(2).transpose(1, 2).to(table.dtype)], 1)
