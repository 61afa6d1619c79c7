"""Reads an image file."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from boxwright._cli.usage_error import UsageError


def read_photo(path: Path) -> Tensor:
    """The image as a viewer would show it: upright, in RGB from 0 to 1, with any transparency over white."""
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
    except Image.UnidentifiedImageError:
        raise UsageError(f"{path}: not an image in a format that Pillow reads") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"{path}: cannot read the image: {getattr(error, 'strerror', None) or error}") from None
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey instead of scaling it.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    pixels = np.array(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))
    return torch.from_numpy(pixels).permute(2, 0, 1).contiguous() / 255
