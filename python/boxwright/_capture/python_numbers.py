"""Keeps `int()` and `float()` of a size or a tensor symbolic, so that one program serves every value.

The result has to pass for a Python number. What it cannot do as an expression, such as being hashed or printed, takes
its value, which ties the program to it. If tracing still fails, the capture is made again with plain numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import SymBool, SymFloat, SymInt, Tensor

from boxwright._capture.builtin_functions import plain_type
from boxwright._capture.session import Traced, current_session
from boxwright._torch.patching import Patch
from boxwright._torch.symbols import (
    SYMBOLIC_TYPES,
    as_integer,
    as_python_number,
    integer_power,
    is_python_number,
    presumed,
    value_of,
)

Original = Callable[..., Any]


class Conversions:
    """Each acts as the builtin outside a capture, and for anything but a size or a plain tensor."""

    def __init__(self, are_symbolic: bool) -> None:
        self._are_symbolic = are_symbolic
        self.made = False

    def builtins(self) -> dict[Any, Original]:
        return {int: self.to_int, float: self.to_float, type: plain_type} if self._are_symbolic else {}

    def patches(self) -> list[Patch]:
        roundings = [Patch(Traced, "__floor__", self.floor), Patch(Traced, "__ceil__", self.ceil)]
        return roundings if self._are_symbolic else []

    def to_int(self, *args: Any, **options: Any) -> Any:
        number = self._number(*args, *options) if args else None
        return int(*args, **options) if number is None else _rounded(number, math.trunc)

    def to_float(self, *args: Any) -> Any:
        number = self._number(*args) if args else None
        return float(*args) if number is None else torch.sym_float(number)

    def floor(self, _original: None, tensor: Tensor) -> Any:
        return _rounded(self.to_float(tensor), math.floor)

    def ceil(self, _original: None, tensor: Tensor) -> Any:
        return _rounded(self.to_float(tensor), math.ceil)

    def _number(self, value: Any, *others: Any) -> Any:
        session = current_session()
        if others or session is None:
            return None
        if issubclass(type(value), Traced):
            value = session.item(value)
        if type(value) not in SYMBOLIC_TYPES:
            return None
        self.made = True
        return as_python_number(as_integer(value) if type(value) is SymBool else value)


def _rounded(number: Any, rounding: Callable[[Any], Any]) -> Any:
    """Python's integers have no limit, and it raises for NaN. Those cases are left to it."""
    if type(number) is not SymFloat:
        return rounding(number) if type(number) is float else number
    fits = (number > -(2.0**62)) & (number < 2.0**62)
    return rounding(number if presumed(fits) else float(number))


def operator_patches() -> Iterator[Patch]:
    """Where PyTorch's symbolic numbers do not act as Python's."""
    yield Patch(SymInt, "__hash__", _on_the_value(hash))
    yield Patch(SymFloat, "__pow__", _power)
    for kind in (SymInt, SymFloat, SymBool):
        yield Patch(kind, "__format__", _on_the_value(format))
    for kind in (SymInt, SymFloat):
        yield Patch(kind, "__floordiv__", _floor_division(swapped=False))
        yield Patch(kind, "__rfloordiv__", _floor_division(swapped=True))


def _on_the_value(builtin: Original) -> Original:
    def replacement(original: Original, number: Any, *args: Any) -> Any:
        return builtin(value_of(number), *args) if is_python_number(number) else original(number, *args)

    return replacement


def _power(original: Original, base: Any, exponent: Any) -> Any:
    return integer_power(base, exponent) if type(exponent) is int else original(base, exponent)


def _floor_division(*, swapped: bool) -> Original:
    """PyTorch takes the floor of the rounded quotient. That is Python's answer only for a whole divisor."""

    def replacement(original: Original, number: Any, other: Any) -> Any:
        dividend, divisor = (other, number) if swapped else (number, other)
        fractional = isinstance(divisor, SymFloat) or (isinstance(divisor, float) and not divisor.is_integer())
        if fractional and isinstance(dividend, (int, float, *SYMBOLIC_TYPES)):
            return value_of(dividend) // value_of(divisor)
        return original(number, other)

    return replacement
