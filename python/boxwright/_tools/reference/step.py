"""What the meaning of an op is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor


class Step(dict[str, Any]):
    """A node's attributes, as plain numbers, lists and text."""

    shape: list[int]  # Of its first result, unless the node itself decides that.
    # Stand for rounding error in a sum, and for what a sparse layer leaves in the pixels that it skips.
    blurred: Callable[[Tensor], Tensor]
    filler: float


Meaning = Callable[..., Tensor | Sequence[Tensor]]  # Of a step and the operands.


def channels_first(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)


def channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)
