"""A program's random numbers. PyTorch's generator draws them, so that a seed gives what it gives in eager."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from boxwright._errors import GuardMissError


def draw(distribution: str, arguments: list[float], capsule: Any) -> None:
    tensor = from_dlpack(capsule)
    if distribution == "randperm":
        torch.randperm(tensor.numel(), out=tensor)
    else:
        getattr(tensor, distribution)(*arguments)


@contextlib.contextmanager
def undone_by_a_guard_miss() -> Iterator[None]:
    """The program that runs instead must draw the same numbers."""
    state = torch.get_rng_state()
    try:
        yield
    except GuardMissError:
        torch.default_generator.set_state(state)
        raise


@contextlib.contextmanager
def undone() -> Iterator[None]:
    state = torch.get_rng_state()
    try:
        yield
    finally:
        torch.default_generator.set_state(state)
