"""What a cache holds, apart from any one call: its nesting and its constants, with expressions for its sizes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from boxwright import _native
from boxwright._guards.categories import classify, is_constant
from boxwright._torch.symbols import SYMBOLIC_TYPES, to_native
from boxwright._values.absent import ABSENT


class NotACacheError(Exception):
    """The state cannot be shown to be a cache. The capture is then made as if there were no such thing."""


@dataclasses.dataclass(frozen=True)
class Size:
    text: str
    expression: _native.Expr = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class Computed:
    """A tensor that the call made."""

    number: int
    dtype: torch.dtype
    device: torch.device
    shape: tuple[int | Size, ...]


class Dims(tuple[Any, ...]):
    """A `torch.Size`, while it holds other things than numbers."""


class Place(NamedTuple):
    """An attribute or a global, as an entry of its dict; or an item of a list."""

    container: Any
    key: Any

    def name(self) -> tuple[int, Any]:
        return id(self.container), self.key

    def get(self) -> Any:
        if type(self.container) is list:
            return self.container[self.key] if self.key < len(self.container) else ABSENT
        return dict.get(self.container, self.key, ABSENT)

    def put(self, value: Any) -> None:
        base = classify(self.container).base
        if value is not ABSENT:
            base.__setitem__(self.container, self.key, value)
        elif self.get() is not ABSENT:
            base.__delitem__(self.container, self.key)


def mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    """The same nesting, with each leaf converted."""
    kind = type(value)
    if kind is torch.Size or kind is Dims:
        sizes = list(map(convert, value))
        return torch.Size(sizes) if all(type(each) in (int, torch.SymInt) for each in sizes) else Dims(sizes)
    if kind is tuple or kind is list:
        return kind(mapped(item, convert) for item in value)
    if kind is dict and is_constant(tuple(value)):
        return {key: mapped(item, convert) for key, item in value.items()}
    if tuple in kind.__bases__ and hasattr(kind, "_make"):
        return kind._make(mapped(item, convert) for item in value)
    return convert(value)


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []
    mapped(value, leaves.append)
    return leaves


def has_size(value: Any) -> bool:
    """Quick, as it is asked of every key and comparison."""
    kind = type(value)
    if kind is tuple or kind is list or kind is torch.Size:
        return any(map(has_size, value))
    return kind in SYMBOLIC_TYPES


def size_form(leaf: Any) -> Any:
    """Any other leaf is given back."""
    if type(leaf) not in SYMBOLIC_TYPES:
        return leaf
    scalar = to_native(leaf)
    return Size(repr(scalar), scalar) if isinstance(scalar, _native.Expr) else scalar


def sizes_in(form: Any) -> list[Size]:
    """With those in the shapes of its tensors."""
    parts = (part for leaf in leaves_of(form) for part in (leaf.shape if type(leaf) is Computed else (leaf,)))
    return [part for part in parts if type(part) is Size]


def symbols_in(form: Any) -> set[int]:
    return {symbol for size in sizes_in(form) for symbol in size.expression.symbols}
