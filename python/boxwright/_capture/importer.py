"""The native importer, told which line of the model each op and each guard comes from."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from boxwright import _native
from boxwright._capture.origin import Origins
from boxwright._capture.strides import gives_contiguous_results
from boxwright._torch.tensors import native_dtype


class Importer(_native.Importer):
    def __init__(
        self,
        probe: Callable[[_native.Graph], Sequence[float]] | None,
        optimistic: bool,
        differentiable: bool,
        origins: Origins,
    ) -> None:
        super().__init__(probe, optimistic, native_dtype(torch.get_default_dtype()), differentiable)
        self.differentiable = differentiable
        self.parameters: list[Tensor] = []
        self._origins = origins
        self._handles: dict[int, tuple[_native.Handle, int]] = {}

    def parameter_for(self, tensor: Tensor) -> tuple[_native.Handle, int]:
        """Its handle and its index."""
        if id(tensor) not in self._handles:
            index, is_plain = len(self.parameters), gives_contiguous_results(tensor)
            handle = self.add_parameter(index, native_dtype(tensor.dtype), tensor.shape, is_plain)
            self._handles[id(tensor)] = handle, index
            self.parameters.append(tensor)
        return self._handles[id(tensor)]

    def hint_for(self, size: _native.Scalar) -> Any:
        """Its value in the call being captured. Nothing checks it in later calls."""
        return self.evaluate(size)

    def locate(self) -> None:
        """What is recorded from now on is put down to the line of the model that is running."""
        self.set_origin(self._origins.of_frame(sys._getframe()))

    def specialise(self, value: _native.Scalar) -> Any:
        self._locate_guard(value)
        return super().specialise(value)

    def decide(self, condition: _native.Scalar) -> bool:
        self._locate_guard(condition)
        return super().decide(condition)

    def _locate_guard(self, value: _native.Scalar) -> None:
        if isinstance(value, _native.Expr):
            self.locate()
