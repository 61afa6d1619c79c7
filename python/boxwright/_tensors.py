"""Which tensors Boxwright can take, and how they cross to and from the extension."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from boxwright import _native
from boxwright._errors import OutOfMemoryError, UnsupportedError
from boxwright._guards.marks import storage_address

TORCH_DTYPES: dict[_native.DType, torch.dtype] = {dtype: getattr(torch, dtype.name) for dtype in _native.DType}
_NATIVE_DTYPES = {torch_dtype: dtype for dtype, torch_dtype in TORCH_DTYPES.items()}
_empty_strided: Callable[..., Tensor] = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]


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


def native_dtype(dtype: torch.dtype) -> _native.DType:
    if dtype not in _NATIVE_DTYPES:
        raise UnsupportedError(f"{dtype} tensors are not compiled")
    return _NATIVE_DTYPES[dtype]


def check_device(device: torch.device) -> None:
    if device.type != "cpu" and (device.type != "cuda" or torch.version.hip):
        raise UnsupportedError(f"only CPU and CUDA tensors are compiled, not tensors on {device}")


def is_compiled_on(tensor: Tensor) -> bool:
    return tensor.is_cpu or (tensor.is_cuda and not torch.version.hip)


def autocast_state() -> dict[str, torch.dtype]:
    return {kind: torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)}


def is_strided(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and not torch.nn.parameter.is_lazy(tensor)


def kind_of(tensor: Tensor) -> tuple[object, ...]:
    """All that `check_supported` looks at, and the dtype. The last says whether it is plainly laid out."""
    return type(tensor), tensor.dtype, tensor.device, is_strided(tensor) and not tensor.is_neg()


def check_supported(tensor: Tensor) -> None:
    if type(tensor) not in PLAIN_TYPES:
        raise UnsupportedError(f"the tensor subclass {type(tensor).__name__} is not compiled")
    check_device(tensor.device)
    if not is_strided(tensor) or tensor.is_neg():
        raise UnsupportedError("only dense tensors are compiled, not sparse, nested or lazily negated ones")
    native_dtype(tensor.dtype)


def version_of(tensor: Tensor) -> int:
    """How often PyTorch has seen the tensor written. It does not count for those made in inference mode."""
    return 0 if tensor.is_inference() else tensor._version


def wanting_gradients(tensors: Iterable[Tensor]) -> int:
    """A bit for each tensor whose history would be recorded."""
    if not torch.is_grad_enabled():
        return 0
    return sum([1 << bit for bit, tensor in enumerate(tensors) if tensor.requires_grad])


def span_of(tensor: Tensor) -> tuple[int, int]:
    """The address of its first element, and the number of bytes from there to the end of its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    width = tensor.element_size()
    return memory_of(tensor) + int(tensor.storage_offset()) * width, (last + 1) * width if tensor.numel() else 0


def memory_of(tensor: Tensor) -> int:
    return storage_address(tensor)


def overlaps(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors may share an element."""
    if memory_of(a) != memory_of(b):
        return False
    first, second = span_of(a), span_of(b)
    return max(first[0], second[0]) < min(sum(first), sum(second))


def overlaps_itself(tensor: Tensor) -> bool:
    """Whether two elements may share their memory."""
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return tensor.numel() > 0
        reach += stride * max(size - 1, 0)
    return False


def export(tensor: Tensor) -> object:
    """A capsule that may be kept: it holds an alias, whose storage `tensor.data = ...` cannot replace and free."""
    return to_dlpack(tensor.detach())


def new_result(dtype: _native.DType, shape: list[int], strides: list[int]) -> tuple[Tensor, int]:
    """With its address. Unlike one that comes through DLPack, it can be resized."""
    try:
        # No mode sees this, and deterministic algorithms do not fill it, as they do `torch.empty`.
        tensor = _empty_strided(tuple(shape), tuple(strides), TORCH_DTYPES[dtype])
    except RuntimeError as error:
        raise OutOfMemoryError(f"out of memory: the system refused a result of shape {shape}") from error
    return tensor, storage_address(tensor)
