"""An estimate of what a model's code can reach, made without running it.

It serves to find a model's modules and tensors, and to name them. No guard rests on it.
"""

from __future__ import annotations

import collections
import contextlib
import types
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from boxwright import _native
from boxwright._guards.categories import (
    MEMOISED,
    PARTS,
    Category,
    class_attribute,
    classify,
    forget_classifications,
    items_of,
)
from boxwright._guards.code_kinds import CodeKind, kind_of_function, kind_of_module
from boxwright._values.absent import ABSENT


class Reachable:
    def __init__(self, root: object) -> None:
        self.tensors: list[Tensor] = []
        self.modules: list[torch.nn.Module] = []
        self.containers: list[Any] = []  # Dicts, lists, sets and deques; the attributes of each object are a dict.
        self.cells: list[types.CellType] = []
        self.names: list[tuple[Any, str]] = []  # Of globals and classes: only those that the model's code mentions.
        self._mentioned = dict.fromkeys(("forward", "__call__"))
        self._owners: dict[str, list[Any]] = {}  # For each name, the classes and modules so far that have it.

        seen: dict[int, object] = {}
        pending = collections.deque([root])
        while pending:
            value = pending.popleft()
            if id(value) not in seen:
                seen[id(value)] = value
                pending += self._held_by(value)
        forget_classifications()

    def _held_by(self, value: Any) -> Iterator[object]:
        category, base, is_mutable, kind = classify(value)
        if class_attribute(kind, "_boxwright_compiled") is True:
            yield value._boxwright_engine.target
        elif category is Category.TENSOR:
            self.tensors.append(value)
        elif category is Category.FUNCTION:
            yield from self._held_by_function(value)
        elif category is Category.CLASS or category is Category.MODULE:
            if (
                kind_of_module(str(value.__module__ if category is Category.CLASS else value.__name__))
                is CodeKind.MODEL
            ):
                names = list(vars(value))
                for name in names:
                    self._owners.setdefault(name, []).append(value)
                yield from self._entries([value], [name for name in names if name in self._mentioned])
                yield from getattr(value, "__bases__", ()) if category is Category.CLASS else ()
        elif category is Category.WRAPPER or base is MEMOISED:
            yield from (getattr(value, name) for name in PARTS.get(base, ("__wrapped__",) * (base is MEMOISED)))
        elif category in (Category.DICT, Category.SEQUENCE, Category.COLLECTION):
            self.containers += [value] if base is not frozenset and not issubclass(base, tuple) else []
            yield from (*items_of(value), *(dict.values(value) if category is Category.DICT else ()))

        if torch.nn.Module in kind.__mro__ and category is Category.PLAIN:
            self.modules.append(value)
        is_open = base is types.SimpleNamespace or (
            is_mutable and kind_of_module(kind.__module__) in (CodeKind.MODEL, CodeKind.LAYER)
        )
        if is_open and category in (Category.PLAIN, Category.DICT, Category.SEQUENCE):
            yield from (kind, _native.instance_dict(value, None))

    def _held_by_function(self, function: types.FunctionType) -> Iterator[object]:
        for cell in function.__closure__ or ():  # A decorator of PyTorch's holds the user's function there.
            with contextlib.suppress(ValueError):
                yield cell.cell_contents
                self.cells.append(cell)
        if kind_of_function(function) is CodeKind.MODEL:
            names = dict.fromkeys(names_in_code(function.__code__))
            new = [name for name in names if name not in self._mentioned]
            self._mentioned |= names
            yield from (function.__defaults__, function.__kwdefaults__)
            yield from self._entries([function.__globals__], names)
            for name in new:
                yield from self._entries(self._owners.get(name, ()), [name])

    def _entries(self, owners: Iterable[Any], names: Iterable[str]) -> Iterator[object]:
        for owner in owners:
            for name in names:
                value = entry_of(owner, name)
                if value is not ABSENT and name not in ("__dict__", "__annotations__"):
                    self.names.append((owner, name))
                    yield value


def entry_of(owner: Any, name: str) -> Any:
    return (owner if type(owner) is dict else vars(owner)).get(name, ABSENT)


def names_in_code(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in_code(constant)
