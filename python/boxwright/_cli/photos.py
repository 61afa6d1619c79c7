"""Reads an image file."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from boxwright._cli.usage_error import UsageError
from boxwright._errors import InputError
from boxwright._saved import photos


def read_photo(path: Path) -> Tensor:
    """The image as a viewer would show it: upright, in RGB from 0 to 1, with any transparency over white."""
    # Importing ultralytics, as a model's code may, replaces Pillow's `open`. Its own answers a file of no known format
    # by installing a package, or with an ImportError.
    pillows_open = getattr(sys.modules.get("ultralytics.utils.patches"), "_image_open", Image.open)
    try:
        with pillows_open(path) as stored:
            image = ImageOps.exif_transpose(stored)
    except Image.UnidentifiedImageError:
        image = _as_the_runner_reads(path)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"{path}: cannot read the image: {getattr(error, 'strerror', None) or error}") from None
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey instead of scaling it.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    pixels = np.array(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))
    return torch.from_numpy(pixels).permute(2, 0, 1).contiguous() / 255


def _as_the_runner_reads(path: Path) -> Image.Image:
    """Pillow goes first, as it reads more formats and keeps transparency. But it has no HEIC."""
    try:
        return Image.fromarray(photos.read_photo(path))
    except InputError as error:
        raise UsageError(f"{path}: not an image in a format that Pillow reads, and {error._cause}") from None
