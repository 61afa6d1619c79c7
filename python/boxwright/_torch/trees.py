"""Takes apart arguments and results that hold PyTorch's tensors, sizes and constants."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree

from boxwright._torch.symbols import SYMBOLIC_TYPES
from boxwright._values.trees import PYTHON_CONSTANTS, Flattener

CONSTANT_TYPES = (*PYTHON_CONSTANTS, torch.dtype, torch.device, torch.layout, torch.memory_format)
flatten = Flattener((torch.Tensor, *SYMBOLIC_TYPES), CONSTANT_TYPES).flatten


def map_nested_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """For the containers that PyTorch knows, such as an op's operands. Unlike `flatten`, it refuses nothing."""
    return _pytree.tree_map_only(torch.Tensor, function, value)


def register_sequence(kind: type, plain: Callable[[Any], Any]) -> None:
    """PyTorch's own functions for trees go by the exact class, and would take a subclass of `list` for a leaf."""
    _pytree.register_pytree_node(kind, lambda value: ([plain(value)], None), lambda items, _: next(iter(items)))
