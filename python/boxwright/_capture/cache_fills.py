"""What each call does about the model's caches, whose values the program computes anew.

Where eager would miss, they are stored as eager would store them. Where it would hit, they must be what the cache
holds. So a cache that was edited, or whose key leaves something out, is noticed in the very call that it would change.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxwright import _native
from boxwright._guards.cache_forms import Computed, Place, Size, leaves_of, mapped
from boxwright._guards.cache_watch import Comparison, Lookup, Stored
from boxwright._guards.categories import are_equal, is_constant
from boxwright._guards.guards import Guards
from boxwright._locks import CACHE_LOCK
from boxwright._values.absent import ABSENT

# How far PyTorch's value may be from a program's: as far as for any op.
_ROUNDING = {torch.float32: 2e-5, torch.float64: 1e-10}


class Slot(NamedTuple):
    """A cache of one value."""

    places: list[int]
    misses: list[list[Comparison]]  # Each is a way for the code to find it out of date.


class Empty(NamedTuple):
    """The state before the first call, which need look nothing like the later ones."""

    guards: Guards
    comparisons: list[Comparison]


@dataclasses.dataclass(frozen=True)
class Caches:
    places: list[Place]
    forms: list[Any]  # Of what a call leaves in each place.
    slots: list[Slot]
    lookups: list[Lookup]  # With the forms of their values.
    empty: Empty | None
    axes: dict[int, tuple[int, int]]  # The input and the axis of each symbol.
    outputs: list[int]  # For each `Computed`, the graph's.

    def visit(self, inputs: Sequence[Tensor]) -> Visit | None:
        """None if the code would take a path that has not been traced."""
        visit = Visit(self, {symbol: inputs[at].shape[axis] for symbol, (at, axis) in self.axes.items()})
        return visit if visit.is_understood else None


class Visit:
    """One call's."""

    def __init__(self, caches: Caches, symbols: dict[int, int]) -> None:
        self._caches = caches
        self._symbols = symbols
        self._stored_sizes: list[Any] = []
        with CACHE_LOCK:
            self._held = [place.get() for place in caches.places]
        self._hits: set[int] = set()
        is_filled = _has_form(self._held, caches.forms, self._stored_sizes)
        self.is_understood = is_filled and all(map(self._decide, caches.slots))
        if not self.is_understood and (empty := caches.empty):
            self._hits = set()
            self.is_understood = empty.guards.state() is not None and self._come_out_alike(empty.comparisons)

    def may_hit(self) -> bool:
        return bool(self._hits) or any(
            self._filled(each.key) in each.cache if isinstance(each.cache, dict) else each.cache.cache_info().currsize
            for each in self._caches.lookups
        )

    def writes(self, tensors: Sequence[Tensor]) -> list[tuple[Place, Any]] | None:
        """Given what the program has computed. None if a cache holds something else."""
        writes: dict[object, tuple[Place, Any]] = {}
        for at, (place, form) in enumerate(zip(self._caches.places, self._caches.forms, strict=True)):
            value = self._filled(form, tensors)
            if at not in self._hits:
                writes[place.name()] = place, value
            elif not _are_alike(self._held[at], value):
                return None
        for lookup in self._caches.lookups:
            key, value = self._filled(lookup.key), self._filled(lookup.value, tensors)
            if isinstance(lookup.cache, dict):
                place = Place(lookup.cache, key)
                if (held := place.get()) is ABSENT:  # Two keys of one call may turn out to be equal.
                    _, held = writes.setdefault(place.name(), (place, value))
            else:
                held = lookup.cache(*key[0], **key[1])
            if not _are_alike(held, value):
                return None
        return list(writes.values())

    def finish(self, outputs: Sequence[Tensor]) -> bool:
        """Whether the program's result is eager's. If so, the caches are left as eager would leave them."""
        writes = self.writes([outputs[at] for at in self._caches.outputs])
        with CACHE_LOCK:
            for place, value in writes or ():
                place.put(value)
        return writes is not None

    def _decide(self, slot: Slot) -> bool:
        if any(map(self._come_out_alike, slot.misses)):
            return True
        self._hits.update(slot.places)
        return all(self._is_equal(comparison) for miss in slot.misses for comparison in miss)

    def _come_out_alike(self, comparisons: list[Comparison]) -> bool:
        return all(self._is_equal(each) == each.is_equal for each in comparisons)

    def _is_equal(self, comparison: Comparison) -> bool:
        left, right = self._filled(comparison.operands)
        return bool(left == right)

    def _filled(self, form: Any, tensors: Sequence[Tensor] = ()) -> Any:
        return mapped(form, functools.partial(self._leaf, tensors))

    def _leaf(self, tensors: Sequence[Tensor], leaf: Any) -> Any:
        if type(leaf) is Size:
            return _native.with_values(leaf.expression, self._symbols)
        if type(leaf) is Stored:
            return self._stored_sizes[leaf.number]
        return tensors[leaf.number] if type(leaf) is Computed else leaf


def _pairs(value: Any, other: Any) -> list[tuple[Any, Any]] | None:
    """Of their leaves, if they nest alike."""
    if mapped(value, lambda _: None) != mapped(other, lambda _: None):
        return None
    return list(zip(leaves_of(value), leaves_of(other), strict=True))


def _has_form(value: Any, form: Any, sizes: list[Any]) -> bool:
    """If so, its sizes are added to `sizes`."""
    if type(form) is Size:
        sizes.append(value)
        return type(value) in (int, float, bool)
    if type(form) is Computed:
        is_like = type(value) is Tensor and (value.dtype, value.device) == (form.dtype, form.device)
        return is_like and _has_form(tuple(value.shape), form.shape, sizes)
    if not isinstance(form, (tuple, list, dict)):
        return _is_same(value, form)
    pairs = _pairs(value, form)
    return pairs is not None and all(_has_form(*pair, sizes) for pair in pairs)


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (is_constant(first) and are_equal(first, second))


def _are_alike(held: Any, computed: Any) -> bool:
    pairs = _pairs(held, computed)
    return pairs is not None and all(
        _is_close(first, second) if isinstance(second, Tensor) else _is_same(first, second) for first, second in pairs
    )


def _is_close(held: Any, computed: Tensor) -> bool:
    if type(held) is not Tensor or held.requires_grad:
        return False
    if (held.dtype, held.device, held.shape) != (computed.dtype, computed.device, computed.shape):
        return False
    if (is_equal := held is computed or torch.equal(held, computed)) or not computed.is_floating_point():
        return is_equal
    slack = _ROUNDING.get(computed.dtype) or torch.finfo(computed.dtype).eps
    scale = min(1.0, computed.nan_to_num(0, 0, 0).abs().max().item())
    return torch.allclose(held, computed, slack, slack * scale, equal_nan=True)
