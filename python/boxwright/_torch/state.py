"""The state that PyTorch keeps in C++, where the guards cannot watch it being read, and how to ask for it again."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

TensorBase = torch._C.TensorBase
ScriptMethod = torch._C.ScriptMethod
STATELESS_TYPES = (torch._C.DispatchKeySet, torch.ScriptFunction)
TENSOR_STATE = ("_version", "is_leaf", "retains_grad")  # Attributes. A capture's modes see to the others.

# Patterns for the names of functions that are written in C++.
READS_FLAG = re.compile(r"_?(\w+_)?(get|is|are)(_|[A-Z])\w*|_is_tracing")
SETS_FLAG = re.compile(r"_?(\w+_)?set(_|[A-Z])\w*")
USES_FILE = r"torch\.(from_file|PyTorchFile\w+)"
READS_GPU_MEMORY = r"torch\.(_cuda_memory\w+|cudaMemGetInfo)"


def getter_for(module: str, setter: str) -> Callable[[], Any] | None:
    """The function that reads the flag which the function of this name sets."""
    names = setter.replace("set", "get", 1), setter.replace("set_", "is_", 1)
    owners = sys.modules.get(module), torch._C
    return next((getattr(owner, each) for each in names for owner in owners if hasattr(owner, each)), None)


def questions_about_modes() -> Iterator[tuple[Any, ...]]:
    """Functions, each followed by its arguments, that tell the active modes, such as `torch.set_default_device`'s."""
    yield (torch._C._len_torch_function_stack,)
    for place in range(torch._C._len_torch_function_stack()):
        yield torch._C._get_function_stack_at, place


def scripted_attributes(method: Any) -> list[Any]:
    """All that a TorchScript method can read of its module."""
    attributes = torch._C._jit_debug_module_iterators(method.owner)["named_attributes_r"]  # type: ignore[attr-defined]
    return [value for _, value in attributes if type(value) is not torch._C.ScriptModule]
