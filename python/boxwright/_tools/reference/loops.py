"""The ops that are fused into loops: pointwise ops, views, data movement and reductions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from boxwright._tools.reference.meaning import Meaning, Operation

_SAME_NAME = (
    *("exp", "expm1", "log", "log2", "log1p", "sqrt", "sin", "cos", "tanh", "erf", "sigmoid", "div", "atan2"),
    *("floor", "ceil", "round", "trunc", "neg", "abs", "add", "sub", "mul", "remainder", "fmod", "pow"),
    *("eq", "ne", "lt", "le", "where"),
)


def _plain(function: Callable[..., Tensor]) -> Meaning:
    return lambda _op, *operands: function(*operands)


def _extreme(choose: Callable[[Tensor, Tensor], Tensor], op: Operation, x: Tensor, other: Tensor) -> Tensor:
    best = choose(x, other)
    if op.tie is None or not best.requires_grad:
        return best
    first_wins = x == best if op.tie else other != best
    return torch.where(best.isnan(), best.detach(), torch.where(first_wins, x, other))


def _detach(_op: Operation, x: Tensor, history: Tensor | None = None) -> Tensor:
    if history is None:
        return x.detach()
    result = history.clone()
    result.detach().copy_(x.detach())
    return result


def _positions(start: int, count: int, stride: int, size: int) -> Tensor:
    positions = start + stride * torch.arange(count)
    _check_range(positions, 0, size)
    return positions


def _check_range(index: Tensor, low: int, end: int) -> None:
    if index.numel() and (index.min() < low or index.max() >= end):
        raise IndexError(f"an index is out of range for a size of {end}")


def _slice(op: Operation, x: Tensor) -> Tensor:
    return x.index_select(op.axis, _positions(op.start, op.size, op.step, x.shape[op.axis]))


def _overwrite(op: Operation, x: Tensor, patch: Tensor) -> Tensor:
    if not x.dim():
        return patch
    axes = map(_positions, op.starts, patch.shape, op.steps, x.shape)
    return x.index_put(torch.meshgrid(*axes, indexing="ij"), patch)


def _checked(op: Operation, x: Tensor, indices: Sequence[Tensor]) -> tuple[Tensor, ...]:
    for index, size in zip(indices, x.shape, strict=False):
        _check_range(index, -size if op.from_end else 0, size)
    return tuple(indices)


def _scatter(op: Operation, x: Tensor, values: Tensor, *indices: Tensor) -> Tensor:
    """On one thread, the last of several values for one place wins."""
    return x.index_put(_checked(op, x, indices), values, accumulate=bool(op.accumulate))


def _reduction(fold: Callable[[Tensor, int], Tensor]) -> Meaning:
    def meaning(op: Operation, x: Tensor) -> Tensor:
        kept = [axis for axis in range(x.dim()) if axis not in op.axes]
        rows = x.permute(*kept, *op.axes) if x.dim() else x
        rows = rows.reshape(*op.shape, math.prod(x.shape[axis] for axis in op.axes))
        return fold(rows.to(torch.uint8) if x.dtype == torch.bool else rows, -1)

    return meaning


MEANINGS: dict[str, Meaning] = {
    **{name: _plain(getattr(torch, name)) for name in _SAME_NAME},
    **{f"bit_{name}": _plain(getattr(torch, f"bitwise_{name}")) for name in ("not", "and", "or", "xor")},
    "floor_div": _plain(functools.partial(torch.div, rounding_mode="floor")),
    "trunc_div": _plain(functools.partial(torch.div, rounding_mode="trunc")),
    "minimum": functools.partial(_extreme, torch.minimum),
    "maximum": functools.partial(_extreme, torch.maximum),
    "cast": lambda _op, x: x,  # Every result is given its node's dtype.
    "detach": _detach,
    "scalar": lambda op: torch.tensor(op.value, dtype=torch.float64 if type(op.value) is float else None),
    "iota": lambda op: torch.arange(op.size),
    "reshape": lambda op, x: x.reshape(op.shape),
    "permute": lambda op, x: x.permute(op.order),
    "expand": lambda op, x: x.expand(op.shape),
    "slice": _slice,
    "concat": lambda op, *pieces: torch.cat(pieces, op.axis),
    "overwrite": _overwrite,
    "gather": lambda op, x, *indices: x[_checked(op, x, indices)],
    "scatter": _scatter,
    "reduce_sum": _reduction(torch.sum),
    "reduce_prod": _reduction(torch.prod),
    "reduce_max": _reduction(torch.amax),
    "reduce_min": _reduction(torch.amin),
    "reduce_argmax": _reduction(torch.argmax),
    "reduce_argmin": _reduction(torch.argmin),
}
