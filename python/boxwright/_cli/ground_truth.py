"""Makes up ground truth in torchvision's form, so that a tool can run a training step without a data set."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

_OBJECTS = 4


def made_up_targets(model: object, images: Sequence[Tensor], generator: torch.Generator) -> list[dict[str, Tensor]]:
    """Boxes of class 1, with masks and keypoints if the model has heads for them."""
    heads = getattr(model, "roi_heads", None)
    has_masks = getattr(heads, "mask_predictor", None) is not None
    keypoint_count = getattr(getattr(heads, "keypoint_predictor", None), "out_channels", 0)
    targets = []
    for image in images:
        height, width = image.shape[1:]
        extent = torch.tensor([width, height])
        starts = 0.5 * extent * torch.rand(_OBJECTS, 2, generator=generator)
        sides = extent * (0.15 + 0.35 * torch.rand(_OBJECTS, 2, generator=generator))
        target = {"boxes": torch.cat([starts, starts + sides], 1), "labels": torch.ones(_OBJECTS, dtype=torch.int64)}
        if has_masks:
            target["masks"] = _ellipses(starts, sides, height, width)
        if keypoint_count:
            points = starts[:, None] + sides[:, None] * torch.rand(_OBJECTS, keypoint_count, 2, generator=generator)
            target["keypoints"] = torch.cat([points, torch.ones(_OBJECTS, keypoint_count, 1)], 2)
        targets.append(target)
    return targets


def _ellipses(starts: Tensor, sides: Tensor, height: int, width: int) -> Tensor:
    across = (torch.arange(width) - starts[:, :1]) / sides[:, :1] - 0.5
    down = (torch.arange(height) - starts[:, 1:]) / sides[:, 1:] - 0.5
    return (down[:, :, None].square() + across[:, None, :].square() <= 0.25).to(torch.uint8)
