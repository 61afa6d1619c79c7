"""Results that share memory with an argument, a parameter or one another, as they would in eager.

A program's outputs are always new tensors. So it computes only what such a result is a view of, and PyTorch takes
the same views of that afterwards, which costs nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxwright import _native
from boxwright._torch.operators import returns_views

# These take their shape from a second tensor, which is not at hand later. A program's output may also have other
# strides than eager's, which `view` could refuse.
_BY_SHAPE = {
    **dict.fromkeys(("view", "view_as", "reshape_as", "_unsafe_view"), ("reshape", "shape")),
    **dict.fromkeys(("expand_as", "broadcast_tensors"), ("expand", "size")),
}
_UNDECLARED = {"unsafe_split": "split", "unsafe_chunk": "chunk"}  # Their schemas do not say that they give views.
_PERMUTATIONS = {"permute", "transpose", "t", "movedim", "moveaxis", "swapaxes", "swapdims", "numpy_T", "mT"}


def _grid_line(line: Tensor, axis: int, size: list[int]) -> Tensor:
    return line.view([length if place == axis else 1 for place, length in enumerate(size)]).expand(size)


# Ops that take their tensors in a list, for one of them.
_OF_LISTS: dict[str, Callable[..., Tensor]] = {
    "meshgrid": _grid_line,
    "einsum": lambda tensor, equation: torch.einsum(equation, tensor),
}


class ViewOp(NamedTuple):
    """An ATen op that gives a view of its first argument, or may, depending on the strides."""

    name: str
    arguments: dict[str, Any]  # The others.
    position: int | None  # Among several results.
    detaches: bool = False  # It was taken with gradients off.

    def __call__(self, source: Tensor) -> Tensor:
        result = (_OF_LISTS.get(self.name) or getattr(torch.ops.aten, self.name))(source, **self.arguments)
        view: Tensor = result if self.position is None else result[self.position]
        return view.detach() if self.detaches else view


class View(NamedTuple):
    source: Tensor
    op: ViewOp
    handle: _native.Handle  # The view's, at the time. An op such as `t_` changes it.
    may_be_a_copy: bool  # The importer keeps it apart from its source.


def is_always_another_tensor(op: str) -> bool:
    """Whether eager gives a new object, without its argument's type and attributes, even if it changes nothing."""
    if op in ("contiguous", "to", "flatten", "broadcast_tensors"):
        return False
    return op in _BY_SHAPE or op in _UNDECLARED or op == "meshgrid" or returns_views(op)[0]


def _only_rearranges(equation: str) -> bool:
    given, arrow, kept = equation.replace(" ", "").partition("->")
    letters = given.replace(".", "")
    return "," not in given and (set(given) == set(kept) if arrow else len(set(letters)) == len(letters))


def op_for(op: str, arguments: dict[str, Any], result: Tensor, position: int) -> ViewOp | None:
    """How to get `result` from the op's first tensor again, if eager's may share memory with it."""
    if op in _BY_SHAPE:
        name, key = _BY_SHAPE[op]
        return ViewOp(name, {key: list(result.shape)}, None)
    if op == "meshgrid":
        is_swapped = arguments.get("indexing") == "xy" and position < 2 <= result.dim()
        return ViewOp(op, {"axis": position ^ is_swapped, "size": list(result.shape)}, None)
    if op == "einsum":
        return (
            ViewOp(op, {"equation": arguments["equation"]}, None) if _only_rearranges(arguments["equation"]) else None
        )
    op = _UNDECLARED.get(op, op)
    is_view, returns_list = returns_views(op)
    (_, source), *others = arguments.items() if is_view else [("", None)]
    if not isinstance(source, Tensor) or source.dtype != result.dtype or arguments.get("copy"):
        return None
    if any(isinstance(value, Tensor) for _, value in others):
        return None
    return ViewOp(op, dict(others), position if returns_list else None)


def chain_of(tensor: Tensor, importer: _native.Importer) -> list[View]:
    """The views that lead to `tensor`, last first."""
    chain = []
    while (view := getattr(tensor, "view_of", None)) and view.handle is tensor.handle:  # type: ignore[attr-defined]
        if view.may_be_a_copy and importer.was_written(view.handle):
            break  # Its source no longer says what it holds.
        chain.append(view)
        tensor = view.source
    return chain


def last_permutations(chain: list[View]) -> list[View]:
    """Code that permutes a result back expects it to be contiguous then, so these are worth taking afterwards too."""
    count = next((index for index, view in enumerate(chain) if view.op.name not in _PERMUTATIONS), len(chain))
    return chain[:count]
