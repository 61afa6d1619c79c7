"""A data set that is drawn on demand: ellipses, rectangles and triangles on a noisy ground."""

from __future__ import annotations

import math
import random

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.ops import masks_to_boxes

Target = dict[str, Tensor]

CLASS_NAMES = ("background", "ellipse", "rectangle", "triangle")

_IMAGE_SIDES = (96, 128)
_SHAPE_SIDES = (24, 56)
_MOST_SHAPES = 4
_MOST_OVERLAP = 0.1  # Of the smaller shape.
_NOISE = 8


class Shapes(torch.utils.data.Dataset[tuple[Tensor, Target]]):
    """Gives an image and its target in torchvision's form. They depend only on the split's name and the index."""

    def __init__(self, split: str, length: int) -> None:
        self._split, self._length = split, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Tensor, Target]:
        if not 0 <= index < self._length:
            raise IndexError(index)
        dice = random.Random(f"{self._split} {index}")
        height, width = dice.randint(*_IMAGE_SIDES), dice.randint(*_IMAGE_SIDES)
        pixels = np.random.default_rng(dice.getrandbits(64)).normal(0, _NOISE, (height, width, 3))
        colours = np.full((height, width, 3), [dice.randint(0, 70) for _ in range(3)])
        masks: list[np.ndarray[tuple[int, ...], np.dtype[np.bool_]]] = []
        labels = []
        for _ in range(dice.randint(1, _MOST_SHAPES)):
            label = dice.randrange(1, len(CLASS_NAMES))
            mask = np.asarray(_draw(CLASS_NAMES[label], width, height, dice))
            if any((mask & other).sum() > _MOST_OVERLAP * min(mask.sum(), other.sum()) for other in masks):
                continue
            colours[mask] = [dice.randint(90, 255) for _ in range(3)]
            masks = [*(other & ~mask for other in masks), mask]
            labels.append(label)

        # Whole levels, so that the image is the same when it has been through a PNG file.
        image = torch.from_numpy((colours + pixels).clip(0, 255).astype(np.uint8)).permute(2, 0, 1) / 255
        stacked = torch.from_numpy(np.stack(masks).astype(np.uint8))
        # A box ends after its last pixel.
        boxes = masks_to_boxes(stacked) + torch.tensor([0, 0, 1, 1])
        return image, {"boxes": boxes, "labels": torch.tensor(labels), "masks": stacked}


def _draw(kind: str, width: int, height: int, dice: random.Random) -> Image.Image:
    side = dice.uniform(*_SHAPE_SIDES)
    stretch = math.sqrt(dice.uniform(0.7, 1.4))
    across, down = side * stretch, side / stretch
    left, top = dice.uniform(0, width - across), dice.uniform(0, height - down)
    right, bottom = left + across, top + down

    mask = Image.new("1", (width, height))
    pen = ImageDraw.Draw(mask)
    if kind == "ellipse":
        pen.ellipse((left, top, right, bottom), fill=1)
    elif kind == "rectangle":
        pen.rectangle((left, top, right, bottom), fill=1)
    else:
        base, tip = dice.choice([(bottom, top), (top, bottom)])
        pen.polygon([(left, base), (right, base), (left + across * dice.uniform(0.3, 0.7), tip)], fill=1)
    return mask
