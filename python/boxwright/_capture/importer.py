"""The native importer, told which line of the model each op and each guard comes from."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from boxwright import _native
from boxwright._capture.origin import Origins
from boxwright._torch.tensors import native_dtype


class Importer(_native.Importer):
    def __init__(
        self,
        probe: Callable[[_native.Graph], Sequence[float]],
        optimistic: bool,
        differentiable: bool,
        origins: Origins,
    ) -> None:
        super().__init__(probe, optimistic, native_dtype(torch.get_default_dtype()), differentiable)
        self.differentiable = differentiable
        self._origins = origins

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
