"""Keeps one thread's float32 work out of TF32. PyTorch's flags for that are the whole process's, so none is set."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch import Tensor

from boxwright._torch.dispatch import OpHandler, pushed
from boxwright._torch.operators import decompose, is_composite, schema_of
from boxwright._torch.trees import map_nested_tensors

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


class _FullPrecision(OpHandler):
    """cuDNN is told in each call. A product cannot be, so if the flags would round it, it is computed in float64."""

    def handle(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = schema_of(op).name
        if name != "convolution" and name not in _PRODUCTS:
            if not is_composite(op):
                return op(*args, **kwargs)
            with pushed(self):  # Inference mode hands over ops such as `linear` whole.
                return decompose(op, args, kwargs)
        first = args[0]
        if first.dtype != torch.float32:
            return op(*args, **kwargs)
        if name == "convolution" and torch._C._select_conv_backend(*args, None).name in _CUDNN:
            cudnn = torch.backends.cudnn
            is_deterministic = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
            return torch.ops.aten._convolution.default(*args, cudnn.benchmark, is_deterministic, True, False)
        return _in_float64(op, args, kwargs) if _is_rounded(first.device) else op(*args, **kwargs)


def _is_rounded(device: torch.device) -> bool:
    backends: Any = torch.backends
    owners = [backends.cuda.matmul] if device.type == "cuda" else [backends.mkldnn.matmul, backends.mkldnn.conv]
    return any(owner.fp32_precision not in ("none", "ieee") for owner in owners)


def _in_float64(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    wide: dict[int, Tensor] = {}  # A tensor that is given twice must stay one.

    def widen(tensor: Tensor) -> Tensor:
        return wide.setdefault(id(tensor), tensor.double()) if tensor.dtype == torch.float32 else tensor

    wide_args, wide_kwargs = map_nested_tensors(widen, (args, kwargs))
    results = op(*wide_args, **wide_kwargs)
    if schema_of(op).written:
        target = kwargs.get("out", args[0])
        return target.resize_(results.shape).copy_(results)
    return map_nested_tensors(lambda each: each.float() if each.dtype == torch.float64 else each, results)
