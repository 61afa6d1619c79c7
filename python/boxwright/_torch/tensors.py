"""Which tensors Boxwright can take."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple

import torch
from torch import Tensor

from boxwright import _native
from boxwright._errors import UnsupportedError

TORCH_DTYPES: dict[_native.DType, torch.dtype] = {dtype: getattr(torch, dtype.name) for dtype in _native.DType}
HALVES = (torch.float16, torch.bfloat16)
_NATIVE_DTYPES = {torch_dtype: dtype for dtype, torch_dtype in TORCH_DTYPES.items()}


class Subclass(NamedTuple):
    """A library's tensor type whose ops give plain tensors, with few exceptions."""

    kept_by: Collection[object]  # The methods that keep the type,
    metadata: Collection[str]  # and these attributes.
    is_always_kept: Callable[[], bool]  # Whether the library is set to keep it in every op.


SUBCLASSES: dict[type, Subclass] = {}
# The types that compute as plain tensors do.
PLAIN_TYPES: set[type] = {Tensor, torch.nn.Parameter}


def add_subclass(kind: type, rules: Subclass) -> None:
    SUBCLASSES[kind] = rules
    PLAIN_TYPES.add(kind)


def widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in HALVES else tensor


def native_dtype(dtype: torch.dtype) -> _native.DType:
    if dtype not in _NATIVE_DTYPES:
        raise UnsupportedError(f"{dtype} tensors are not compiled")
    return _NATIVE_DTYPES[dtype]


def check_device(device: torch.device) -> None:
    if device.type != "cpu" and (device.type != "cuda" or torch.version.hip):
        raise UnsupportedError(f"only CPU and CUDA tensors are compiled, not tensors on {device}")


def is_compiled_on(tensor: Tensor) -> bool:
    return tensor.is_cpu or (tensor.is_cuda and not torch.version.hip)


def is_strided(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and not torch.nn.parameter.is_lazy(tensor)


def support_key(tensor: Tensor) -> tuple[object, ...]:
    """All that `check_supported` looks at, and the dtype. The last says whether it is plainly laid out."""
    return type(tensor), tensor.dtype, tensor.device, is_strided(tensor) and not tensor.is_neg()


def check_supported(tensor: Tensor) -> None:
    if type(tensor) not in PLAIN_TYPES:
        raise UnsupportedError(f"the tensor subclass {type(tensor).__name__} is not compiled")
    check_device(tensor.device)
    if not is_strided(tensor) or tensor.is_neg():
        raise UnsupportedError("only dense tensors are compiled, not sparse, nested or lazily negated ones")
    native_dtype(tensor.dtype)
