"""Makes a graph of some of another's nodes. What they read from the rest becomes data, with its right values."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from boxwright import _native
from boxwright._errors import Error
from boxwright._tools.graphs.bound_graph import (
    SOURCES,
    BoundGraph,
    Node,
    Type,
    Value,
    mapped,
    source_attributes,
    types_of,
)
from boxwright._tools.reference.evaluation import Evaluation


class GraphCopier:
    """Copies nodes into a new graph, with other values for some symbols."""

    def __init__(self, symbols: dict[int, Any], taken: Collection[int]) -> None:
        """`taken` are the symbols that stay as they are."""
        self.copies: dict[Value, Value] = {}
        self.types: dict[Value, Type] = {}  # Of the copies, by the original.
        self._graph = _native.Graph()
        self._symbols = symbols
        self._taken = set(taken)
        self._data: dict[str, list[tuple[Tensor, bool]]] = {kind: [] for kind in SOURCES}

    def add_source(self, value: Value, kind: str, shape: list[Any], data: Tensor, wanted: bool, origin: str) -> None:
        attributes = source_attributes(len(self._data[kind]), data.dtype, shape)
        self._data[kind].append((data.detach().contiguous(), wanted))
        self._add([value], kind, [], attributes, origin)

    def add_copy(self, node: Node, attributes: dict[str, Any]) -> None:
        if node.op in ("nonzero", "nms"):  # The count's bound changes with the operand.
            candidates = self.types[node.operands[node.op == "nms"]].shape
            old = node.attributes.defines.symbols[0]
            # A symbol is known by its number alone, so with the same one it would not be seen to have changed.
            number = next(each for each in itertools.count() if each != old and each not in self._taken)
            self._taken.add(number)
            limit: _native.Scalar = 1
            for size in candidates:
                limit = _native.apply("mul", limit, size)
            self._symbols[old] = _native.size_symbol(number, limit)
        self._add(node.results, node.op, [self.copies[value] for value in node.operands], attributes, node.origin)

    def _add(self, results: list[Value], op: str, operands: list[Value], named: dict[str, Any], origin: str) -> None:
        attributes = {name: mapped(attribute, self._substituted) for name, attribute in named.items()}
        number, types = self._graph.add(op, operands, attributes, origin)
        self.copies.update((value, (number, place)) for place, value in enumerate(results))
        self.types.update(zip(results, types_of(types), strict=True))

    def _substituted(self, value: Any) -> Any:
        return _native.with_values(value, self._symbols) if isinstance(value, _native.Expr) else value

    def finish(self, outputs: Sequence[Value], gpu: torch.device | None) -> BoundGraph:
        self._graph.outputs = [self.copies[value] for value in outputs]
        _native.verify_graph(self._graph)
        inputs, parameters = ([tensor for tensor, _ in self._data[kind]] for kind in SOURCES)
        sources = [*self._data["input"], *self._data["parameter"]]
        wanted = [number for number, (_, is_wanted) in enumerate(sources) if is_wanted]
        return BoundGraph(self._graph, inputs, parameters, wanted, gpu=gpu)


def symbols_defined_by(nodes: Sequence[Node]) -> set[int]:
    return {symbol.symbols[0] for node in nodes for symbol in node.defined_symbols}


class SubgraphExtractor:
    def __init__(self, evaluation: Evaluation) -> None:
        """`evaluation` must hold the values that a subgraph reads, when it is extracted."""
        self._evaluation = evaluation
        self._bound = bound = evaluation.bound
        self._readers: dict[Value, set[int]] = collections.defaultdict(set)
        for node in bound.nodes:
            for value in node.operands:
                self._readers[value].add(node.id)

    def extract(
        self, kept: Collection[int], symbolic: bool, outputs: Sequence[Value] | None = None
    ) -> BoundGraph | None:
        """None if that makes no graph. The inputs' sizes stay symbols only if it is `symbolic`.

        Without `outputs`, those are whatever the other nodes or the caller read.
        """
        with contextlib.suppress(Error):
            return self._extract([self._bound.nodes[number] for number in sorted(kept)], symbolic, outputs)
        return None

    def _extract(self, nodes: list[Node], symbolic: bool, outputs: Sequence[Value] | None) -> BoundGraph | None:
        bound, inside = self._bound, {node.id for node in nodes}
        if outputs is None:
            outputs = self._exposed(nodes, inside)
        read = [value for node in nodes for value in node.operands if value[0] not in inside]
        read += [value for value in outputs if value[0] not in inside]
        mentioned = {
            symbol for node in (*nodes, *(bound.nodes[number] for number, _ in read)) for symbol in node.symbols
        }
        # An input may stay only to give its sizes.
        givers = [node for node in bound.nodes if node.op == "input" and symbols_defined_by([node]) & mentioned]
        givers = givers if symbolic else []
        late = symbols_defined_by(nodes)
        staying = late | symbols_defined_by(givers)
        copier = GraphCopier(
            {key: each for key, each in self._evaluation.symbols.items() if key not in staying}, staying
        )

        def provide(value: Value) -> bool:
            node = bound.nodes[value[0]]
            if node.op in ("scalar", "constant") and late.isdisjoint(node.symbols):
                copier.add_copy(node, vars(node.attributes))
            elif any(isinstance(size, _native.Expr) and late & {*size.symbols} for size in bound.type_of(value).shape):
                return False  # An input cannot have a size that the graph only finds later.
            else:
                data = bound.sources[bound.number_of(node)] if node.op in SOURCES else self._evaluation.values[value]
                kind = "parameter" if node.is_constant else "input"
                copier.add_source(value, kind, bound.type_of(value).shape, data, value in bound.active, node.origin)
            return True

        for giver in givers:
            provide(giver.results[0])
        for node in nodes:
            for value in node.operands:
                if value not in copier.copies and not provide(value):
                    return None
            copier.add_copy(node, vars(node.attributes))
        has_outputs = all(value in copier.copies or provide(value) for value in outputs)
        return copier.finish(outputs, bound.gpu) if has_outputs else None

    def _exposed(self, nodes: list[Node], inside: set[int]) -> list[Value]:
        returned = set(self._bound.graph.outputs)
        return [
            value
            for node in nodes
            for value in node.results
            if value in returned
            or not self._readers[value] <= inside
            or not any(self._readers[each] for each in node.results)
        ]


def needed_for(bound: BoundGraph, outputs: Sequence[Value]) -> set[int]:
    """The ops that compute `outputs`, or find their sizes."""
    needed, symbols = {number for number, _ in outputs}, set[int]()
    for node in reversed(bound.nodes):
        if node.id in needed or not symbols.isdisjoint(symbols_defined_by([node])):
            needed.update([node.id, *(number for number, _ in node.operands)])
            symbols.update(node.symbols)
    return needed & {node.id for node in bound.ops}


def windows(bound: BoundGraph, width: int, stride: int, exposes_all: bool) -> Iterator[BoundGraph]:
    """Stretches of `width` ops, each with the constant ops that it reads, as the passes fold those."""
    evaluation = Evaluation(bound)
    extractor = SubgraphExtractor(evaluation)
    ops = [node for node in bound.ops if not node.is_constant and node.op not in ("guard", "require")]
    candidates = {node.id for node in bound.ops}
    for start in range(0, max(len(ops) - width + stride, 1) if ops else 0, stride):
        stretch = ops[start : start + width]
        kept, pending = {node.id for node in stretch}, list(stretch)
        while pending:
            for number, _ in pending.pop().operands:
                if bound.nodes[number].is_constant and number in candidates and number not in kept:
                    kept.add(number)
                    pending.append(bound.nodes[number])
        evaluation.advance(stretch[0].id)
        outputs = [value for node in stretch for value in node.results] if exposes_all else None
        if window := extractor.extract(kept, symbolic=True, outputs=outputs):
            yield window
