"""Files that take longer to make than to race: fitted weights, eager's results, and the peers' models."""

from __future__ import annotations

import hashlib
import inspect
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
from torch import nn

from tools import workload
from tools.paths import CACHE


def cached(name: str, suffix: str, settings: object, write: Callable[[Path], object]) -> Path:
    """The file or folder that `write` makes. The `repr` of `settings` must hold all else that it depends on."""
    origin = settings, inspect.getsource(workload), torch.__version__, torchvision.__version__
    key = hashlib.sha256(repr(origin).encode()).hexdigest()
    path = CACHE / "models" / f"{name}-{key[:16]}{suffix}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            partial = Path(folder) / path.name
            write(partial)
            partial.replace(path)
    return path


def load_fitted_weights(model: nn.Module, name: str, settings: object, fit: Callable[[], nn.Module]) -> None:
    file = cached(name, ".pt", settings, lambda path: torch.save(fit().state_dict(), path))
    model.load_state_dict(torch.load(file, weights_only=True), assign=True)
