"""Makes a graph with constant sizes smaller, by cropping its tensors."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from boxwright import _native
from boxwright._errors import Error
from boxwright._tools.graphs.bound_graph import SOURCES, BoundGraph, mapped
from boxwright._tools.minify.subgraphs import GraphCopier, symbols_defined_by
from boxwright._tools.reference.evaluation import Evaluation, MeaninglessError

_SIZE_ATTRIBUTES = ("shape", "size", "k", "batch", "channels", "heights", "widths")


class Extent(NamedTuple):
    """A size wherever it occurs, or only on one axis of one source."""

    size: int
    place: tuple[int, int] | None = None  # The source's number, and the axis.


def extents_of(bound: BoundGraph) -> Iterator[Extent]:
    """The largest first, and those of one axis last."""
    places = [
        (size, (number, axis)) for number, each in enumerate(bound.sources) for axis, size in enumerate(each.shape)
    ]
    named = [
        size
        for node in bound.ops
        for name, attribute in vars(node.attributes).items()
        if name in _SIZE_ATTRIBUTES
        for size in _as_list(attribute)
        if type(size) is int
    ]
    yield from (Extent(size) for size in sorted({*named, *(size for size, _ in places)}, reverse=True) if size > 1)
    yield from (Extent(size, place) for size, place in sorted(places, reverse=True) if size > 1)


def _as_list(attribute: Any) -> list[Any]:
    return attribute if isinstance(attribute, list) else [attribute]


def resized(bound: BoundGraph, extent: Extent, size: int) -> BoundGraph | None:
    """None if the sizes no longer fit each other, or the kernels may not be given them."""
    with contextlib.suppress(Error, MeaninglessError):
        smaller = _resized(bound, extent, size)
        Evaluation(smaller.with_graph(_native.with_preconditions(smaller.graph))).advance()
        if str(smaller.graph) != str(bound.graph):
            return smaller
    return None


def _resized(bound: BoundGraph, extent: Extent, size: int) -> BoundGraph:
    copier = GraphCopier({}, symbols_defined_by(bound.nodes))
    changes = {} if extent.place else {extent.size: size}

    def changed(old: Any) -> Any:
        return changes.get(old, old) if type(old) is int else old

    for node in bound.nodes:
        if node.op in SOURCES:
            number = bound.number_of(node)
            data = bound.sources[number]
            shape = [size if extent.place == (number, axis) else changed(old) for axis, old in enumerate(data.shape)]
            cropped = data[tuple(map(slice, shape))].clone()
            copier.add_source(node.results[0], node.op, shape, cropped, number in bound.wanted, node.origin)
            continue
        attributes = {
            name: mapped(each, changed) if name in _SIZE_ATTRIBUTES and node.op != "constant" else each
            for name, each in vars(node.attributes).items()
        }
        if node.op == "reshape":
            attributes["shape"] = _fitted(attributes["shape"], copier.types[node.operands[0]].shape)
        copier.add_copy(node, attributes)
        # What follows must take the sizes that this node now gives.
        for value, (_, shape) in zip(node.results, node.types, strict=True):
            pairs = zip(shape, copier.types[value].shape, strict=True)
            changes = {old: new for old, new in pairs if type(old) is type(new) is int and new < old} | changes
    return copier.finish(bound.graph.outputs, bound.gpu)


def _fitted(shape: list[Any], source: list[Any]) -> list[Any]:
    """`shape`, with its longest axis that can be changed so that it holds just the elements of `source`."""
    if not all(type(size) is int and size > 0 for size in (*shape, *source)) or math.prod(shape) == math.prod(source):
        return shape
    for axis in sorted(range(len(shape)), key=lambda axis: -shape[axis]):
        size, rest = divmod(math.prod(source), math.prod(shape) // shape[axis])
        if not rest:
            return [*shape[:axis], size, *shape[axis + 1 :]]
    return shape
