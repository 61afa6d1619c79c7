"""Describes how a call's arguments or results nest, as the data that `_saved/forms.py` reads."""

from __future__ import annotations

import collections
import enum
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from boxwright._adapters import without_library_class
from boxwright._errors import UnsupportedError
from boxwright._saved.forms import Form
from boxwright._values.trees import Outline, rebuild


class Slot:
    """Holds the place of the input or output at `index`."""

    def __init__(self, index: int, kind: str = "tensor") -> None:
        self.index, self.kind = index, kind

    @property
    def shape(self) -> tuple[Slot]:
        """A tensor that carries a size is asked for that."""
        return (Slot(self.index, "size"),)


def with_slots(outline: Outline, slots: Iterator[Slot] | None = None) -> Any:
    return rebuild(outline, slots or map(Slot, itertools.count()))


class Port(NamedTuple):
    name: str
    is_size: bool


class Describer:
    """Gives forms, and meanwhile names each slot by the way to it."""

    def __init__(self, simplifies: bool = False) -> None:
        self._simplifies = simplifies
        self._ports: dict[int, Port] = {}

    def ports(self) -> list[Port]:
        return [self._ports[index] for index in range(len(self._ports))]

    def form_of(self, value: Any, path: str) -> Form:
        value = without_library_class(value) if self._simplifies else value
        if isinstance(value, Slot):
            self._ports.setdefault(value.index, Port(path or "output", value.kind == "size"))
            return {"kind": value.kind, "index": value.index}
        if type(value) is float and not math.isfinite(value):
            return {"kind": "float", "value": repr(value)}
        if _is_plain(value):
            return {"kind": "constant", "value": value}
        kind, fields = _taken_apart(value, path)
        if kind in ("list", "tuple"):
            return {
                "kind": kind,
                "items": [self.form_of(item, f"{path or 'output'}[{i}]") for i, item in fields.items()],
            }
        items = [self.form_of(item, f"{path}.{key}" if path else str(key)) for key, item in fields.items()]
        return {"kind": kind, "keys": list(fields), "items": items}


def _is_plain(value: object) -> bool:
    return value is None or type(value) in (bool, int, float, str)


def _taken_apart(value: Any, path: str) -> tuple[str, dict[Any, Any]]:
    if isinstance(value, dict) and all(map(_is_plain, value)):
        if type(value) in (dict, collections.OrderedDict):
            return "dict", value
        # transformers' results keep each field as an attribute too, and those that are None only so.
        others = {name: item for name, item in getattr(value, "__dict__", {}).items() if not _is_plain(item)}
        return "object", others | dict(value.items())
    if isinstance(value, tuple) and (names := getattr(value, "__match_args__", None)):
        return "namedtuple", dict(zip(names, value, strict=True))
    if isinstance(value, (list, tuple)):
        return "list" if isinstance(value, list) else "tuple", dict(enumerate(value))
    if hasattr(value, "__dict__") and not isinstance(value, (dict, enum.Enum)):
        return "object", vars(value)
    raise UnsupportedError(
        f"export: {path or 'the result'} is a {type(value).__name__}, which cannot be saved; "
        "use tensors, numbers, strings, and lists, tuples or dicts of those"
    )
