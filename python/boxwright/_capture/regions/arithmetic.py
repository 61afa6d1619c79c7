"""Python's arithmetic that raises for some values. The model's code may be there to catch that, so it is a branch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import SymFloat, SymInt, Tensor

from boxwright._capture.patches import Redirection
from boxwright._torch.patching import Patch

Original = Callable[..., Any]


def _check_divisor(divisor: Any) -> None:
    if type(divisor) in (SymInt, SymFloat) and divisor == 0:
        raise ZeroDivisionError("division by zero")


def _divide(original: Original, dividend: Any, divisor: Any) -> Any:
    _check_divisor(divisor)
    return original(dividend, divisor)


def _divide_into(original: Original, divisor: Any, dividend: Any) -> Any:
    if not isinstance(dividend, Tensor):
        _check_divisor(divisor)
    return original(divisor, dividend)


def _square_root(original: Original, number: Any) -> Any:
    if type(number) not in (SymInt, SymFloat):
        return original(number)
    if number < 0:
        raise ValueError("math domain error")
    return torch.sym_sqrt(torch.sym_float(number))


def patches() -> Iterator[Patch | Redirection]:
    for kind in (SymInt, SymFloat):
        yield from (Patch(kind, "__truediv__", _divide), Patch(kind, "__rtruediv__", _divide_into))
    yield Redirection(math.sqrt, _square_root)
