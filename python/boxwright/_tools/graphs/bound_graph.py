"""A graph with the tensors that it runs on."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxwright import _native
from boxwright._torch.tensors import TORCH_DTYPES

Value = tuple[int, int]  # A node's id, and a place among its results.

SOURCES = ("input", "parameter")
LEAVES = (*SOURCES, "constant", "scalar", "given", "argument", "iteration")


class Type(NamedTuple):
    dtype: torch.dtype
    shape: list[Any]  # Of numbers and size expressions.

    def __str__(self) -> str:
        return f"{name_of(self.dtype)}{self.shape}"


class Node(NamedTuple):
    id: int
    op: str
    operands: list[Value]
    attributes: SimpleNamespace  # The op's fields. One that is unset is None, and text is bytes.
    types: list[Type]
    origin: str
    symbols: list[int]  # Those that it mentions.
    is_constant: bool

    @property
    def results(self) -> list[Value]:
        return [(self.id, place) for place in range(len(self.types))]

    @property
    def defined_symbols(self) -> list[_native.Expr]:
        if self.op == "input":
            return [size for size in self.types[0].shape if isinstance(size, _native.Expr) and size.is_symbol]
        defines = getattr(self.attributes, "defines", [])
        return defines if isinstance(defines, list) else [defines]

    @property
    def regions(self) -> list[_native.Graph]:
        return [each for each in vars(self.attributes).values() if isinstance(each, _native.Graph)]


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def types_of(native: Sequence[tuple[_native.DType, list[Any]]]) -> list[Type]:
    return [Type(TORCH_DTYPES[dtype], shape) for dtype, shape in native]


def source_attributes(index: int, dtype: torch.dtype, shape: list[Any]) -> dict[str, Any]:
    return {"index": index, "dtype": name_of(dtype).encode(), "shape": shape}


def mapped(attribute: Any, function: Callable[[Any], Any]) -> Any:
    """With `function` applied to each number or expression in it."""
    if isinstance(attribute, list):
        return list(map(function, attribute))
    return attribute if attribute is None or isinstance(attribute, (bytes, _native.Graph)) else function(attribute)


@dataclasses.dataclass(frozen=True, eq=False)
class BoundGraph:
    """Inputs and then parameters are numbered together, as *sources*."""

    graph: _native.Graph
    inputs: list[Tensor]
    parameters: list[Tensor]
    wanted: Sequence[int] = ()  # The sources that want a gradient.
    written: Sequence[int] = ()  # Those that the model changes in each call.
    gpu: torch.device | None = None  # The one that the model runs it on. The tensors here are on the CPU.

    def with_graph(self, graph: _native.Graph) -> BoundGraph:
        return dataclasses.replace(self, graph=graph)

    def __reduce__(self) -> tuple[Any, ...]:
        return parsed, (str(self.graph), self.inputs, self.parameters, self.wanted, self.written, self.gpu)

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return [
            Node(number, op, operands, SimpleNamespace(**attributes), types_of(types), *rest)
            for number, (op, operands, attributes, types, *rest) in enumerate(self.graph.nodes())
        ]

    def with_inner_nodes(self, nodes: Sequence[Node]) -> Iterator[Node]:
        """Each node, and then those of its regions, at any depth."""
        for node in nodes:
            yield node
            for region in node.regions:
                yield from self.with_inner_nodes(self.with_graph(region).nodes)

    @property
    def ops(self) -> list[Node]:
        """The nodes that do something."""
        return [node for node in self.nodes if node.op not in LEAVES]

    @functools.cached_property
    def sources(self) -> list[Tensor]:
        return [*self.inputs, *self.parameters]

    def number_of(self, source: Node) -> int:
        return int(source.attributes.index) + (len(self.inputs) if source.op == "parameter" else 0)

    def type_of(self, value: Value) -> Type:
        return self.nodes[value[0]].types[value[1]]

    @functools.cached_property
    def active(self) -> set[Value]:
        """The values that a gradient can pass through."""
        active: set[Value] = set()
        for node in self.nodes if self.wanted else ():
            carriers = node.operands[1:] if node.op == "detach" else node.operands
            sources = [self.number_of(each) for each in self.with_inner_nodes([node]) if each.op in SOURCES]
            if not active.isdisjoint(carriers) or any(number in self.wanted for number in sources):
                active.update(value for value in node.results if self.type_of(value).dtype.is_floating_point)
        return active

    @functools.cached_property
    def seeded(self) -> list[int]:
        """The outputs that backward starts from. Without any, the graph has no backward."""
        return [place for place, value in enumerate(self.graph.outputs) if value in self.active]


def parsed(text: str, *data: Any) -> BoundGraph:
    return BoundGraph(_native.parse_graph(text), *data)


def noise(shape: Sequence[int], dtype: torch.dtype, seed: int) -> Tensor:
    return torch.randn(tuple(shape), generator=torch.Generator().manual_seed(seed), dtype=torch.float32).to(dtype)


def seeds_for(bound: BoundGraph, outputs: Sequence[Tensor]) -> list[Tensor]:
    """Gradients for the seeded outputs. Ones would hide a transposed or shifted gradient."""
    return [noise(outputs[place].shape, outputs[place].dtype, 1000 + place) for place in bound.seeded]


def fill_at_random(tensor: Tensor, distribution: str, arguments: Sequence[float]) -> Tensor:
    """A draw that is the same in every run, whichever other draws the graph has."""
    generator = torch.Generator().manual_seed(0)
    if distribution == "randperm":
        return torch.randperm(tensor.numel(), generator=generator, out=tensor)
    filled: Tensor = getattr(tensor, distribution.removeprefix("strided_"))(*arguments, generator=generator)
    return filled
