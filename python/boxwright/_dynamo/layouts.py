"""Gives a graph's results the order in memory that they have in eager. The code after a graph break may call `view`."""

from __future__ import annotations

import collections
from typing import Any

import torch
from torch import Tensor

from boxwright._torch.memory import storage_identity

Layout = list[int] | None  # The axes, outermost first, unless that is their own order.


def layouts_of(results: list[Any], arguments: list[Any]) -> list[Layout]:
    """From Dynamo's examples of them. A result that shares its memory is a view, and gets its strides from that."""
    sharers: collections.Counter[int | None] = collections.Counter(
        filter(None, map(storage_identity, [*results, *arguments]))
    )
    return [_layout_of(value) if sharers[storage_identity(value)] == 1 else None for value in results]


def in_layout(value: Any, layout: Layout) -> Any:
    """Within a capture: the program stores the permuted tensor, and permuting it back is a view taken afterwards."""
    if layout is None:
        return value
    stored = value.permute(layout).clone(memory_format=torch.contiguous_format)
    return stored.permute([layout.index(axis) for axis in range(len(layout))])


def _layout_of(example: Tensor) -> Layout:
    strides: list[Any] = [each.node.hint if isinstance(each, torch.SymInt) else each for each in example.stride()]
    if None in strides or 0 in strides:
        return None
    # An axis of size 1 has no place of its own, and stays where it is.
    axes = [axis for axis, size in enumerate(example.shape) if not isinstance(size, int) or size > 1]
    ordered = iter(sorted(axes, key=lambda axis: -strides[axis]))
    order = [next(ordered) if axis in axes else axis for axis in range(example.dim())]
    return None if order == sorted(order) else order
