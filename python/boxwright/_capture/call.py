"""A call's arguments as a program sees them: tensors, and an outline of everything else."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from boxwright._values.trees import Outline, rebuild


@dataclasses.dataclass(frozen=True)
class Call:
    inputs: list[Tensor]
    outline: Outline  # Of (args, kwargs).
    # Leading arguments that are treated as parameters. The caller vouches that their types never change.
    weights: Sequence[Tensor] = ()
    has_sides: bool = False  # The last input is no argument, but the one that `padding.py` describes.

    def arguments(self, inputs: Sequence[Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """With `inputs` in the place of this call's own."""
        args, kwargs = rebuild(self.outline, iter(inputs))
        return (*self.weights, *args), kwargs
