"""Lets a program for one image pad it as if it were in a batch with larger ones.

A detector pads all its images to the largest, which changes their features. So such a program has one more input, an
empty tensor whose last two sizes are the largest height and width in the batch.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from boxwright._capture.call import Call
from boxwright._capture.session import Traced, active_session

# While this holds a function, it is told the shape of each image that is padded.
ON_PAD: contextvars.ContextVar[Callable[[Sequence[Any]], None] | None] = contextvars.ContextVar("on_pad", default=None)
_has_sides = contextvars.ContextVar("has_sides", default=False)


@contextlib.contextmanager
def padding_for(call: Call) -> Iterator[None]:
    """Around its capture."""
    token = _has_sides.set(call.has_sides)
    try:
        yield
    finally:
        _has_sides.reset(token)


def batch_sides(shape: Sequence[Any]) -> tuple[Any, Any]:
    """For an adapter: the largest height and width in the batch of an image of this shape.

    A side that is the same for all images stays a plain number, for which the program is faster.
    """
    if on_pad := ON_PAD.get():
        on_pad(shape)
    if not _has_sides.get():
        return shape[-2], shape[-1]
    height, width = (
        torch.sym_max(own, largest) if isinstance(own, torch.SymInt) else own
        for own, largest in zip(shape[-2:], traced_input(len(active_session().inputs) - 1).shape[-2:], strict=True)
    )
    return height, width


def sides_in_this_batch() -> tuple[int, ...]:
    """What that input holds in the call being captured, or zeros."""
    return tuple(active_session().inputs[-1].shape[-2:]) if _has_sides.get() else (0, 0)


def traced_input(position: int) -> Traced:
    """For an input that is none of the model's arguments."""
    return next(tensor for tensor in active_session().alive.values() if tensor._argument == position)
