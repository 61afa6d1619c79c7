"""Gives each object that outlives the call a guard, at the moment when the model's code first gets hold of it.

Such an object is *old*. Watched code can only get one from another, by a read that is seen here. So an object without a
guard was made within the call, and what is read from it or written to it is of no concern.
"""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Hashable
from typing import Any

import torch

from boxwright import _native
from boxwright._guards.categories import (
    MEMOISED,
    PARTS,
    SCALARS,
    Category,
    class_attribute,
    classify,
    classify_instances,
    is_constant,
    mapping_behind,
    names_in,
)
from boxwright._guards.guards import Guard, Guards, form_of
from boxwright._torch.dispatch import without_torch_function
from boxwright._torch.patching import behind_dispatcher
from boxwright._values.absent import ABSENT

Fetch, Check = _native.Fetch, _native.Check

_OPERATORS = names_in("add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor or")
_PROTOCOLS = names_in(
    "abs array array_function array_ufunc bool bytes call ceil class class_getitem complex contains delattr delete",
    "delitem dir enter eq exit float floor format fspath ge get getattr getattribute getitem getstate gt hash index",
    "init instancecheck int invert iter le len length_hint lt missing ne neg new next pos reduce reduce_ex repr",
    "reversed round set setattr setitem str subclasscheck torch_dispatch torch_function trunc",
)
# What Python looks up in a class without being told to.
_SPECIAL_NAMES = tuple(
    sys.intern(f"__{name}__")
    for name in (*_PROTOCOLS, *(prefix + name for name in _OPERATORS for prefix in ("", "r", "i")))
)
# An instruction or a call shows each use of these.
_NOT_OF_VALUES = names_in(
    "__call__ __class__ __class_getitem__ __contains__ __delattr__ __delete__ __delitem__ __dir__ __enter__ __exit__",
    "__get__ __getattr__ __getattribute__ __getitem__ __getstate__ __init__ __missing__ __new__ __reduce__",
    "__reduce_ex__ __set__ __setattr__ __setitem__ __torch_dispatch__ __torch_function__",
)
_BY_IDENTITY = (Category.FIXED, Category.MEMBER, Category.CLASS, Category.MODULE, Category.BUFFER)


def bound_object(builtin: types.BuiltinFunctionType) -> Any:
    """The object that `builtin` is a method of, or ABSENT."""
    owner = builtin.__self__
    member = class_attribute(type(owner), builtin.__name__)
    is_method = member is not ABSENT and type(owner) is not types.ModuleType and owner is not None
    return (
        owner
        if is_method and (classify(owner).category is not Category.CLASS or builtin.__name__ != "__new__")
        else ABSENT
    )


def unless_failed(function: Callable[[Any], Any], value: object) -> Any:
    try:
        return function(value)
    except Exception:
        return ABSENT


class Routes:
    def __init__(self) -> None:
        self._guards: list[Guard] = []
        self._numbers: dict[int, int] = {}  # Of each old object's guard, by its id.
        self._kept: list[object] = []  # Keeps those ids from being reused.
        self._done: set[tuple[int, Hashable]] = set()
        self._classes: dict[int, type] = {}  # Those whose special methods are guarded.
        self._forms: dict[int, object] = {}
        self._modules: list[int] = []
        self._locks: set[int] = set()
        self.functions: dict[int, list[types.FunctionType]] = {}  # The old ones, by the id of their code.
        # By a class's id, the special methods that C may call on a value, and that may be borrowed.
        self.borrowed: dict[int, list[str]] = {}
        self.memory: set[int] = set()  # The ids of what owns the memory of the old arrays.
        self.unguarded: set[tuple[int, Any]] = set()  # The places of caches, each as its container's id and its key.

    def guards(self, catches: bool) -> Guards:
        return Guards(self._guards, self._forms, self._modules, list(self._locks), catches)

    def forget(self) -> None:
        self._guards, self._kept, self._done, self._classes, self.functions = [], [], set(), {}, {}
        self._numbers.clear()

    def is_old(self, value: object) -> bool:
        return id(value) in self._numbers

    def label_of(self, value: object) -> str:
        return self._guards[self._numbers[id(value)]].label

    def is_first(self, owner: object, what: Hashable) -> bool:
        """True once for each thing about an old object. A later read finds the same, or what the call itself wrote."""
        number = self._numbers.get(id(owner))
        if number is None or (number, what) in self._done:
            return False
        self._done.add((number, what))
        return True

    def is_done(self, owner: object, what: Hashable) -> bool:
        return (self._numbers.get(id(owner)), what) in self._done

    def reads_of(self, owner: object) -> set[Hashable]:
        number = self._numbers[id(owner)]
        return {what for each, what in self._done if each == number}

    def root(self, value: object, label: str) -> None:
        """Makes `value` old, though no route leads to it."""
        if id(value) not in self._numbers:
            self._add(Fetch.constant, 0, value, value, label)

    def pin(self, value: object) -> None:
        """For code that depends on which object this is."""
        if self.is_first(value, "identity"):
            self.check(value, Check.identical, value)

    def hold(self, lock: object) -> None:
        self._locks.add(self._numbers[id(lock)])

    def check(self, owner: object, check: _native.Check, expected: object) -> None:
        number = self._numbers[id(owner)]
        self._guards.append(Guard(Fetch.source, number, None, check, expected, self._guards[number].label))

    def read(self, owner: object, fetch: _native.Fetch, operand: object, value: object, name: object = None) -> None:
        """Guards that fetching from `owner`, which is old, gives `value` or its like."""
        if self.unguarded and fetch in (Fetch.entry, Fetch.item) and (id(owner), operand) in self.unguarded:
            self.pin(owner)
            return
        number = self._numbers[id(owner)]
        self._add(fetch, number, operand, value, name if type(name) is str else self._guards[number].label)

    def read_presence(self, mapping: dict[Any, Any], key: Hashable) -> None:
        if (id(mapping), key) in self.unguarded:
            return
        check = Check.present if dict.__contains__(mapping, key) else Check.identical
        label = key if type(key) is str else self.label_of(mapping)
        self._guards.append(Guard(Fetch.entry, self._numbers[id(mapping)], key, check, ABSENT, label))

    def read_items(self, owner: object, listing: Callable[[Any], tuple[Any, ...]], items: tuple[Any, ...]) -> None:
        """As `read`, for a tuple that is made anew each time."""
        number, label = self._numbers[id(owner)], self.label_of(owner)
        if is_constant(items):
            self._guards.append(Guard(Fetch.call, number, listing, Check.equal, items, label))
            return
        self._guards.append(Guard(Fetch.call, number, listing, Check.nothing, None, label))
        source = len(self._guards) - 1
        self._guards.append(Guard(Fetch.source, source, None, Check.length, len(items), label))
        for index, item in enumerate(items):
            self._add(Fetch.item, source, index, item, label)

    def special_methods(self, kind: type) -> None:
        """Python calls these from C, with no instruction to show for it."""
        if id(kind) in self._classes:
            return
        self._classes[id(kind)] = kind
        if not classify_instances(kind).is_mutable or classify_instances(kind).category in (
            Category.FIXED,
            Category.TENSOR,
        ):
            return
        self.root(kind, kind.__name__)
        methods = tuple([self._without_patch(class_attribute(kind, name)) for name in _SPECIAL_NAMES])
        self.check(kind, Check.methods, (kind.__mro__, _SPECIAL_NAMES, methods))
        for name, method in zip(_SPECIAL_NAMES, methods, strict=True):
            if method is not ABSENT and classify(method).category not in (Category.FIXED, Category.CONSTANT):
                self.root(method, name)
        base = classify_instances(kind).base
        self.borrowed[id(kind)] = [
            name
            for name, method in zip(_SPECIAL_NAMES, methods, strict=True)
            if name not in _NOT_OF_VALUES
            and type(method) is not types.FunctionType
            and method is not class_attribute(base, name)
        ]

    def entered(self, function: types.FunctionType) -> None:
        """What a function holds is read only if it runs."""
        if not self.is_first(function, "entered"):
            return
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, name):
                self.read(function, Fetch.attribute, name, defaults, function.__name__)
                if self.is_old(defaults):
                    listing = _values_of if type(defaults) is dict else tuple
                    self.read_items(defaults, listing, listing(defaults))
        self.root(function.__globals__, function.__name__)
        if cells := function.__closure__:
            self.read(function, Fetch.attribute, "__closure__", cells)
            for index, name in enumerate(function.__code__.co_freevars):
                self.read(cells, Fetch.item, index, cells[index], name)

    def _without_patch(self, value: object) -> object:
        """The guards are checked when no patch is in place."""
        hidden, replacement = behind_dispatcher(value)
        if replacement is not None:
            self.root(replacement, "an adapter")
        return value if hidden is value else self._without_patch(hidden)

    def _add(self, fetch: _native.Fetch, source: int, operand: object, value: Any, label: str) -> None:
        guards = self._guards
        if type(value) is types.FunctionType or type(value) is staticmethod:
            value = self._without_patch(value)
        if value is ABSENT or type(value) in SCALARS or is_constant(value):
            check = Check.identical if value is ABSENT or value is None or type(value) is bool else Check.equal
            guards.append(Guard(fetch, source, operand, check, value, label))
            return
        if id(value) in self._numbers:
            guards.append(Guard(fetch, source, operand, Check.alias, self._numbers[id(value)], label))
            return

        kind = classify(value)
        is_bound = type(value) is types.BuiltinFunctionType and bound_object(value) is not ABSENT
        self._numbers[id(value)] = len(guards)
        self._kept.append(value)
        if kind.category in _BY_IDENTITY and not is_bound:
            guards.append(Guard(fetch, source, operand, Check.identical, value, label))
        else:
            guards.append(Guard(fetch, source, operand, Check.instance, kind.itself, label))
        self._follow(value, ("__name__", "__self__") if is_bound else ())

    def _follow(self, value: Any, parts: tuple[str, ...]) -> None:
        """Reads what Python may get from `value` without an instruction."""
        category, base, _, itself = classify(value)
        number = self._numbers[id(value)]
        if category is Category.TENSOR:
            with without_torch_function():
                self._forms[number] = form_of(value)
        elif category is Category.FUNCTION:
            self.check(value, Check.function, (value.__code__, value.__globals__))
            self.functions.setdefault(id(value.__code__), []).append(value)
        elif category is Category.BUFFER:
            self.memory.add(id(memory_owner(value)))
        elif category is Category.VIEW:
            self.read(value, Fetch.call, mapping_behind, mapping_behind(value))
        elif category is Category.WRAPPER:
            parts = next(names for wrapper, names in PARTS.items() if issubclass(base, wrapper))
        elif base is MEMOISED:
            parts = ("__wrapped__",)
        elif class_attribute(itself, "_boxwright_compiled") is True:
            self.read(value, Fetch.call, compiled_target, compiled_target(value))
        elif torch.nn.Module in itself.__mro__:
            self._modules.append(number)
        for name in parts:
            self.read(value, Fetch.attribute, name, unless_failed(functools.partial(_attribute, name), value))
        self.special_methods(itself)


def compiled_target(compiled: Any) -> Any:
    return compiled._boxwright_engine.target


def memory_owner(buffer: Any) -> object:
    while (owner := getattr(buffer, "obj" if type(buffer) is memoryview else "base", None)) is not None:
        buffer = owner
    return buffer


def _attribute(name: str, owner: object) -> Any:
    return getattr(owner, name)


def _values_of(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    return (*mapping, *mapping.values())
