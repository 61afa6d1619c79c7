"""torchvision's `Resize`, as one program for portrait and landscape images in any memory format."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torchvision.transforms import functional

from boxwright._capture.patches import Redirection, blind_to_strides
from boxwright._torch.symbols import as_integer


def patches() -> list[Redirection]:
    v2 = sys.modules.get("torchvision.transforms.v2.functional")
    sizes = Redirection(functional._compute_resized_output_size, _resized_size)
    return [sizes, Redirection(v2.resize_image, blind_to_strides)] if v2 else [sizes]


def _resized_size(
    original: Callable[..., list[Any]],
    image_size: Sequence[Any],
    size: Sequence[Any] | None,
    max_size: int | None = None,
    **options: Any,
) -> list[Any]:
    """The original branches on which side is the shorter, even where both new sides are given."""
    height, width = image_size
    is_portrait = width <= height
    if not isinstance(is_portrait, torch.SymBool):
        return original(image_size, size, max_size, **options)
    of_a_square = original((1, 1), size, max_size, **options)  # It checks the settings.
    if size is not None and len(size) != 1:
        return of_a_square
    short, long = torch.sym_min(height, width), torch.sym_max(height, width)
    if size is None:
        short, long = torch.sym_int(max_size * short / long), max_size
    else:
        short, long = size[0], torch.sym_int(size[0] * long / short)
        if max_size is not None:
            # Where the long side fits, this is at least the short side.
            short = torch.sym_min(short, torch.sym_int(max_size * short / long))
            long = torch.sym_min(long, max_size)
    extra_height = (long - short) * as_integer(is_portrait)
    return [short + extra_height, long - extra_height]
