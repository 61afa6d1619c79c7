"""What kind of state an object has, going by the class written in C that it is built on.

Objects here may be anyone's, so nothing asks them a question that their own code could answer: not even `isinstance`.
"""

from __future__ import annotations

import _thread
import array
import collections
import contextvars
import datetime
import decimal
import enum
import functools
import gc
import json.scanner
import operator
import re
import struct
import types
import typing
import weakref
from typing import Any, NamedTuple

import numpy as np
import torch

from boxwright import _native
from boxwright._guards.roles import is_trusted_class


class _Absent:
    def __repr__(self) -> str:
        return "nothing"


ABSENT: Any = _Absent()


class Nature(enum.Enum):
    CONSTANT = enum.auto()  # It never changes, and another of the same value would do.
    FIXED = enum.auto()  # It has no state that watched code reads, and only the very same one will do.
    MEMBER = enum.auto()  # A constant with attributes, such as a member of an enum.
    TENSOR = enum.auto()
    CLASS = enum.auto()
    MODULE = enum.auto()
    FUNCTION = enum.auto()
    WRAPPER = enum.auto()  # It calls what it holds, as a bound method does.
    DICT = enum.auto()
    SEQUENCE = enum.auto()
    COLLECTION = enum.auto()  # A set or a deque.
    VIEW = enum.auto()  # Of a dict.
    BUFFER = enum.auto()
    PLAIN = enum.auto()  # All its state is in its attributes, or is understood for its class alone.
    FOREIGN = enum.auto()  # It may hold anything.


class Kind(NamedTuple):
    nature: Nature
    base: Any  # The class written in C.
    is_mutable: bool  # Whether the class's own attributes can be set.
    itself: type  # Keeps its id from being reused.


MEMOISED = type(functools.cache(id))
LOCKS = (_thread.LockType, _thread.RLock)
GETTERS = (operator.attrgetter, operator.itemgetter, operator.methodcaller)
# The attributes that each of these calls, or passes on.
PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.MethodWrapperType: ("__name__", "__objclass__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
}
SCALARS = frozenset((type(None), bool, int, float, complex, str, bytes, type(...), type(NotImplemented)))
_VALUES = (
    *(range, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta, datetime.timezone, re.Pattern),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.qscheme, torch.finfo, torch.iinfo),
    *(np.number, np.bool_, np.dtype),
)
_WITHOUT_STATE = (
    *(types.BuiltinFunctionType, types.MethodDescriptorType, types.ClassMethodDescriptorType, types.CodeType),
    *(types.WrapperDescriptorType, types.GetSetDescriptorType, types.MemberDescriptorType, types.GenericAlias),
    *(
        types.UnionType,
        slice,
        np.ufunc,
        torch._C.DispatchKeySet,
        type(np.mean),
        struct.Struct,
        json.scanner.make_scanner,
        torch.ScriptFunction,
    ),
    *(type(vars(collections.namedtuple("Pair", "a"))["a"]), *GETTERS),
)
_UNDERSTOOD = (
    *(object, types.SimpleNamespace, types.CellType, _thread._local, contextvars.ContextVar, contextvars.Token),
    *(weakref.ref, *weakref.ProxyTypes, MEMOISED, super, *LOCKS),
)
_VIEWS = (
    types.MappingProxyType,
    *(
        type(getattr(kind(), view)())
        for kind in (dict, collections.OrderedDict)
        for view in ("keys", "values", "items")
    ),
)
# The first that fits counts.
_NATURES: list[tuple[Any, Nature]] = [
    (torch._C.TensorBase, Nature.TENSOR),
    (type, Nature.CLASS),
    (types.ModuleType, Nature.MODULE),
    (types.FunctionType, Nature.FUNCTION),
    (tuple(PARTS), Nature.WRAPPER),
    (dict, Nature.DICT),
    ((list, tuple), Nature.SEQUENCE),
    ((set, frozenset, collections.deque), Nature.COLLECTION),
    (_VIEWS, Nature.VIEW),
    ((np.ndarray, bytearray, memoryview, array.array), Nature.BUFFER),
    ((*SCALARS, *_VALUES), Nature.CONSTANT),
    (_WITHOUT_STATE, Nature.FIXED),
    (BaseException, Nature.PLAIN),
]
_NATIVE_MEMBERS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_IMMUTABLE = 1 << 8

_kinds: dict[int, Kind] = {}


def names_in(*lines: str) -> frozenset[str]:
    """For long tables of names."""
    return frozenset(" ".join(lines).split())


def kind_of(value: object) -> Kind:
    return _kinds.get(id(type(value))) or kind_of_instances(type(value))


def kind_of_instances(itself: type) -> Kind:
    if id(itself) not in _kinds:
        base = _native_base(itself)
        _kinds[id(itself)] = Kind(_nature(itself, base), base, not itself.__flags__ & _IMMUTABLE, itself)
    return _kinds[id(itself)]


def forget_kinds() -> None:
    """A class may be all that keeps a model alive."""
    _kinds.clear()


def class_attribute(kind: type, name: str) -> Any:
    """As it is stored in `kind` or a base, before any descriptor acts."""
    return _native.class_attribute(kind, name, ABSENT)


def borrowed_method(value: object, name: str) -> Any:
    """The special method `name`, bound, if a Python class has put something written in C there. Otherwise None.

    `__getattr__ = dict.get` is one, and so is any method of a class that Cython has compiled.
    """
    kind = type(value)
    method = class_attribute(kind, name)
    if method is ABSENT or method is None or type(method) is types.FunctionType or not kind_of(value).is_mutable:
        return None
    if method is class_attribute(kind_of(value).base, name) or kind_of(value).nature in (Nature.TENSOR, Nature.FIXED):
        return None
    bind = class_attribute(type(method), "__get__")
    if type(bind) is types.FunctionType:
        return None  # That is watched, and so is what it gives.
    return method if bind is ABSENT else bind(method, value, kind)


def _native_base(kind: Any) -> type:
    while kind is not object and not _is_native(kind):
        kind = kind.__base__
    return object if kind is typing.Generic else kind


def _is_native(kind: type) -> bool:
    members = vars(kind)
    return (
        bool(kind.__flags__ & _IMMUTABLE)
        or type(members.get("__init__")).__name__ == "instancemethod"  # pybind11's.
        or (type(new := members.get("__new__")) is types.BuiltinFunctionType and new.__self__ is kind)
        or any(type(member) in _NATIVE_MEMBERS and member.__objclass__ is kind for member in members.values())
    )


def _nature(itself: type, base: type) -> Nature:
    nature = next((nature for kinds, nature in _NATURES if issubclass(base, kinds)), None)
    if nature is None:
        nature = (
            Nature.PLAIN if base in _UNDERSTOOD else Nature.FIXED if _has_no_state(itself, base) else Nature.FOREIGN
        )
    if itself is base:
        return nature
    if nature is Nature.CONSTANT or enum.Enum in itself.__mro__:
        return Nature.MEMBER
    return Nature.FIXED if nature in (Nature.PLAIN, Nature.FOREIGN) and is_trusted_class(itself) else nature


def _has_no_state(itself: type, base: type) -> bool:
    """A function or an enum of an extension's, or a part of a type annotation."""
    is_function = base.__name__ in ("cython_function_or_method", "instancemethod", "nb_func", "nb_method")
    return is_function or "__members__" in vars(itself) or base.__module__ == "typing"


def is_constant(value: Any) -> bool:
    """A tuple of constants is one too."""
    kind = type(value)
    if kind is tuple or kind is frozenset or kind is torch.Size:
        return all(map(is_constant, value))
    if kind is slice:
        return is_constant((value.start, value.stop, value.step))
    return kind_of(value).nature is Nature.CONSTANT


def are_equal(first: Any, second: Any) -> bool:
    """Whether two constants would compute the same: 1, 1.0 and True differ, as do 0.0 and -0.0."""
    kind = type(first)
    if kind is not type(second):
        return False
    if kind is tuple or kind is torch.Size:
        is_as_long = len(first) == len(second)
        return is_as_long and (all(map(operator.is_, first, second)) or all(map(are_equal, first, second)))
    if kind is frozenset:
        return are_equal(tuple(first), tuple(second))
    if kind is str or kind is int or kind is bytes:
        return bool(first == second)
    return repr(first) == repr(second) and bool(first == second or first != first)


def mapping_behind(view: object) -> Any:
    (mapping,) = gc.get_referents(view)
    return mapping


def dict_behind(view: object) -> Any:
    """A proxy may also stand before a mapping that is written in Python."""
    while kind_of(view).nature is Nature.VIEW:
        view = mapping_behind(view)
    return view


def items_of(container: Any) -> tuple[Any, ...]:
    """As they are stored. For a dict, its keys."""
    return tuple(kind_of(container).base.__iter__(container))
