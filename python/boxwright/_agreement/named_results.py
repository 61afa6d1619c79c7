"""Takes a result apart into named tensors, constants and tables of detections, whatever classes hold them."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boxwright._adapters import without_library_class
from boxwright._agreement.matching import KEYS_OF_FIELDS
from boxwright._torch.trees import CONSTANT_TYPES

_DEEPEST = 16


@dataclasses.dataclass(frozen=True)
class Table:
    """One image's detections, under torchvision's names. It has boxes and scores, and a row for each in any column."""

    columns: dict[str, Tensor]

    def __len__(self) -> int:
        return len(self.columns["scores"])


Leaves = dict[str, Any]


def leaves_of(value: Any, name: str) -> Leaves:
    """By the way to each, such as "output[0].boxes". Numbers become tensors."""
    return dict(_walk(value, name, 0))


def map_tensors(function: Callable[[Tensor], Tensor], leaves: Leaves) -> Leaves:
    def mapped(leaf: Any) -> Any:
        if isinstance(leaf, Table):
            return Table(map_tensors(function, leaf.columns))
        return function(leaf) if isinstance(leaf, Tensor) else leaf

    return {name: mapped(leaf) for name, leaf in leaves.items()}


def _walk(value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    value = without_library_class(value)
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, (numbers.Real, np.ndarray, np.bool_)) and np.asarray(value).dtype.kind in "biuf":
        yield name, torch.from_numpy(np.array(value))
    elif isinstance(value, CONSTANT_TYPES):
        yield name, value
    elif isinstance(value, (list, tuple)) and depth < _DEEPEST:
        for index, item in enumerate(value):
            yield from _walk(item, f"{name}[{index}]", depth + 1)
    elif depth < _DEEPEST and (isinstance(value, Mapping) or (hasattr(value, "__dict__") and not callable(value))):
        fields = dict(value.items() if isinstance(value, Mapping) else vars(value))
        if (table := _take_table(fields)) is not None:
            yield name, table
        for key, item in fields.items():
            yield from _walk(item, f"{name}.{key}" if str(key).isidentifier() else f"{name}[{key!r}]", depth + 1)
    else:
        yield name, type(value)


def _take_table(fields: dict[Any, Any]) -> Table | None:
    """Removes the columns from `fields`, if these hold detections."""
    tensors = {key: item for key, field in fields.items() if isinstance(item := without_library_class(field), Tensor)}
    named = {KEYS_OF_FIELDS.get(key, key): key for key in tensors}
    if not {"boxes", "scores"} <= named.keys():
        return None
    boxes, scores = tensors[named["boxes"]], tensors[named["scores"]]
    if scores.dim() != 1 or boxes.shape != (len(scores), 4):
        return None
    keys = {column: key for column, key in named.items() if tensors[key].shape[:1] == scores.shape}
    for key in keys.values():
        del fields[key]
    return Table({str(column): tensors[key] for column, key in keys.items()})
