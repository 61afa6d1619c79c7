"""What the meaning of an op is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace

from torch import Tensor


class Operation(SimpleNamespace):
    """A node about to run. Its fields are the op's attributes, as plain numbers, lists and text, or None if unset."""

    shape: list[int]  # Of its first result, unless the node itself decides that.
    # Stand for rounding error in a sum, and for what a sparse layer leaves in the pixels that it skips.
    blurred: Callable[[Tensor], Tensor]
    filler: float


Meaning = Callable[..., Tensor | Sequence[Tensor]]  # Of an operation and the operands.


def channels_first(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)


def channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)
