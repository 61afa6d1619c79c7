"""The ops that are fused into loops: pointwise ops, views, data movement and reductions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from boxwright._tools.reference.step import Meaning, Step

_SAME_NAME = (
    *("exp", "expm1", "log", "log2", "log1p", "sqrt", "sin", "cos", "tanh", "erf", "sigmoid", "div", "atan2"),
    *("floor", "ceil", "round", "trunc", "neg", "abs", "add", "sub", "mul", "remainder", "fmod", "pow"),
    *("eq", "ne", "lt", "le", "where"),
)


def _plain(function: Callable[..., Tensor]) -> Meaning:
    return lambda _step, *operands: function(*operands)


def _extreme(choose: Callable[[Tensor, Tensor], Tensor], step: Step, x: Tensor, other: Tensor) -> Tensor:
    best = choose(x, other)
    if "tie" not in step or not best.requires_grad:
        return best
    first_wins = x == best if step["tie"] else other != best
    return torch.where(best.isnan(), best.detach(), torch.where(first_wins, x, other))


def _detach(_step: Step, x: Tensor, history: Tensor | None = None) -> Tensor:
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


def _slice(step: Step, x: Tensor) -> Tensor:
    return x.index_select(step["axis"], _positions(step["start"], step["size"], step["step"], x.shape[step["axis"]]))


def _overwrite(step: Step, x: Tensor, patch: Tensor) -> Tensor:
    if not x.dim():
        return patch
    axes = map(_positions, step["starts"], patch.shape, step["steps"], x.shape)
    return x.index_put(torch.meshgrid(*axes, indexing="ij"), patch)


def _checked(step: Step, x: Tensor, indices: Sequence[Tensor]) -> tuple[Tensor, ...]:
    for index, size in zip(indices, x.shape, strict=False):
        _check_range(index, -size if step.get("from_end") else 0, size)
    return tuple(indices)


def _scatter(step: Step, x: Tensor, values: Tensor, *indices: Tensor) -> Tensor:
    """On one thread, the last of several values for one place wins."""
    return x.index_put(_checked(step, x, indices), values, accumulate=bool(step.get("accumulate")))


def _reduction(fold: Callable[[Tensor, int], Tensor]) -> Meaning:
    def meaning(step: Step, x: Tensor) -> Tensor:
        kept = [axis for axis in range(x.dim()) if axis not in step["axes"]]
        rows = x.permute(*kept, *step["axes"]) if x.dim() else x
        rows = rows.reshape(*step.shape, math.prod(x.shape[axis] for axis in step["axes"]))
        return fold(rows.to(torch.uint8) if x.dtype == torch.bool else rows, -1)

    return meaning


MEANINGS: dict[str, Meaning] = {
    **{name: _plain(getattr(torch, name)) for name in _SAME_NAME},
    **{f"bit_{name}": _plain(getattr(torch, f"bitwise_{name}")) for name in ("not", "and", "or", "xor")},
    "floor_div": _plain(functools.partial(torch.div, rounding_mode="floor")),
    "trunc_div": _plain(functools.partial(torch.div, rounding_mode="trunc")),
    "minimum": functools.partial(_extreme, torch.minimum),
    "maximum": functools.partial(_extreme, torch.maximum),
    "cast": lambda _step, x: x,  # Every result is given its node's dtype.
    "detach": _detach,
    "scalar": lambda step: torch.tensor(step["value"], dtype=torch.float64 if type(step["value"]) is float else None),
    "iota": lambda step: torch.arange(step["size"]),
    "reshape": lambda step, x: x.reshape(step.shape),
    "permute": lambda step, x: x.permute(step["order"]),
    "expand": lambda step, x: x.expand(step.shape),
    "slice": _slice,
    "concat": lambda step, *pieces: torch.cat(pieces, step["axis"]),
    "overwrite": _overwrite,
    "gather": lambda step, x, *indices: x[_checked(step, x, indices)],
    "scatter": _scatter,
    "reduce_sum": _reduction(torch.sum),
    "reduce_prod": _reduction(torch.prod),
    "reduce_max": _reduction(torch.amax),
    "reduce_min": _reduction(torch.amin),
    "reduce_argmax": _reduction(torch.argmax),
    "reduce_argmin": _reduction(torch.argmin),
}
