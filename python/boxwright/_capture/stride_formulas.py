"""Strides as expressions of the sizes, so that a question about them has one answer for all sizes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from boxwright._native import apply

if TYPE_CHECKING:
    from boxwright._native import Scalar

_KEEPING_STRIDES = ("alias", "detach", "narrow", "split", "split_with_sizes", "unsafe_split", "chunk", "unsafe_chunk")
# The views whose strides follow from their operand's, whatever those are.
VIEWS = (
    *_KEEPING_STRIDES,
    "expand",
    "expand_as",
    "permute",
    "select",
    "slice",
    "t",
    "transpose",
    "unbind",
    "unsqueeze",
)


def dense(sizes: Sequence[Scalar], order: Sequence[int]) -> list[Scalar]:
    """Of a tensor without gaps, whose axes lie in this order, slowest first."""
    strides: list[Scalar] = [1] * len(sizes)
    for inner, outer in zip(order[::-1], order[-2::-1], strict=False):
        strides[outer] = apply("mul", strides[inner], apply("max", sizes[inner], 1))
    return strides


def of_view(
    name: str, arguments: Mapping[str, Any], before: Sequence[Scalar], after: Sequence[Scalar], strides: list[Scalar]
) -> list[Scalar]:
    """For one of `VIEWS`, given its operand's sizes and strides, and its own sizes."""
    if name in ("expand", "expand_as"):
        return _expanded(before, after, strides)
    if name == "unsqueeze":
        axis = arguments["dim"] % len(after)
        return [*strides[:axis], _around(before[axis:], strides[axis:]), *strides[axis:]]
    if name in _KEEPING_STRIDES or not strides:
        return strides
    if name == "permute":
        return [strides[axis] for axis in arguments["dims"]]
    result = list(strides)
    if name in ("t", "transpose"):
        first, second = arguments.get("dim0", 0), arguments.get("dim1", -1)
        result[first], result[second] = strides[second], strides[first]
    elif name == "slice":
        result[arguments["dim"]] = apply("mul", strides[arguments["dim"]], arguments["step"])
    else:
        del result[arguments["dim"]]
    return result


def _around(sizes: Sequence[Scalar], strides: Sequence[Scalar]) -> Scalar:
    """The stride of a new axis of size 1 before these."""
    return apply("mul", sizes[0], strides[0]) if sizes else 1


def _expanded(before: Sequence[Scalar], after: Sequence[Scalar], strides: Sequence[Scalar]) -> list[Scalar]:
    if not before:
        return [0] * len(after)
    result: list[Scalar] = []
    for back in range(1, len(after) + 1):
        is_new = back > len(before)
        size, stride = (1, _around(after[1 - back :], result)) if is_new else (before[-back], strides[-back])
        result.insert(0, apply("select", apply("equal", size, after[-back]), stride, 0))
    return result


def are_dense(sizes: Sequence[Scalar], strides: Sequence[Scalar], order: Sequence[int]) -> Scalar:
    """Whether the axes lie in this order without gaps. Those of size 1 may lie anywhere."""
    holds: Scalar = True
    expected: Scalar = 1
    for axis in reversed(order):
        fits = apply("either", apply("equal", sizes[axis], 1), apply("equal", strides[axis], expected))
        holds, expected = apply("both", holds, fits), apply("mul", expected, sizes[axis])
    return holds


def are_contiguous(sizes: Sequence[Scalar], strides: Sequence[Scalar]) -> Scalar:
    order = range(len(sizes))
    # Without elements the answer is yes anyway, so the sizes may be taken to be at least 1, as they are in strides.
    holds = are_dense([apply("max", size, 1) for size in sizes], strides, order)
    return functools.reduce(lambda so_far, size: apply("either", so_far, apply("equal", size, 0)), sizes, holds)
