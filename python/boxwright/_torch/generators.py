"""A program's random numbers. PyTorch's generators draw them, so that a seed gives what it gives in eager."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack


def draw(distribution: str, arguments: list[float], capsule: Any) -> None:
    tensor = from_dlpack(capsule)
    if distribution == "randperm":
        torch.randperm(tensor.numel(), out=tensor)
    elif distribution == "strided_normal_":  # PyTorch picks its algorithm by whether the tensor is contiguous.
        tensor.copy_(tensor.new_empty(*tensor.shape, 2)[..., 0].normal_(*arguments))
    else:
        getattr(tensor, distribution)(*arguments)


class GeneratorStates:
    """Of the default generators: the CPU's, and those of the GPUs if any is in use."""

    def __init__(self) -> None:
        generators = torch.default_generator, *torch.cuda.default_generators
        self._states = [(generator, generator.get_state()) for generator in generators]

    def restore(self) -> None:
        for generator, state in self._states:
            generator.set_state(state)

    def joined(self) -> Tensor:
        return torch.cat([state for _, state in self._states])


@contextlib.contextmanager
def undone_by(*errors: type[Exception]) -> Iterator[None]:
    """For those after which the call is made again, and must draw the same numbers."""
    states = GeneratorStates()
    try:
        yield
    except errors:
        states.restore()
        raise


@contextlib.contextmanager
def undone() -> Iterator[None]:
    states = GeneratorStates()
    try:
        yield
    finally:
        states.restore()
