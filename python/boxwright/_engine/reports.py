"""Tells the user, once for each, what runs in PyTorch and what would mend it."""

from __future__ import annotations

import re
import sys
import types
import warnings
from collections.abc import Callable

from boxwright._errors import BUG_ADVICE, Error, FallbackWarning, InternalError
from boxwright._guards.code_kinds import is_machinery

_ADAPTER = "boxwright.register_adapter can replace a library's function while compiling"
# By the cause. A cause that has a semicolon gives its own advice after it.
_REMEDIES = {
    r"is not supported": f"write it with supported ops, or move it out of the model; {_ADAPTER}",
    r"print\(\)|log line|changes Python state|keeps one of its tensors|changes a list": (
        "return the value instead, and act on it outside the model"
    ),
    r"needs the tensor's": f"use tensor ops here; {_ADAPTER}",
    r"random": "use torch.rand or its kin, or draw the numbers outside the model and pass them as a tensor",
    r"uses the clock|uses a file|outlives it|state of its own|state that keeps changing": (
        "do that outside the model, and pass the value as an argument or keep it in an attribute"
    ),
    r"only CPU and CUDA|one GPU": "move the model and its arguments to the CPU or to one NVIDIA GPU",
    r"cannot be an argument or result": "pass tensors, numbers, strings, and lists, tuples or dicts of those",
    r"gradient is not|gradients are not|backward": "use plain ops here, or torch.no_grad() if no gradients are needed",
    r"shares memory": "pass a clone() of it",
    r"keeps compiling": "use torch.where or a mask in place of the branch, and keep sizes out of range()",
    r"": f"rewrite or move this code; {_ADAPTER}",
}


def remedy_for(cause: str) -> str | None:
    if "; " in cause:
        return None
    return next(remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, cause))


def warn(message: str, category: type[Warning]) -> None:
    """From the nearest line of the user's code."""
    frame: types.FrameType | None = sys._getframe()
    level = 1
    while frame and is_machinery(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


class Reports:
    """Shared by a model and its parts, each of which meets the obstacles of the parts inside it."""

    def __init__(self) -> None:
        self._reasons: dict[tuple[str, str], str] = {}  # By cause and source line.

    def reasons(self) -> list[str]:
        return list(self._reasons.values())

    def add(self, error: Error, consequence: str, otherwise_at: Callable[[], str] = str) -> None:
        """An obstacle without an origin is put down to the innermost part that meets it, which is at `otherwise_at`."""
        cause, origin = error._cause, error._origin
        if not origin and any(cause == earlier for earlier, _ in self._reasons):
            return
        origin = origin or otherwise_at()
        key = cause, origin.rpartition("(")[2].rstrip(")")
        if key in self._reasons:
            return
        self._reasons[key] = reason = str(Error(cause, origin))
        mend = f"\n  To compile it, {remedy}." if (remedy := remedy_for(cause)) else ""
        if isinstance(error, InternalError):
            mend = f"\n  {BUG_ADVICE}"
        warn(f"{reason}\n  {consequence}; strict=True makes this an error.{mend}", FallbackWarning)
