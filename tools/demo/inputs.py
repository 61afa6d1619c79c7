"""The demo's photos and weights."""

from __future__ import annotations

import pickle
import shutil
import tempfile
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torchvision.models.detection import MaskRCNN_ResNet50_FPN_Weights
from torchvision.ops import FrozenBatchNorm2d
from torchvision.transforms.functional import to_tensor

from tools import workload

MODEL = "maskrcnn_resnet50_fpn"
COCO = MaskRCNN_ResNet50_FPN_Weights.COCO_V1

_SILENCE_SECONDS = 5


class InputError(Exception):
    """A file that the user named cannot be used."""


def read_photo(path: Path) -> Tensor:
    """The image as a viewer would show it: upright, in RGB, with any transparency over white."""
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
    except Image.UnidentifiedImageError:
        raise InputError(f"{path}: not an image in a format that Pillow reads") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: cannot read the image: {getattr(error, 'strerror', None) or error}") from None
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey instead of scaling it.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    pixels: Tensor = to_tensor(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))
    return pixels


def overlay_paths(sources: Sequence[Path], folder: Path) -> list[Path]:
    """A PNG in `folder` for each source, numbered where it would overwrite another or one of the sources."""
    taken = {source.resolve() for source in sources}
    paths = []
    for source in sources:
        path, number = folder / f"{source.stem}.png", 1
        while path.resolve() in taken:
            number += 1
            path = folder / f"{source.stem}-{number}.png"
        taken.add(path.resolve())
        paths.append(path)
    return paths


def load_model(weights: Path) -> nn.Module:
    """Mask R-CNN with the state dict in `weights`, which may have any number of classes."""
    try:
        state = torch.load(weights, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"{weights}: cannot read the weights: {error.strerror}") from None
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError):
        raise InputError(f"{weights}: not a state dict written by torch.save") from None
    if isinstance(state, dict):
        state = state.get("model", state)  # As torchvision's training script saves it.
    class_bias = state.get("roi_heads.box_predictor.cls_score.bias") if isinstance(state, dict) else None
    if class_bias is None:
        raise InputError(f"{weights}: expected a state dict of torchvision's {MODEL}, but it has no box classifier")

    model = workload.unfitted(MODEL, num_classes=len(class_bias))
    workload.freeze_as_shipped(MODEL, model)
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise InputError(f"{weights}: does not fit torchvision's {MODEL}: {cause[:200]}") from None
    return model


def load_coco_model() -> nn.Module:
    """Mask R-CNN with torchvision's COCO weights. Raises OSError if they are neither cached nor downloadable."""
    cached = Path(torch.hub.get_dir()) / "checkpoints" / COCO.url.rpartition("/")[2]
    if not cached.exists():
        download(COCO.url, cached)
    model = load_model(cached)
    # This checkpoint was trained with no epsilon, and torchvision's own loader removes it too.
    for layer in model.modules():
        if isinstance(layer, FrozenBatchNorm2d):
            layer.eps = 0.0
    return model


def download(url: str, destination: Path) -> None:
    """Write `destination` whole or not at all. torch.hub's download has no timeout, and hangs behind a firewall."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as folder:
        partial = Path(folder) / destination.name
        try:
            with urllib.request.urlopen(url, timeout=_SILENCE_SECONDS) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
                if response.length:
                    raise OSError("the download was cut short")
        except HTTPException as error:
            raise OSError(repr(error)) from error
        partial.replace(destination)
