"""Stands for rounding error, some ten times larger than any kernel's.

A result that this moves, such as the order of two close scores, is one that a correct kernel may get otherwise too.
"""

from __future__ import annotations

import torch
from torch import Tensor

from boxwright._tools.graphs.bound_graph import Node, name_of

_OF_A_SUM = 1e-4
_OF_ONE_OP = 2e-6
_SKIPPED_PIXEL = 1e3

_LAYERS = ("conv", "conv_transpose", "conv_weight_gradient", "linear")
# A sum's error follows the size of its terms, which may cancel. So it is put into this operand.
_TERMS = {
    **dict.fromkeys((*_LAYERS, "matmul", "attention"), 0),
    **dict.fromkeys(("group_norm", "layer_norm", "softmax", "cumsum", "reduce_sum", "reduce_prod"), 0),
    **dict.fromkeys(("avg_pool", "adaptive_avg_pool", "resize_bilinear", "sample_points"), 0),
    **dict.fromkeys(("paste_masks", "paste_sampled", "resized_peaks"), 0),
    "conv_planes": 1,  # Its image may be of bytes.
    "library": 0,
    "max_pool_gradient": 1,
    "scatter": 1,
}
_ROUNDED_ONCE = {
    *("exp", "expm1", "log", "log2", "log1p", "sqrt", "sin", "cos", "tanh", "erf", "sigmoid", "softmax"),
    *("add", "sub", "mul", "div", "pow", "atan2"),
}
_MOVES = {"input", "parameter", "constant", "reshape", "permute", "expand", "slice", "concat", "overwrite", "gather"}
HALVES = (torch.float16, torch.bfloat16)


class Rounding:
    """Runs 2n and 2n + 1 have opposite errors, so one of them tips each close comparison."""

    def __init__(self, run: int, for_gpu: bool = False) -> None:
        """Only a GPU multiplies in float16."""
        self._narrow_types = HALVES if for_gpu else (torch.bfloat16,)
        self._generator = torch.Generator().manual_seed(run // 2)
        self._sign = -1 if run % 2 else 1
        self.filler = self._sign * _SKIPPED_PIXEL

    def of_operands(self, node: Node, operands: list[Tensor]) -> list[Tensor]:
        position = _TERMS.get(node.op)
        if position is None or (node.op == "scatter" and not node.attributes.accumulate):
            return operands
        is_layer = node.op in (*_LAYERS, "conv_planes")
        narrow = [each for each in self._narrow_types if is_layer and getattr(node.attributes, name_of(each))]
        size = torch.finfo(narrow[0]).eps if narrow else _OF_A_SUM
        return [self._relative(each, size) if place == position else each for place, each in enumerate(operands)]

    def of_sums(self, sums: Tensor) -> Tensor:
        """Winograd's error in a pixel comes from its neighbours too."""
        typical = sums.detach().nan_to_num(0, 0, 0).abs().mean()
        return self._relative(sums, _OF_A_SUM) + self._errors(sums, _OF_A_SUM) * typical

    def of_result(self, node: Node, result: Tensor, dtype: torch.dtype) -> Tensor:
        if dtype in HALVES and node.op not in _MOVES:  # Compiled code may hold more digits than the type has.
            return self._relative(result, torch.finfo(dtype).eps)
        return self._relative(result, _OF_ONE_OP) if node.op in _ROUNDED_ONCE else result

    def _relative(self, x: Tensor, size: float) -> Tensor:
        return x * (1 + self._errors(x, size)) if x.is_floating_point() else x

    def _errors(self, like: Tensor, size: float) -> Tensor:
        """Each is from half of `size` to one and a half, either way. One near zero would tip nothing."""
        draws = torch.rand(like.shape, generator=self._generator, dtype=torch.float32).mul_(2).sub_(1)
        return draws.add_(draws.sign(), alpha=0.5).mul_(self._sign * size)
