"""What an attempt to run a call on a program can give in place of the model's result. None has had any effect."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from torch import Tensor

from boxwright._capture.obstacle import Obstacle


@dataclasses.dataclass(frozen=True)
class Miss:
    """The program was made for other sizes or values than this call's. Another may fit."""

    cause: str
    origin: str = ""


@dataclasses.dataclass(frozen=True)
class Unchecked:
    """The program fits, but is a GPU's, and must first be compared with eager."""

    written: list[Tensor]  # The tensors that the call writes to.


@dataclasses.dataclass(frozen=True)
class NeedsWholeList:
    """The call cannot be run item by item, so it needs a program for the length of its list."""

    cause: str
    origin: str = ""


@dataclasses.dataclass(frozen=True)
class NoProgram:
    """The call has to run in PyTorch."""

    obstacle: Obstacle
    is_final: bool = True  # Compiling for the very numbers and strings among the arguments would not get past it.
    compiles_submodules: bool = True
    on_remember: Callable[[bool], None] | None = None  # Only an obstacle that a capture met can be remembered.

    def remember(self, is_final: bool = False) -> None:
        """Once the arguments are known to be good: calls of this kind, in this state, are not captured again."""
        if self.on_remember:
            self.on_remember(is_final)
