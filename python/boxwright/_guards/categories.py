"""Sorts objects by the sort of state that they have, going by the class written in C that it is built on.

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
from boxwright._guards.code_kinds import is_trusted_class
from boxwright._torch.state import STATELESS_TYPES, TensorBase
from boxwright._values.absent import ABSENT


class Category(enum.Enum):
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


class Classification(NamedTuple):
    category: Category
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
    *(types.UnionType, slice, np.ufunc, type(np.mean), struct.Struct, json.scanner.make_scanner),
    *(type(vars(collections.namedtuple("Pair", "a"))["a"]), *GETTERS, *STATELESS_TYPES),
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
_CATEGORIES: list[tuple[Any, Category]] = [
    (TensorBase, Category.TENSOR),
    (type, Category.CLASS),
    (types.ModuleType, Category.MODULE),
    (types.FunctionType, Category.FUNCTION),
    (tuple(PARTS), Category.WRAPPER),
    (dict, Category.DICT),
    ((list, tuple), Category.SEQUENCE),
    ((set, frozenset, collections.deque), Category.COLLECTION),
    (_VIEWS, Category.VIEW),
    ((np.ndarray, bytearray, memoryview, array.array), Category.BUFFER),
    ((*SCALARS, *_VALUES), Category.CONSTANT),
    (_WITHOUT_STATE, Category.FIXED),
    (BaseException, Category.PLAIN),
]
_NATIVE_MEMBERS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_IMMUTABLE = 1 << 8

_classified: dict[int, Classification] = {}


def names_in(*lines: str) -> frozenset[str]:
    """For long tables of names."""
    return frozenset(" ".join(lines).split())


def classify(value: object) -> Classification:
    return _classified.get(id(type(value))) or classify_instances(type(value))


def classify_instances(itself: type) -> Classification:
    if id(itself) not in _classified:
        base = _native_base(itself)
        _classified[id(itself)] = Classification(
            _category(itself, base), base, not itself.__flags__ & _IMMUTABLE, itself
        )
    return _classified[id(itself)]


def forget_classifications() -> None:
    """A class may be all that keeps a model alive."""
    _classified.clear()


def class_attribute(kind: type, name: str) -> Any:
    """As it is stored in `kind` or a base, before any descriptor acts."""
    return _native.class_attribute(kind, name, ABSENT)


def borrowed_method(value: object, name: str) -> Any:
    """The special method `name`, bound, if a Python class has put something written in C there. Otherwise None.

    `__getattr__ = dict.get` is one, and so is any method of a class that Cython has compiled.
    """
    kind = type(value)
    method = class_attribute(kind, name)
    if method is ABSENT or method is None or type(method) is types.FunctionType or not classify(value).is_mutable:
        return None
    if method is class_attribute(classify(value).base, name) or classify(value).category in (
        Category.TENSOR,
        Category.FIXED,
    ):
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


def _category(itself: type, base: type) -> Category:
    category = next((category for kinds, category in _CATEGORIES if issubclass(base, kinds)), None)
    if category is None:
        category = (
            Category.PLAIN
            if base in _UNDERSTOOD
            else Category.FIXED
            if _has_no_state(itself, base)
            else Category.FOREIGN
        )
    if itself is base:
        return category
    if category is Category.CONSTANT or enum.Enum in itself.__mro__:
        return Category.MEMBER
    return Category.FIXED if category in (Category.PLAIN, Category.FOREIGN) and is_trusted_class(itself) else category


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
    return classify(value).category is Category.CONSTANT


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
    while classify(view).category is Category.VIEW:
        view = mapping_behind(view)
    return view


def items_of(container: Any) -> tuple[Any, ...]:
    """As they are stored. For a dict, its keys."""
    return tuple(classify(container).base.__iter__(container))
