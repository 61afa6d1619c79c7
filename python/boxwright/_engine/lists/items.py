"""Takes a call apart into one for each item of its lists, and puts their results together."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch

from boxwright._capture.call import Call
from boxwright._torch.tensors import support_key
from boxwright._values.trees import Constant, Container, Outline


class Lists(NamedTuple):
    """A call's first list of tensors, or of things that hold some, and its other lists of that length."""

    length: int
    places: tuple[int, ...]  # Among the positional and then the keyword arguments.
    for_one_item: Outline
    inputs: tuple[tuple[int, int], ...]  # For each input of an item's call: where the first item's is, and the step.


@functools.lru_cache(maxsize=256)
def lists_in(outline: Outline) -> Lists | None:
    """None if there are none, or if the items of one differ in more than their tensors."""
    args, kwargs = cast("tuple[Container, Container]", cast("Container", outline).items)
    arguments = [*args.items, *kwargs.items]
    lists = {
        place: each
        for place, each in enumerate(arguments)
        if isinstance(each, Container) and each.kind in (list, tuple)
    }
    length = next((len(each.items) for each in lists.values() if _count_inputs(each)), 0)
    lists = {place: each for place, each in lists.items() if len(each.items) == length and _count_inputs(each)}
    if not lists or any(len(set(each.items)) > 1 for each in lists.values()):
        return None

    inputs: list[tuple[int, int]] = []
    starts = itertools.accumulate(map(_count_inputs, arguments), initial=0)
    for place, (start, end) in enumerate(list(itertools.pairwise(starts))):
        step = (end - start) // length if place in lists else 0
        inputs += [(position, step) for position in range(start, start + step if step else end)]
    for place, each in lists.items():
        arguments[place] = each._replace(items=each.items[:1])
    positional, named = tuple(arguments[: len(args.items)]), tuple(arguments[len(args.items) :])
    for_one_item = Container(tuple, None, (args._replace(items=positional), kwargs._replace(items=named)), ())
    return Lists(length, tuple(lists), for_one_item, tuple(inputs))


def _count_inputs(outline: Outline) -> int:
    if isinstance(outline, Container):
        return sum(map(_count_inputs, (*outline.items, *(item for _, item in outline.attributes))))
    return int(not isinstance(outline, Constant))


def calls_for_items(call: Call, lists: Lists) -> list[Call]:
    return [
        Call([call.inputs[first + item * step] for first, step in lists.inputs], lists.for_one_item, call.weights)
        for item in range(lists.length)
    ]


def are_alike(calls: Sequence[Call]) -> bool:
    return len({tuple((support_key(each), each.dim()) for each in call.inputs) for call in calls}) == 1


def with_sides(call: Call, sides: Sequence[int]) -> Call:
    """With the input of `_capture/padding.py`."""
    carrier = torch.empty(0, *sides, dtype=torch.bool, device="cpu")
    return Call([*call.inputs, carrier], call.outline, call.weights, has_sides=True)


class Part(enum.Enum):
    """Of a result."""

    PER_ITEM = enum.auto()  # A list with an entry for each item.
    COMMON = enum.auto()  # It depends on no item.


ResultLayout = Part | tuple["ResultLayout", ...]  # A tuple stands for the entries of a list, a tuple or a dict.


def joined(results: Sequence[Any], layout: ResultLayout) -> Any:
    first = results[0]
    if layout is Part.COMMON:
        return first
    if layout is Part.PER_ITEM:
        return type(first)(itertools.chain.from_iterable(results))
    keys = list(first) if isinstance(first, dict) else range(len(first))
    parts = [joined([each[key] for each in results], part) for key, part in zip(keys, layout, strict=True)]
    return dict(zip(keys, parts, strict=True)) if isinstance(first, dict) else type(first)(parts)
