"""The demo's weights, and the paths of its pictures."""

from __future__ import annotations

import pickle
import shutil
import tempfile
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.models import get_model, get_model_weights

from boxwright._cli.usage_error import UsageError
from tools import workload

_SILENCE_SECONDS = 5
_UNREADABLE = (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError)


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


def coco_class_names(name: str) -> list[str]:
    return list(get_model_weights(name).DEFAULT.meta["categories"])


def load_model(name: str, weights: Path) -> tuple[nn.Module, int]:
    """torchvision's detector `name` with the state dict in `weights`, and its number of classes, which may be any."""
    try:
        state = torch.load(weights, map_location="cpu", weights_only=True)
    except OSError as error:
        raise UsageError(f"{weights}: cannot read the weights: {error.strerror}") from None
    except _UNREADABLE:
        raise UsageError(f"{weights}: not a state dict written by torch.save") from None
    if isinstance(state, dict):
        state = state.get("model", state)  # As torchvision's training script saves it.
    key, rows_per_class = _classifier_bias(name)
    class_bias = state.get(key) if isinstance(state, dict) else None
    if not isinstance(class_bias, Tensor):
        raise UsageError(f"{weights}: expected a state dict of torchvision's {name}, but it has no box classifier")

    classes = max(1, class_bias.numel() // rows_per_class)
    model = workload.unfitted(name, num_classes=classes)
    workload.freeze_as_shipped(name, model)
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise UsageError(f"{weights}: does not fit torchvision's {name}: {cause[:200]}") from None
    return model, classes


def _classifier_bias(name: str) -> tuple[str, int]:
    """The first bias of the detector that grows with the number of classes, and by how much for each."""
    with torch.device("meta"):
        fewer, more = (workload.unfitted(name, num_classes=classes).state_dict() for classes in (2, 3))
    growth = {key: len(more[key]) - len(fewer[key]) for key in fewer if key.endswith(".bias")}
    return next((key, rows) for key, rows in growth.items() if rows)


def load_coco_model(name: str) -> nn.Module:
    """The detector with torchvision's COCO weights. Raises OSError if they are neither cached nor downloadable."""
    weights = get_model_weights(name).DEFAULT
    cached = Path(torch.hub.get_dir()) / "checkpoints" / weights.url.rpartition("/")[2]
    if not cached.exists():
        download(weights.url, cached)
    try:
        model: nn.Module = get_model(name, weights=weights)
    except _UNREADABLE:
        raise UsageError(f"{cached}: not torchvision's weights for {name}; delete it to download them again") from None
    return model.eval()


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
