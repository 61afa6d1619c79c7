"""Runs a graph node by node. Its gradients are those that PyTorch's autograd finds for that."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxwright import _native
from boxwright._errors import Error, InputError, UnsupportedError
from boxwright._tools.graphs.bound_graph import (
    SOURCES,
    BoundGraph,
    Node,
    Value,
    fill_at_random,
    mapped,
    seeds_for,
    source_attributes,
)
from boxwright._tools.reference import images, layers, loops, rois
from boxwright._tools.reference.meaning import Operation
from boxwright._tools.reference.rounding import HALVES, Rounding

MEANINGS = loops.MEANINGS | layers.MEANINGS | images.MEANINGS | rois.MEANINGS
_DATA = (*SOURCES, "argument", "constant")


class MeaninglessError(Exception):
    """The graph has no result on this data: a check fails, or an index is out of range."""


class Results(NamedTuple):
    outputs: list[Tensor]
    gradients: dict[int, Tensor]  # By source. One that is missing is zero.


class Evaluation:
    def __init__(
        self,
        bound: BoundGraph,
        *,
        keeps_all: bool = False,
        rounding: Rounding | None = None,
        given: Mapping[int, Any] | None = None,
        sources: list[Tensor] | None = None,
        arguments: Sequence[Tensor] = (),
        iteration: int = 0,
    ) -> None:
        """Unless it `keeps_all`, a value goes after its last use.

        `given` are the symbols of a forward call, or of the graph around a region, which has `arguments`.
        """
        self.bound = bound
        self.values: dict[Value, Tensor] = {}
        self.symbols: dict[int, Any] = dict(given or {})
        self._rounding = rounding
        self._sources = bound.sources if sources is None else sources
        self._arguments = arguments
        self._iteration = iteration
        self._done = 0
        self._last_uses = {} if keeps_all else {value: node.id for node in bound.nodes for value in node.operands}
        for output in bound.graph.outputs:
            self._last_uses.pop(output, None)

    def advance(self, end: int | None = None) -> Evaluation:
        """Up to the node with the id `end`, or through all."""
        for node in self.bound.nodes[self._done : end]:
            try:
                self.values.update(zip(node.results, self._results_of(node), strict=True))
            except (RuntimeError, IndexError, ValueError, ZeroDivisionError) as error:
                if isinstance(error, Error) and not isinstance(error, InputError):
                    raise
                raise MeaninglessError(f"{node.op}: {error}") from error
            for value in node.operands:
                if self._last_uses.get(value) == node.id:
                    self.values.pop(value, None)
            self._done = node.id + 1
        return self

    def outputs(self) -> list[Tensor]:
        self.advance()
        return [self.values[output] for output in self.bound.graph.outputs]

    def _number(self, value: Any) -> Any:
        return _native.with_values(value, self.symbols) if isinstance(value, _native.Expr) else value

    def _results_of(self, node: Node) -> list[Tensor]:
        operands = [self.values[value] for value in node.operands]
        if node.op in ("guard", "require"):
            if not self._number(node.attributes.condition):
                raise ValueError("the condition does not hold")
            return []
        if node.op in ("item", "given"):
            self.symbols.update(
                (symbol.symbols[0], x.item()) for symbol, x in zip(node.defined_symbols, operands, strict=False)
            )
            return []
        if node.op == "iteration":
            self.symbols[node.attributes.defines.symbols[0]] = self._iteration
            return []

        if node.regions:
            results = self._branch(node, operands) if node.op == "if" else self._loop(node, operands)
        else:
            results = self._leaf(node) if node.op in _DATA else self._computed(node, operands)
        for result, (_, shape) in zip(results, node.types, strict=True):
            for size, actual in zip(shape, result.shape, strict=True):
                if isinstance(size, _native.Expr) and size.is_symbol:
                    self.symbols.setdefault(size.symbols[0], actual)
            if list(result.shape) != list(map(self._number, shape)):
                raise ValueError(f"its result has the shape {list(result.shape)}, which its type does not")
        return results

    def _region(self, region: BoundGraph, arguments: list[Tensor], iteration: int = 0) -> list[Tensor]:
        return Evaluation(
            region,
            rounding=self._rounding,
            given=self.symbols,
            sources=self._sources,
            arguments=arguments,
            iteration=iteration,
        ).outputs()

    def _branch(self, node: Node, operands: list[Tensor]) -> list[Tensor]:
        side = node.attributes.then if self._number(node.attributes.condition) else node.attributes.otherwise
        return self._region(self.bound.with_graph(side), operands)

    def _loop(self, node: Node, operands: list[Tensor]) -> list[Tensor]:
        body, carried = self.bound.with_graph(node.attributes.body), node.attributes.carried
        collected = [
            [torch.empty([0, *map(self._number, shape[1:])], dtype=dtype)] for dtype, shape in node.types[carried:]
        ]
        for index in sorted(range(self._number(node.attributes.count)), reverse=bool(node.attributes.reversed)):
            results = self._region(body, operands, index)
            operands = results[:carried] + operands[carried:]
            for pieces, piece in zip(collected, results[carried:], strict=True):
                pieces.append(piece)
        return operands[:carried] + [torch.cat(pieces) for pieces in collected]

    def _leaf(self, node: Node) -> list[Tensor]:
        if node.op == "argument":
            return [self._arguments[node.attributes.index]]
        if node.op in SOURCES:
            return [self._sources[self.bound.number_of(node)]]
        (dtype, shape), data = node.types[0], bytearray(node.attributes.data)
        return [torch.frombuffer(data, dtype=dtype).reshape(shape) if data else torch.empty(shape, dtype=dtype)]

    def _computed(self, node: Node, operands: list[Tensor]) -> list[Tensor]:
        if node.op not in MEANINGS and node.op != "draw":
            return self._by_formula(node, operands)
        op, rounding = Operation(), self._rounding
        for name, attribute in vars(node.attributes).items():
            setattr(op, name, attribute.decode() if isinstance(attribute, bytes) else mapped(attribute, self._number))
        op.blurred, op.filler = (rounding.of_sums, rounding.filler) if rounding else (_as_it_is, 0.0)
        if not node.defined_symbols:
            shapes = [list(map(self._number, each.shape)) for each in node.types]
            op.shape = shapes[0]
            if not any(map(math.prod, shapes)):  # PyTorch's kernels refuse some empty tensors.
                return [torch.empty(shape, dtype=each.dtype) for shape, each in zip(shapes, node.types, strict=True)]
        if node.op == "draw":
            empty = torch.empty(op.shape, dtype=node.types[0].dtype)
            return [fill_at_random(empty, op.distribution, op.arguments)]

        operands = [each.float() if each.dtype in HALVES else each for each in operands]
        found = MEANINGS[node.op](op, *(rounding.of_operands(node, operands) if rounding else operands))
        return [
            (rounding.of_result(node, result, dtype) if rounding else result).to(dtype)
            for result, (dtype, _) in zip([found] if isinstance(found, Tensor) else found, node.types, strict=True)
        ]

    def _by_formula(self, node: Node, operands: list[Tensor]) -> list[Tensor]:
        """An op without a meaning of its own means what its declaration's formula does."""
        graph = _native.Graph()
        for index, x in enumerate(operands):
            graph.add("input", [], source_attributes(index, x.dtype, list(x.shape)), node.origin)
        attributes = {name: mapped(each, self._number) for name, each in vars(node.attributes).items()}
        number, _ = graph.add(node.op, [(index, 0) for index in range(len(operands))], attributes, node.origin)
        graph.outputs = [(number, 0)]
        formula = BoundGraph(_native.with_formulas(graph), operands, [])
        if any(each.op == node.op for each in formula.nodes):
            raise UnsupportedError(f"{node.op} has neither a formula nor a meaning in {__package__}")
        return Evaluation(formula, rounding=self._rounding).outputs()


def _as_it_is(x: Tensor) -> Tensor:
    return x


def results_of(bound: BoundGraph, rounding: Rounding | None = None) -> Results:
    wanted = bound.wanted if bound.seeded else ()
    with torch.enable_grad():
        sources = [each.detach().requires_grad_(number in wanted) for number, each in enumerate(bound.sources)]
        outputs = Evaluation(bound, rounding=rounding, sources=sources).outputs()
        seeded = zip((outputs[place] for place in bound.seeded), seeds_for(bound, outputs), strict=True)
        roots = [(output, seed) for output, seed in seeded if output.requires_grad]
        if roots:
            torch.autograd.backward([output for output, _ in roots], [seed for _, seed in roots])
    gradients = {number: each.grad for number, each in enumerate(sources) if each.grad is not None}
    return Results([output.detach() for output in outputs], gradients)


def has_meaning(bound: BoundGraph) -> bool:
    try:
        Evaluation(bound).advance()
    except MeaninglessError:
        return False
    return True
