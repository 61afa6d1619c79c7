"""Everything that a model's Python code can read, so that a change to any of it is noticed.

A snapshot walks attributes, containers, hooks, closures, and the globals and class attributes that the model's code
names. It gives a *signature*, equal for two states that would be captured alike, and a quick test of whether anything
was assigned since. Code and objects of PyTorch itself and of the standard library are not looked into.
"""

from __future__ import annotations

import argparse
import collections
import functools
import itertools
import operator
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from boxwright import _native
from boxwright._structure import CONSTANT_TYPES, constant_identity
from boxwright._tensors import PLAIN_TYPES, is_strided, kind_of

_TRUSTED_PACKAGES = {*sys.stdlib_module_names, "torch", "numpy", "boxwright"}
_OPEN_TYPES = (torch.nn.Module, types.SimpleNamespace, argparse.Namespace)
_IMPLICIT_NAMES = ("forward", "__call__", "__getattr__", "__getitem__", "__iter__", "__len__", "__enter__")
_ABSENT = object()
# Adapters add classes that no capture is allowed to touch.
UNWATCHED_TYPES: set[type] = set()
_MEMOISED = type(functools.cache(id))


class _Same:
    """Stands in a signature for an object that is only ever itself."""

    def __init__(self, target: object) -> None:
        self.target = target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.target is self.target

    def __hash__(self) -> int:
        return id(self.target)


def _is_trusted(module_name: object) -> bool:
    return isinstance(module_name, str) and module_name.partition(".")[0] in _TRUSTED_PACKAGES


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _names_in(code: types.CodeType) -> Iterable[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) in PLAIN_TYPES and is_strided(tensor)


class Snapshot:
    def __init__(self, root: object) -> None:
        self.tensors: list[Tensor] = []
        self.functions: list[types.FunctionType] = []  # Those that were looked into.
        self.namespaces: dict[int, dict[str, Any]] = {}  # Their globals.
        self.memoised: list[Any] = []  # Functions under `functools.cache`, whose contents cannot be seen.

        self._dicts: list[dict[Any, Any]] = []
        self._collections: list[Any] = []  # Lists, sets and deques.
        self._cells: list[types.CellType] = []
        self._entries: list[tuple[Any, str]] = []  # Of globals, modules and classes: only the names that code uses.
        self._arrays: list[Any] = []

        self._tokens: list[object] = []
        self._numbers: dict[int, int] = {}
        self._objects: list[Any] = []  # Keeps the ids above from being reused.
        self._labels: list[str] = []
        self._names = dict.fromkeys(_IMPLICIT_NAMES)
        self._owners: list[Any] = []
        self._queue: collections.deque[tuple[str, object]] = collections.deque([("the model", root)])
        hooks = vars(torch.nn.modules.module)
        self._queue.extend((name, value) for name, value in hooks.items() if name.startswith("_global_forward"))
        while self._queue:
            label, value = self._queue.popleft()
            self._labels.append(label)
            self._tokens.append(self._visit(value))

        self.signature = tuple(self._tokens)
        self.modules = {id(value): value for value in self._objects if issubclass(type(value), torch.nn.Module)}
        self._placed = list(filter(_is_plain, self.tensors))
        self._sized = [*self._collections, *map(vars, filter(_is_class, self._owners))]
        self._imported = [vars(owner) for owner in self._owners if not _is_class(owner)]
        self._imported_sizes = list(map(len, self._imported))
        # An OrderedDict keeps its order apart from its entries.
        self._ordered = [*self._collections, *(d for d in self._dicts if len(d) > 1 and type(d) is not dict)]
        self._held, self._values = self._observe_objects(), self._observe_values()
        self._copies = [(container, _copy_of(container)) for container in (*self._dicts, *self._collections)]
        self._dict_watch = _native.DictWatch(self._dicts)
        self._cell_contents = list(map(_contents, self._cells))
        self._entry_values = self._observe_entries()

    def is_current(self) -> bool:
        """Whether nothing was assigned since. Writes inside tensors do not count."""
        return self.is_intact() and list(map(len, self._imported)) == self._imported_sizes

    def is_intact(self) -> bool:
        """As `is_current`, but a Python module may have gained names, as one that imports lazily does."""
        try:
            return (
                self._dict_watch.unchanged()
                and self._values == self._observe_values()
                and all(map(operator.is_, self._held, self._observe_objects()))
            )
        except RuntimeError:  # Another thread is changing a container.
            return False

    def first_difference(self, signature: tuple[object, ...]) -> str | None:
        """The name of something that differs from another state in a way that matters, if anything does."""
        for label, mine, theirs in zip(self._labels, self._tokens, signature, strict=False):
            if mine != theirs:
                return label
        return None

    def restore(self) -> None:
        """Undoes every assignment made since."""
        for container, items in self._copies:
            now = _copy_of(container)
            if len(now) != len(items) or not all(map(operator.is_, now, items)):
                container.clear()
                if isinstance(container, dict):
                    container.update(zip(items[::2], items[1::2], strict=True))
                else:
                    (container.update if isinstance(container, set) else container.extend)(items)
        for cell, value in zip(self._cells, self._cell_contents, strict=True):
            if value is not _ABSENT:
                cell.cell_contents = value
        for (owner, name), value in zip(self._entries, self._entry_values, strict=True):
            if _mapping(owner).get(name, _ABSENT) is not value:
                (operator.setitem if isinstance(owner, dict) else setattr)(owner, name, value)

    def _observe_entries(self) -> list[object]:
        return [_mapping(owner).get(name, _ABSENT) for owner, name in self._entries]

    def _observe_objects(self) -> list[object]:
        return [
            *itertools.chain.from_iterable(self._ordered),
            *map(_contents, self._cells),
            *self._observe_entries(),
        ]

    def _observe_values(self) -> list[object]:
        return [
            *map(len, self._sized),
            *map(Tensor.is_contiguous, self._placed),
            *map(operator.attrgetter("shape", "dtype"), self._placed),
            *(array.tobytes() for array in self._arrays),
        ]

    def _visit(self, value: Any) -> object:
        """The token for `value`. What it holds is queued."""
        if isinstance(value, CONSTANT_TYPES):
            return constant_identity(value)
        if isinstance(value, (tuple, frozenset)):
            self._queue.extend((self._labels[-1], item) for item in value)
            return type(value), len(value)
        if id(value) in self._numbers:
            return self._numbers[id(value)]
        self._numbers[id(value)] = len(self._objects)
        self._objects.append(value)

        if hasattr(type(value), "_boxwright_compiled"):
            self._queue.append((self._labels[-1], value._boxwright_engine.target))
            return type(value)
        if type(value) in UNWATCHED_TYPES:
            return type(value)
        if isinstance(value, Tensor):
            self.tensors.append(value)
            return kind_of(value), _is_plain(value) and (value.shape, value.is_contiguous())
        if type(value).__module__ == "numpy" and hasattr(value, "tobytes"):
            self._arrays.append(value)
            return str(value.dtype), value.shape, value.tobytes()
        if isinstance(value, (type, types.ModuleType)):
            self._visit_owner(value)
            return _Same(value)
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
            return _Same(value.__code__), _Same(value.__globals__)
        for wrapper, parts in _WRAPPERS.items():
            if isinstance(value, wrapper):
                self._queue.extend((self._labels[-1], getattr(value, part)) for part in parts)
                if wrapper is _MEMOISED:
                    self.memoised.append(value)
                return wrapper
        return self._visit_object(value)

    def _visit_object(self, value: Any) -> object:
        label = self._labels[-1]
        is_open = isinstance(value, _OPEN_TYPES) or not _is_trusted(type(value).__module__) or _is_hook(value)
        if isinstance(value, dict):
            self._dicts.append(value)
            for key, item in list(value.items()):
                self._queue.extend(((label, key), (key if isinstance(key, str) else label, item)))
        elif isinstance(value, (list, set, collections.deque)):
            self._collections.append(value)
            self._queue.extend((label, item) for item in list(value))
        elif not is_open or not (hasattr(value, "__dict__") or hasattr(value, "__slots__")):
            return _Same(value)

        if is_open:
            self._queue.append((label, type(value)))
            if isinstance(getattr(value, "__dict__", None), dict):
                self._queue.append((label, value.__dict__))
            for kind in type(value).__mro__:
                for name, member in vars(kind).items():
                    if isinstance(member, types.MemberDescriptorType) and not name.startswith("__"):
                        self._watch(_Slots(value), name)
        return type(value), len(value) if isinstance(value, (dict, list, set, collections.deque)) else None

    def _visit_function(self, function: types.FunctionType) -> None:
        # A decorator of PyTorch's holds the user's function in its closure.
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self._cells.append(cell)
            self._queue.append((name, _contents(cell)))
        if _is_trusted(function.__globals__.get("__name__")):
            return
        self._queue.extend((function.__name__, item) for item in (function.__defaults__, function.__kwdefaults__))
        self.functions.append(function)
        self.namespaces[id(function.__globals__)] = function.__globals__
        for name in dict.fromkeys(_names_in(function.__code__)):
            self._watch(function.__globals__, name)
            if name not in self._names:
                self._names[name] = None
                for owner in self._owners:
                    self._watch(owner, name)

    def _visit_owner(self, owner: type | types.ModuleType) -> None:
        if _is_trusted(owner.__module__ if isinstance(owner, type) else owner.__name__):
            return
        self._owners.append(owner)
        for name in self._names:
            self._watch(owner, name)
        if isinstance(owner, type):
            self._queue.extend((base.__name__, base) for base in owner.__bases__)

    def _watch(self, owner: Any, name: str) -> None:
        value = _mapping(owner).get(name, _ABSENT)
        if value is not _ABSENT and name not in ("__dict__", "__annotations__"):
            self._entries.append((owner, name))
            self._queue.append((name, value))


class _Slots:
    """An object's `__slots__`, as an owner of named entries."""

    def __init__(self, target: object) -> None:
        object.__setattr__(self, "target", target)

    def get(self, name: str, default: object) -> object:
        return getattr(self.target, name, default)  # type: ignore[attr-defined]

    def __setattr__(self, name: str, value: object) -> None:
        object.__setattr__(self.target, name, value)  # type: ignore[attr-defined]


_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    _MEMOISED: ("__wrapped__",),
}


def _is_class(owner: object) -> bool:
    return isinstance(owner, type)


def _is_hook(value: object) -> bool:
    """PyTorch's pruning and weight norms are callable objects with settings."""
    return type(value).__module__.startswith("torch.nn.utils")


def _mapping(owner: Any) -> Mapping[str, Any]:
    mapping: Mapping[str, Any] = owner if isinstance(owner, (dict, _Slots)) else vars(owner)  # type: ignore[assignment]
    return mapping


def _copy_of(container: Any) -> list[Any]:
    return list(itertools.chain.from_iterable(container.items()) if isinstance(container, dict) else container)
