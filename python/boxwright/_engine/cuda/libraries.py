"""The functions of `library` nodes, which PyTorch hands to cuDNN and cuBLAS under its own flags.

Operands and results are channels-last, as src/passes/call_libraries.cpp describes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

Ints = Sequence[int]


def _first(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)


def _last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


def _convolve(x: Tensor, filters: Tensor, settings: Ints, transposed: bool, extra: Ints) -> Tensor:
    geometry = settings[0:2], settings[2:4], settings[4:6]
    return _last(torch.convolution(_first(x), _first(filters), None, *geometry, transposed, extra, settings[6]))


def _axes(filters: Ints, settings: Ints) -> list[tuple[int, int]]:
    """For each: the stride, and how much a window reaches beyond the padding on both sides."""
    return [(settings[i], settings[4 + i] * (filters[1 + i] - 1) + 1 - 2 * settings[2 + i]) for i in (0, 1)]


def _conv(x: Tensor, filters: Tensor, settings: Ints, _shape: Ints) -> Tensor:
    return _convolve(x, filters, settings, False, (0, 0))


def _conv_transpose(x: Tensor, filters: Tensor, settings: Ints, shape: Ints) -> Tensor:
    axes = enumerate(_axes(filters.shape, settings), 1)
    extra = [shape[axis] - (x.shape[axis] - 1) * stride - reach for axis, (stride, reach) in axes]
    return _convolve(x, filters, settings, True, extra)


def _conv_weight_gradient(x: Tensor, gradient: Tensor, settings: Ints, shape: Ints) -> Tensor:
    axes = enumerate(_axes(shape, settings), 1)
    # A transposed layer's output padding may add windows that have no gradient.
    rows, columns = ((x.shape[axis] - reach) // stride + 1 - gradient.shape[axis] for axis, (stride, reach) in axes)
    if rows or columns:
        gradient = F.pad(gradient, (0, 0, 0, columns, 0, rows))
    tensors = map(_first, (gradient, x, x.new_empty(shape)))
    geometry = settings[0:2], settings[2:4], settings[4:6], False, (0, 0), settings[6]
    return _last(torch.ops.aten.convolution_backward(*tensors, None, *geometry, (False, True, False))[1])


def _matmul(a: Tensor, b: Tensor, transposed: Ints, _shape: Ints) -> Tensor:
    return torch.bmm(a.mT if transposed[0] else a, b.mT if transposed[1] else b)


FUNCTIONS: dict[str, Callable[[Tensor, Tensor, Ints, Ints], Tensor]] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "conv_weight_gradient": _conv_weight_gradient,
    "linear": lambda x, weight, _settings, _shape: F.linear(x, weight),
    "matmul": _matmul,
}
