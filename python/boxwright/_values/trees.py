"""Takes the nested arguments or results of a call apart into leaves and a hashable outline, and back."""

from __future__ import annotations

import collections
import dataclasses
import enum
import types
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from boxwright._errors import UnsupportedError

PYTHON_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, range, type(...), enum.Enum)
_HEAP_TYPE = 1 << 9
_DEEPEST = 100


@dataclasses.dataclass(frozen=True)
class Constant:
    """Equal only to one that would compute the same: 1, 1.0 and True differ, as do 0.0 and -0.0."""

    value: Any = dataclasses.field(compare=False)
    identity: Hashable

    @classmethod
    def of(cls, value: Any) -> Constant:
        identity: Any = type(value), repr(value) if isinstance(value, (float, complex)) else value
        return cls(value, identity)


class Container(NamedTuple):
    kind: type
    keys: tuple[Constant, ...] | None  # For a dict.
    items: tuple[Outline, ...]
    attributes: tuple[tuple[str, Outline], ...]

    def item_keys(self) -> list[Any]:
        """The key of each item of a dict, or None for each item of anything else."""
        return [key.value for key in self.keys] if self.keys else [None] * len(self.items)


class Carried(enum.Enum):
    """A number that travels in a tensor: a float as its one element, and an integer as the size of its last axis."""

    FLOAT = enum.auto()
    SIZE = enum.auto()
    NEGATIVE = enum.auto()

    def number_in(self, carrier: Any) -> Any:
        if self is Carried.FLOAT:
            return carrier.item()
        return -carrier.shape[-1] if self is Carried.NEGATIVE else carrier.shape[-1]


Outline = Constant | Container | Carried | None  # None stands for a leaf.
_EMPTY_DICT = Container(dict, (), (), ())


class Flattener:
    """`leaf_types` are those of the arrays and symbolic numbers. A value of one of `constant_types` never changes."""

    def __init__(self, leaf_types: tuple[type, ...], constant_types: tuple[type, ...]) -> None:
        self._leaf_types = leaf_types
        self._constant_types = constant_types

    def flatten(self, value: Any) -> tuple[list[Any], Outline]:
        leaves: list[Any] = []
        return leaves, self._outline(value, leaves, 0)

    def _outline(self, value: Any, leaves: list[Any], depth: int) -> Outline:
        # What nearly every call is made of comes first.
        kind = type(value)
        if (kind is tuple or kind is list) and depth <= _DEEPEST:
            return Container(kind, None, tuple([self._outline(item, leaves, depth + 1) for item in value]), ())
        if kind is dict and not value:
            return _EMPTY_DICT
        if isinstance(value, self._leaf_types):
            leaves.append(value)
            return None
        if isinstance(value, self._constant_types):
            return Constant.of(value)
        if depth > _DEEPEST:
            raise UnsupportedError("an argument or result contains itself")

        keys = None
        if isinstance(value, dict) and not isinstance(value, collections.defaultdict):
            if self.flatten(tuple(value))[0]:
                raise UnsupportedError("a dict with tensors as keys cannot be an argument or result")
            keys, items = tuple(map(Constant.of, value)), list(value.values())
        elif isinstance(value, (list, tuple)):
            items = list(value)
        elif _is_record(value):
            items = []
        else:
            raise UnsupportedError(f"an object of type {type(value).__name__} cannot be an argument or result")
        attributes = getattr(value, "__dict__", {})
        return Container(
            kind,
            keys,
            tuple(self._outline(item, leaves, depth + 1) for item in items),
            tuple((name, self._outline(item, leaves, depth + 1)) for name, item in attributes.items()),
        )


def _is_record(value: object) -> bool:
    """Whether all of an object's state is in its attributes."""
    kinds = type(value).__mro__[:-1]
    in_python = all(kind.__flags__ & _HEAP_TYPE and not vars(kind).get("__slots__") for kind in kinds)
    return isinstance(value, types.SimpleNamespace) or (
        in_python and hasattr(value, "__dict__") and not callable(value)
    )


def rebuild(outline: Outline, leaves: Iterator[Any]) -> Any:
    if outline is None:
        return next(leaves)
    if isinstance(outline, Constant):
        return outline.value
    if isinstance(outline, Carried):
        return outline.number_in(next(leaves))

    # No constructor is run: it has had its effect already, and may not take what it stored.
    kind: Any = outline.kind
    items = [rebuild(item, leaves) for item in outline.items]
    if issubclass(kind, tuple):
        result: Any = tuple.__new__(kind, items) if hasattr(kind, "_fields") else kind(items)
    else:
        result = kind.__new__(kind)
    if outline.keys is not None:
        base: Any = collections.OrderedDict if isinstance(result, collections.OrderedDict) else dict
        for key, item in zip(outline.keys, items, strict=True):
            base.__setitem__(result, key.value, item)
    elif isinstance(result, list):
        list.extend(result, items)
    for name, item in outline.attributes:
        vars(result)[name] = rebuild(item, leaves)
    return result


def has_values(outline: Outline) -> bool:
    """Whether there may be anything at its tips but leaves."""
    if type(outline) is not Container:
        return outline is not None
    return bool(outline.attributes) or (any(outline.items) and any(map(has_values, outline.items)))


def constants_in(outline: Outline) -> Iterator[Any]:
    if isinstance(outline, Constant):
        yield outline.value
    elif isinstance(outline, Container):
        for part in (*(outline.keys or ()), *outline.items, *(item for _, item in outline.attributes)):
            yield from constants_in(part)
