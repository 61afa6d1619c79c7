"""Which device eager would put each result on. A graph knows none: if any tensor is on a GPU, all of it runs there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from boxwright._errors import InputError
from boxwright._torch.tensors import check_device

CPU = torch.device("cpu")
# These take a shape from their other tensors, or copy them from wherever they are.
_LIKE_THE_FIRST = ("copy", "expand_as", "reshape_as", "view_as")
_CONVERSIONS = ("to", "type_as")
_INDEXING = ("index", "_unsafe_index", "index_put", "_index_put_impl", "_unsafe_index_put")


def with_index(device: torch.device) -> torch.device:
    check_device(device)
    if device.type == "cpu":
        return CPU
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())


def device_of_result(op: str, arguments: dict[str, Any], tensors: Sequence[Tensor]) -> torch.device:
    if isinstance(arguments.get("device"), torch.device):
        return with_index(arguments["device"])
    if not tensors:
        return CPU
    name = op.removesuffix("_")
    if name in _CONVERSIONS or name in _LIKE_THE_FIRST:
        return tensors[-1 if name in _CONVERSIONS else 0].device
    device = next((tensor.device for tensor in tensors if not tensor.is_cpu), CPU)
    if device == CPU:
        return CPU

    # A number may be on the CPU, and so may an index, but not what is written to.
    indices = arguments["indices"] if name in _INDEXING else ()
    written = tensors[0] if op.endswith("_") or name in _INDEXING else arguments.get("out")
    for tensor in tensors:
        is_excused = (tensor.dim() == 0 and tensor is not written) or any(tensor is index for index in indices)
        if tensor.is_cpu and not is_excused:
            raise InputError(f"{op}: expected all tensors to be on one device, got {device} and cpu")
    return device


def as_a_copy(op: str, arguments: dict[str, Any], device: torch.device) -> tuple[str, dict[str, Any]]:
    """A conversion returns its argument if the dtype is right, unless it moves it."""
    if op not in _CONVERSIONS or arguments["self"].device == device:
        return op, arguments
    if op == "type_as":
        arguments = {"self": arguments["self"], "dtype": arguments["other"].dtype}
    return "to", arguments | {"copy": True}
