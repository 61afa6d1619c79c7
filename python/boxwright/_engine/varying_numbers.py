"""Number arguments that change from call to call, such as an image's height."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterator

import torch
from torch import Tensor

from boxwright._capture.call import Call
from boxwright._values.trees import Carried, Constant, Container, Outline

_MOST_OUTLINES = 256


class VaryingNumbers:
    """Turns number arguments into inputs, so that one program serves all their values."""

    def __init__(self, learns: bool, keys: Collection[str] = ()) -> None:
        self._keys = keys  # Keyword arguments that are known to vary.
        self._learns = learns  # Whether a number counts as varying once it has had two values.
        self._seen: dict[Hashable, list[Constant | None]] = {}  # By outline: each number's only value so far.

    def lifted(self, call: Call, size_keys: Collection[str]) -> Call:
        """`size_keys` are the dict keys whose numbers are known to vary."""
        size_keys = [*size_keys, *self._keys]
        if not self._learns and not size_keys:
            return call
        numbers: list[tuple[Constant, bool]] = []
        blank = _without_numbers(call.outline, size_keys, numbers)
        if not numbers:
            return call
        varying = [declared for _, declared in numbers]
        if self._learns:
            if len(self._seen) > _MOST_OUTLINES:
                self._seen.clear()
            earlier = self._seen.get(blank) or [number for number, _ in numbers]
            same = [first if first == number else None for first, (number, _) in zip(earlier, numbers, strict=True)]
            self._seen[blank] = same
            varying = [declared or first is None for declared, first in zip(varying, same, strict=True)]
        if not any(varying):
            return call
        inputs: list[Tensor] = []
        outline = _with_carriers(call.outline, iter(varying), iter(call.inputs), inputs)
        return Call(inputs, outline, call.weights)


def _is_number(outline: Constant) -> bool:
    value = outline.value
    return (type(value) is int and abs(value) < 1 << 31) or (type(value) is float and math.isfinite(value))


def _without_numbers(
    outline: Outline, size_keys: Collection[str], numbers: list[tuple[Constant, bool]], declared: bool = False
) -> Hashable:
    if isinstance(outline, Constant) and _is_number(outline):
        numbers.append((outline, declared))
        return type(outline.value).__name__
    if not isinstance(outline, Container):
        return outline
    parts = [*zip(outline.item_keys(), outline.items, strict=True), *outline.attributes]
    blanks = tuple((name, _without_numbers(item, size_keys, numbers, name in size_keys)) for name, item in parts)
    return outline.kind, blanks


def _with_carriers(outline: Outline, varying: Iterator[bool], given: Iterator[Tensor], inputs: list[Tensor]) -> Outline:
    if outline is None:
        inputs.append(next(given))
    elif isinstance(outline, Container):
        items = tuple(_with_carriers(item, varying, given, inputs) for item in outline.items)
        named = tuple((name, _with_carriers(item, varying, given, inputs)) for name, item in outline.attributes)
        return outline._replace(items=items, attributes=named)
    elif isinstance(outline, Constant) and _is_number(outline) and next(varying):
        value = outline.value
        if isinstance(value, float):
            inputs.append(torch.tensor(value, dtype=torch.float64, device="cpu"))
            return Carried.FLOAT
        inputs.append(torch.empty(0, abs(value), dtype=torch.bool, device="cpu"))
        return Carried.NEGATIVE if value < 0 else Carried.SIZE
    return outline
