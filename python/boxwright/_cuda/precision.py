"""Keeps one thread's float32 work out of TF32. PyTorch's flags for that are the whole process's, so none is set."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode
from torch.utils._pytree import tree_leaves, tree_map_only

from boxwright._capture.ops import pushed
from boxwright._cuda.host import AROUND_LIBRARIES

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_CUDNN = ("Cudnn", "CudnnTranspose")
# The ops whose kernels call a library's product.
_PRODUCTS = frozenset(
    """
    mm bmm mv dot addmm addbmm baddbmm addmv addmm_ addbmm_ baddbmm_ addmv_ _addmm_activation _trilinear
    _cdist_forward _euclidean_dist affine_grid_generator _native_multi_head_attention _transformer_encoder_layer_fwd
    deform_conv2d
    """.split()  # noqa: SIM905
)


def full_precision() -> contextlib.AbstractContextManager[None]:
    """For all that this thread runs in PyTorch."""
    return pushed(_FullPrecision())


@contextlib.contextmanager
def in_libraries_only() -> Iterator[None]:
    """Directly within `full_precision`, narrows it to what programs ask of the libraries. A capture must not see it."""
    mode = _pop_mode()
    token = AROUND_LIBRARIES.set(full_precision)
    try:
        yield
    finally:
        AROUND_LIBRARIES.reset(token)
        _push_mode(mode)


class _FullPrecision(TorchDispatchMode):
    """cuDNN is told in each call. A product cannot be, so if the flags would round it, it is computed in float64."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op._schema.name.partition("::")[2], kwargs or {}
        if name != "convolution" and name not in _PRODUCTS:
            if not _is_composite(op):
                return op(*args, **kwargs)
            with pushed(self):  # Inference mode hands over ops such as `linear` whole.
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        first = args[0]
        if first.dtype != torch.float32:
            return op(*args, **kwargs)
        if name == "convolution" and torch._C._select_conv_backend(*args, None).name in _CUDNN:
            cudnn = torch.backends.cudnn
            is_deterministic = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
            return torch.ops.aten._convolution.default(*args, cudnn.benchmark, is_deterministic, True, False)
        return _in_float64(op, args, kwargs) if _is_rounded(first.device) else op(*args, **kwargs)


def _is_composite(op: Any) -> bool:
    name = op.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, _COMPOSITE)


def _is_rounded(device: torch.device) -> bool:
    backends: Any = torch.backends
    owners = [backends.cuda.matmul] if device.type == "cuda" else [backends.mkldnn.matmul, backends.mkldnn.conv]
    return any(owner.fp32_precision not in ("none", "ieee") for owner in owners)


def _in_float64(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    narrow = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor) and each.dtype == torch.float32]
    wide = {id(each): each.double() for each in narrow}
    wide_args, wide_kwargs = tree_map_only(Tensor, lambda each: wide.get(id(each), each), (args, kwargs))
    results = op(*wide_args, **wide_kwargs)
    if op._schema.is_mutable:
        target = kwargs.get("out", args[0])
        return target.resize_(results.shape).copy_(results)
    return tree_map_only(Tensor, lambda each: each.float() if each.dtype == torch.float64 else each, results)
