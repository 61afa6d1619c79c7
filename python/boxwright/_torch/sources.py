"""PyTorch's Python code, as the guards see it: which of it is watched, and which reads nothing but its arguments."""

from __future__ import annotations

import inspect
import os
from typing import Any

import torch

from boxwright._torch.symbols import SYMBOLIC_TYPES

FOLDER = os.path.dirname(torch.__file__) + os.sep

# Packages and modules within `torch`. These are parts of a model, and read its attributes.
LAYER_MODULES = ("nn", "ao.nn", "utils._device")
TRUSTED_MODULES = (
    *("_C", "_VF", "_dynamo", "_library", "_ops", "_tensor", "_tensor_str", "_subclasses", "amp", "autograd"),
    *("compiler", "cpu.amp", "cuda.amp", "functional", "fx.experimental", "library", "nn.attention", "nn.functional"),
    *("overrides", "profiler", "utils._python_dispatch", "utils.checkpoint"),
)
TRUSTED_FUNCTIONS: list[Any] = [
    *(member for kind in SYMBOLIC_TYPES for member in vars(kind).values()),
    *(member for name, member in vars(torch).items() if name.startswith(("sym_", "_check", "_assert"))),
    torch.utils.hooks.RemovableHandle.__init__,  # It numbers its handles.
    # These put back whatever they set.
    *(inspect.unwrap(each.flags) for each in (torch.backends.cudnn, torch.backends.mkldnn)),
]


def is_private_cache(module: object, name: str) -> bool:
    """Whether a global is a dict that only its own module knows of, and that it drops by assigning another."""
    return name == "_cache" and module == "torch.nn.utils.parametrize"
