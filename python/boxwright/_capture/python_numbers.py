"""Keeps `int()` and `float()` of a size or a tensor symbolic, so that one program serves every value.

The result has to pass for a Python number. What it cannot do as an expression, such as being hashed or printed, takes
its value, which ties the program to it. If tracing still fails, the capture is made again with plain numbers.
"""

from __future__ import annotations

import contextlib
import dis
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import SymBool, SymFloat, SymInt, Tensor

from boxwright._capture import direct_calls
from boxwright._capture.patches import Patch, applied
from boxwright._capture.session import Session, Traced, current_session
from boxwright._capture.symbols import PLAIN_KINDS, SYMBOLIC_TYPES, as_python_number, is_python_number, presumed
from boxwright._errors import UnsupportedError

Original = Callable[..., Any]


class NotSymbolicError(Exception):
    """Tracing failed, and a symbolic result of `int()` or `float()` may be why."""


@contextlib.contextmanager
def kept_symbolic(functions: Sequence[FunctionType]) -> Iterator[None]:
    """For the calls that `functions` make within this, on the capturing thread."""
    conversions = _Conversions()
    replacements: direct_calls.Replacements = {
        "int": conversions.to_int,
        "float": conversions.to_float,
        "map": conversions.map,
        "type": _type,
    }
    patches = list(_operator_patches())
    if not functions or any(map(_matches_on_numbers, functions)):
        replacements = {}
    else:
        patches += [Patch(Traced, "__floor__", conversions.floor), Patch(Traced, "__ceil__", conversions.ceil)]
    try:
        with applied(patches), direct_calls.redirected(functions, replacements):
            yield
    except UnsupportedError:
        if conversions.made:
            raise NotSymbolicError from None
        raise


def _matches_on_numbers(function: FunctionType) -> bool:
    """`case int():` asks for the real type, and nothing can step in."""
    code = function.__code__
    return dis.opmap["MATCH_CLASS"] in code.co_code[::2] and not {"int", "float", "bool"}.isdisjoint(code.co_names)


class _Conversions:
    """Each acts as the builtin outside a capture, and for anything but a size or a plain tensor."""

    def __init__(self) -> None:
        self.made = False

    def to_int(self, *args: Any) -> Any:
        number = self._number(*args)
        if number is None:
            return int(*args)
        return _rounded(number, math.trunc)

    def to_float(self, *args: Any) -> Any:
        number = self._number(*args)
        return float(*args) if number is None else torch.sym_float(number)

    def map(self, function: Any, *iterables: Any) -> Iterator[Any]:
        return map(self.to_int if function is int else self.to_float if function is float else function, *iterables)

    def floor(self, _session: Session, _original: None, tensor: Tensor) -> Any:
        return _rounded(self.to_float(tensor), math.floor)

    def ceil(self, _session: Session, _original: None, tensor: Tensor) -> Any:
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
        if type(value) is SymBool:
            flag: Any = value.node
            value = SymInt(flag.sym_ite(flag.wrap(1), flag.wrap(0)))
        return as_python_number(value)


def _rounded(number: Any, rounding: Callable[[Any], Any]) -> Any:
    """Python's integers have no limit, and it raises for NaN. Those cases are left to it."""
    if type(number) is not SymFloat:
        return rounding(number) if type(number) is float else number
    fits = (number > -(2.0**62)) & (number < 2.0**62)
    return rounding(number if presumed(fits) else float(number))


def _type(*args: Any) -> Any:
    if len(args) == 1:
        kind = type(args[0])
        return kind._eager_type if issubclass(kind, Traced) else PLAIN_KINDS.get(kind, kind)
    # A new class takes its module from the caller's globals, unless it is told.
    name, bases, members = args
    return type(name, bases, {"__module__": sys._getframe(1).f_globals.get("__name__"), **members})


def _operator_patches() -> Iterator[Patch]:
    """Where PyTorch's symbolic numbers do not act as Python's."""
    yield Patch(SymInt, "__hash__", _on_the_value(hash))
    yield Patch(SymFloat, "__pow__", _power)
    for kind in (SymInt, SymFloat, SymBool):
        yield Patch(kind, "__format__", _on_the_value(format))
    for kind in (SymInt, SymFloat):
        yield Patch(kind, "__floordiv__", _floor_division(swapped=False))
        yield Patch(kind, "__rfloordiv__", _floor_division(swapped=True))


def _value_of(number: Any) -> Any:
    return PLAIN_KINDS[type(number)](number) if type(number) in PLAIN_KINDS else number


def _on_the_value(builtin: Original) -> Original:
    def replacement(_session: Session, original: Original, number: Any, *args: Any) -> Any:
        return builtin(_value_of(number), *args) if is_python_number(number) else original(number, *args)

    return replacement


def _power(_session: Session, original: Original, base: Any, exponent: Any) -> Any:
    """PyTorch refuses a negative base, which is only a trouble for a fractional exponent."""
    return base.__float_pow__(float(exponent)) if type(exponent) is int else original(base, exponent)


def _floor_division(*, swapped: bool) -> Original:
    """PyTorch takes the floor of the rounded quotient. That is Python's answer only for a whole divisor."""

    def replacement(_session: Session, original: Original, number: Any, other: Any) -> Any:
        dividend, divisor = (other, number) if swapped else (number, other)
        fractional = isinstance(divisor, SymFloat) or (isinstance(divisor, float) and not divisor.is_integer())
        if fractional and isinstance(dividend, (int, float, *SYMBOLIC_TYPES)):
            return _value_of(dividend) // _value_of(divisor)
        return original(number, other)

    return replacement
