"""Tensors that are made of sizes or of other tensors. PyTorch's constructors would ask for their values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from boxwright._torch.symbols import SYMBOLIC_TYPES

_LEGACY_NAMES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


def is_dynamic(data: Any) -> bool:
    if isinstance(data, (list, tuple)):
        return any(map(is_dynamic, data))
    return isinstance(data, (Tensor, *SYMBOLIC_TYPES))


def from_numbers(data: Any, dtype: torch.dtype | None, device: Any) -> Tensor:
    if isinstance(data, Tensor):
        return data.detach().reshape(()).to(device, dtype or data.dtype)
    if type(data) in (bool, int, float, *SYMBOLIC_TYPES):
        return torch.full((), data, dtype=dtype, device=device)
    if is_dynamic(data):
        return torch.stack([from_numbers(item, dtype, device) for item in data])
    return torch.tensor(data, dtype=dtype, device=device)


def as_legacy_constructor(args: Sequence[Any], dtype: torch.dtype, device: Any) -> Tensor | None:
    """There, integers or a `torch.Size` are the shape and a list is the elements. None if PyTorch needs no help."""
    if len(args) == 1 and isinstance(args[0], (list, tuple)) and is_dynamic(args[0]):
        if not isinstance(args[0], torch.Size):
            return from_numbers(args[0], dtype, device)
        args = args[0]
    is_shape = is_dynamic(args) and all(type(size) in (int, torch.SymInt) for size in args)
    return torch.empty(args, dtype=dtype, device=device) if is_shape else None


def _construct(kind: Any, /, *args: Any, **options: Any) -> Any:
    dtype, is_cuda = (torch.get_default_dtype(), False) if kind is Tensor else (kind.dtype, kind.is_cuda)
    made = None if options else as_legacy_constructor(args, dtype, "cuda" if is_cuda else "cpu")
    return kind(*args, **options) if made is None else made


def legacy_constructors() -> dict[Any, Callable[..., Any]]:
    """`torch.Tensor`, `torch.LongTensor` and the like, which no mode is told of, each with what takes its place."""
    typed = [getattr(owner, f"{name}Tensor") for owner in (torch, torch.cuda) for name in _LEGACY_NAMES]
    return {kind: functools.partial(_construct, kind) for kind in (Tensor, *typed)}
