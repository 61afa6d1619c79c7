"""What the model's own code calls in the place of Python's builtins, so that sizes stay symbolic."""

from __future__ import annotations

import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from boxwright._capture.new_tensors import legacy_constructors
from boxwright._capture.session import Traced
from boxwright._guards.code_kinds import is_boxwright
from boxwright._torch.symbols import PLAIN_KINDS, SYMBOLIC_TYPES, as_python_number, presumed


def _extreme(original: Callable[..., Any], symbolic: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """min or max as an expression. The builtins compare, which would tie the program to the outcome."""

    def replacement(*args: Any, **options: Any) -> Any:
        if options or not args:
            return original(*args, **options)
        items = list(args[0]) if len(args) == 1 else list(args)
        one_kind = any(
            all(isinstance(item, kind) for item in items) for kind in ((int, torch.SymInt), (float, torch.SymFloat))
        )
        if one_kind and any(isinstance(item, SYMBOLIC_TYPES) for item in items):
            return functools.reduce(symbolic, items)
        return original(items)

    return replacement


def _len(value: Any, /) -> Any:
    if issubclass(type(value), Traced) and value.dim():
        return value.shape[0]
    method = next((vars(kind)["__len__"] for kind in type(value).__mro__ if "__len__" in vars(kind)), None)
    if not isinstance(method, types.FunctionType):
        return len(value)
    # The builtin would ask for the value of a size that the method returns.
    length = method(value)
    if isinstance(length, torch.SymInt) and presumed(length >= 0):
        return as_python_number(length)
    if (length := operator.index(length)) < 0:
        raise ValueError("__len__() should return >= 0")
    return length


def _isinstance(value: Any, kinds: Any, /) -> bool:
    return isinstance(value, kinds) or (type(value) in PLAIN_KINDS and isinstance(PLAIN_KINDS[type(value)](), kinds))


def plain_type(*args: Any) -> Any:
    """`type`, for which a size is a number."""
    if len(args) == 1:
        kind = type(args[0])
        return kind._eager_type if issubclass(kind, Traced) else PLAIN_KINDS.get(kind, kind)
    # A new class takes its module from the caller's globals, unless it is told.
    name, bases, members = args
    caller = sys._getframe(1)
    while caller.f_back and is_boxwright(caller.f_code.co_filename):
        caller = caller.f_back
    return type(name, bases, {"__module__": caller.f_globals.get("__name__"), **members})


SYMBOLIC_BUILTINS: dict[Any, Callable[..., Any]] = {
    min: _extreme(min, torch.sym_min),
    max: _extreme(max, torch.sym_max),
    len: _len,
    isinstance: _isinstance,
    **legacy_constructors(),
}
