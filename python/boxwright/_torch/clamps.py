"""Versions of PyTorch differ on these ops, so the installed one is asked.

They differ in where the gradient goes at a tie, and in what a bound means that the tensor's dtype cannot hold.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

_CLAMPS = ("clamp", "clip", "clamp_min", "clamp_max")
OPS = frozenset(name + suffix for name in (*_CLAMPS, "fmax", "fmin") for suffix in ("", "_"))


@functools.cache
def first_takes_ties(name: str) -> bool:
    """Whether the first operand of the op gets the whole gradient where it equals the second."""
    op = torch.clamp_min if name.removesuffix("_") in _CLAMPS else torch.fmax
    # Leaving inference mode also brings back the autograd keys that a capture turns off.
    with torch.inference_mode(False), torch.enable_grad():
        one = torch.ones((), dtype=torch.float32, device="cpu")
        node: Any = op(one.clone().requires_grad_(), one).grad_fn
        return node is not None and bool(node(one)[0] == 1)


def bounds_in_range(arguments: dict[str, Any]) -> dict[str, int]:
    """For a clamp of integers: bounds with the same effect that the dtype holds, if the given ones are beyond it."""
    dtype = arguments["self"].dtype
    bounds = {name: arguments[name] for name in ("min", "max") if arguments.get(name) is not None}
    if dtype.is_floating_point or dtype == torch.bool or not all(type(each) is int for each in bounds.values()):
        return {}
    limits = torch.iinfo(dtype)
    if all(limits.min <= each <= limits.max for each in bounds.values()):
        return {}
    least, most = torch.tensor([limits.min, limits.max], dtype=dtype, device="cpu").clamp(**bounds).tolist()
    return {name: least if name == "min" else most for name in bounds}
