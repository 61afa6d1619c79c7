"""The tensors that random programs are given."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Draw = Callable[[Sequence[int]], Tensor]

LAYOUTS: dict[str, Callable[[Draw, Sequence[int]], Tensor]] = {
    "dense": lambda draw, shape: draw(shape),
    "reversed": lambda draw, shape: draw(shape[::-1]).permute(list(reversed(range(len(shape))))),
    "channels_last": lambda draw, shape: draw([*shape[:1], *shape[2:], *shape[1:2]]).movedim(-1, int(len(shape) > 1)),
    "spaced": lambda draw, shape: draw([*shape, 2])[..., 1],
    "cropped": lambda draw, shape: draw([size + 2 for size in shape])[(slice(1, -1),) * len(shape)],
    "expanded": lambda draw, shape: draw([1] * min(len(shape), 1) + list(shape[1:])).expand(shape),
}


def sample(seed: int, shape: Sequence[int], dtype: torch.dtype, layout: str = "dense", history: str = "") -> Tensor:
    """Floats are quarters, so that sums and products of a few are exact in any order, and ties and zeros are common.

    With a `history` the tensor requires a gradient: a "leaf", or a "copy" of one, to which a program may write.
    """

    def draw(sizes: Sequence[int]) -> Tensor:
        low, high = {torch.bool: (0, 2), torch.uint8: (0, 9)}.get(dtype, (-8, 9))
        whole = torch.randint(low, high, list(sizes), generator=torch.Generator().manual_seed(seed))
        values = (whole / 4 if dtype.is_floating_point else whole).to(dtype)
        return values.requires_grad_().clone() if history == "copy" else values

    tensor = LAYOUTS[layout](draw, shape)
    return tensor.detach().requires_grad_() if history == "leaf" else tensor


def leaf_behind(tensor: Tensor) -> Tensor:
    """Where the gradient of a new `sample` ends up."""
    node = tensor.grad_fn
    while node is not None and node.next_functions:
        node = node.next_functions[0][0]
    leaf: Tensor = getattr(node, "variable", tensor)
    return leaf
