"""Versions of PyTorch differ in where these ops send the gradient at a tie, so the installed one is asked."""

from __future__ import annotations

import functools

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
        node = op(one.clone().requires_grad_(), one).grad_fn
        return node is not None and bool(node(one)[0] == 1)
