"""What takes the place of `range`, `zip`, `Tensor.tolist` and their kin, so that code serves any length."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from boxwright import _native
from boxwright._capture.builtin_functions import plain_type
from boxwright._capture.patches import Redirection
from boxwright._capture.regions.filled_lists import FilledList
from boxwright._capture.regions.sequences import (
    LazyList,
    LazyRange,
    LazyTuple,
    Next,
    OfUnknownLength,
    Source,
    SymbolicIterator,
    has_many_values,
)
from boxwright._capture.session import Traced
from boxwright._guards import stand_ins
from boxwright._torch.patching import Patch

Original = Callable[..., Any]


def _slices_of(tensor: Tensor, dim: Any = 0) -> Source | None:
    is_axis = type(dim) is int and -tensor.dim() <= dim < tensor.dim()
    if not is_axis or not has_many_values(tensor.shape[dim]):
        return None
    whole = tensor.view_as(tensor)  # `unsqueeze_` may change the tensor meanwhile.
    return Source(tensor.shape[dim], lambda index: torch.ops.aten.select.int(whole, dim, index))


def _is_symbolic(value: Any) -> bool:
    kind = type(value)
    if kind is SymbolicIterator:
        return bool(value.next is Next.ASK_FOR_LENGTH and value.position == 0)
    return issubclass(kind, OfUnknownLength) or (issubclass(kind, Traced) and _slices_of(value) is not None)


def _source_of(value: Any) -> Source:
    if type(value) is SymbolicIterator:
        return value.handed_over()
    source: Source | None = _slices_of(value) if issubclass(type(value), Traced) else value.source()
    assert source is not None
    return source


def _loops_symbolically(value: Any) -> bool:
    """Whether it is a generator that has been given such a sequence."""
    if type(value) is not types.GeneratorType or value.gi_frame is None:
        return False
    return any(_is_symbolic(each) or _loops_symbolically(each) for each in _native.variables_of(value.gi_frame, None))


def _range(*args: Any) -> Any:
    kinds = {type(each) for each in args}
    if torch.SymInt in kinds and kinds <= {int, torch.SymInt} and len(args) <= 3:
        start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
        if type(step) is int and step and has_many_values((lazy := LazyRange(start, stop, step)).source().length):
            return lazy
    return range(*args)


def _zip(*iterables: Any, **options: Any) -> Any:
    if not iterables or not all(map(_is_symbolic, iterables)) or options.keys() - {"strict"}:
        return zip(*iterables, **options)  # noqa: B905
    sources = [_source_of(each) for each in iterables]
    lengths = [each.length for each in sources]
    if options.get("strict") and any(length != lengths[0] for length in lengths):
        raise ValueError("zip() arguments have different lengths")
    length = functools.reduce(torch.sym_min, lengths)
    return SymbolicIterator(Source(length, lambda index: tuple(each.item(index) for each in sources)))


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if type(start) not in (int, torch.SymInt) or not _is_symbolic(iterable):
        return enumerate(iterable, start)
    length, item = _source_of(iterable)
    return SymbolicIterator(Source(length, lambda index: (start + index, item(index))))


def _list(*args: Any) -> Any:
    if len(args) == 1 and (_is_symbolic(args[0]) or _loops_symbolically(args[0])):
        return stand_ins.listed(args[0])
    return list(*args)


def _sum(*args: Any, **options: Any) -> Any:
    if args and (_is_symbolic(args[0]) or _loops_symbolically(args[0])):
        return stand_ins.summed(*args, **options)
    return sum(*args, **options)


def _type(*args: Any) -> Any:
    return args[0]._eager_type if len(args) == 1 and issubclass(type(args[0]), OfUnknownLength) else plain_type(*args)


BUILTINS: dict[Any, Original] = {range: _range, zip: _zip, enumerate: _enumerate, list: _list, sum: _sum, type: _type}


def _iterate(original: Original, tensor: Tensor) -> Any:
    source = _slices_of(tensor)
    return SymbolicIterator(source) if source else original(tensor)


def _unbind(original: Original, tensor: Tensor, dim: Any = 0) -> Any:
    source = _slices_of(tensor, dim)
    return LazyTuple(source) if source else original(tensor, dim)


def _to_list(original: Original, tensor: Tensor) -> Any:
    if tensor.dim() == 0 or all(type(size) is int for size in tensor.shape):
        return original(tensor)
    rows = _slices_of(tensor.clone())
    if rows is None:
        return [row.tolist() for row in tensor]
    # Only numbers can be made anew each time that they are asked for. Nested lists are read-only here.
    return LazyList(Source(rows.length, lambda index: _unchangeable(rows.item(index).tolist())))


def _unchangeable(row: Any) -> Any:
    if type(row) is not list:
        return row
    items = [_unchangeable(each) for each in row]
    return LazyList(Source(len(items), items.__getitem__))


def _make_tensor(original: Original, *args: Any, **options: Any) -> Any:
    if len(args) == 1 and type(args[0]) is FilledList and options.keys() <= {"dtype", "device"}:
        result = args[0].as_tensor(**options)
        if result is not NotImplemented:
            return result
    return original(*(each.plain() if isinstance(each, OfUnknownLength) else each for each in args), **options)


def _index(original: Original, tensor: Tensor, index: Any, *value: Any) -> Any:
    def as_indices(part: Any) -> Any:
        return part.as_indices(tensor.device) if type(part) is FilledList else part

    return original(tensor, tuple(map(as_indices, index)) if type(index) is tuple else as_indices(index), *value)


def patches() -> Iterator[Patch | Redirection]:
    yield from (Patch(Traced, "__getitem__", _index), Patch(Traced, "__setitem__", _index))
    yield Patch(Traced, "__iter__", _iterate)
    yield Patch(Traced, "unbind", _unbind)
    yield Patch(Traced, "tolist", _to_list)
    yield Redirection(torch.tensor, _make_tensor)
    yield Redirection(torch.as_tensor, _make_tensor)
