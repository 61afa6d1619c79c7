"""One module for each model library, replacing only those of its functions that branch or loop on data.

Each has `patches()`, which last for a capture, and `models()`, the classes that `torch.compile` passes on whole.
"""

from __future__ import annotations

import importlib
import pkgutil
import sys
from types import ModuleType

from boxwright._capture.patches import Patch

LIBRARIES = tuple(module.name for module in pkgutil.iter_modules(__path__))


def _loaded() -> list[ModuleType]:
    """The adapters of the libraries that are loaded. A model that uses one has imported it already."""
    return [importlib.import_module(f"{__name__}.{name}") for name in LIBRARIES if sys.modules.get(name) is not None]


def adapter_patches() -> list[Patch]:
    return [patch for adapter in _loaded() for patch in adapter.patches()]


def whole_models() -> list[type]:
    return [model for adapter in _loaded() for model in adapter.models()]
