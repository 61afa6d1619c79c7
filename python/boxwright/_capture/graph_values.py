"""Numbers the values of graphs by how they are computed, so that two graphs can be compared whatever else they hold."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from boxwright import _native

_SYMBOL = re.compile(r"\bs(\d+)\b")


class Value(NamedTuple):
    op: str
    operands: tuple[int, ...]
    attributes: Any
    type: str


class Numbered(NamedTuple):
    outputs: list[int]
    guards: set[int]


class Numbering:
    def __init__(self) -> None:
        self._numbers: dict[Value, int] = {}
        self._values: list[Value] = []
        # For each number, the inputs' symbols that it depends on; or None if it depends on data or on a draw.
        self.symbols: list[frozenset[int] | None] = []

    def of(self, graph: _native.Graph, parameters: Sequence[Tensor], known: Mapping[int, int] = {}) -> Numbered:
        """The outputs at the positions in `known` are taken to have those numbers."""
        given = {graph.outputs[position]: number for position, number in known.items()}
        numbers: dict[tuple[int, int], int] = {}
        definers: dict[int, int | None] = {}  # Of each symbol. An input's stands for itself.
        guards = set()
        for node, (op, operands, attributes, types, *_) in enumerate(graph.nodes()):
            mentioned = list(dict.fromkeys(_symbols_in([*attributes.values(), *(shape for _, shape in types)])))
            new = [symbol for symbol in mentioned if symbol not in definers]
            if op == "input":
                definers |= dict.fromkeys(new)
            elif op == "parameter":
                attributes["index"] = id(parameters[attributes["index"]])
            names = {symbol: _name(symbol, definers, new) for symbol in mentioned}
            sources = tuple(numbers[place] for place in operands)
            symbols = self._symbols_of(op, sources, {symbol: definers.get(symbol, -1) for symbol in mentioned})
            for result, (dtype, shape) in enumerate(types or [(None, [])]):
                described = tuple(attributes["order"]) if op == "permute" else _text((result, attributes), names)
                value = self._folded(Value(op, sources, described, _text((dtype, shape), names)))
                numbers[node, result] = given.get((node, result), self._number(value, symbols))
            definers |= dict.fromkeys(() if op == "input" else new, numbers[node, 0])
            if op == "guard":
                guards.add(numbers[node, 0])
        return Numbered([numbers[place] for place in graph.outputs], guards)

    def _number(self, value: Value, symbols: frozenset[int] | None) -> int:
        if value not in self._numbers:
            self._numbers[value] = len(self._values)
            self._values.append(value)
            self.symbols.append(symbols)
        return self._numbers[value]

    def _symbols_of(self, op: str, operands: Sequence[int], definers: dict[int, int | None]) -> frozenset[int] | None:
        sources = [*operands, *(each for each in definers.values() if each is not None and each >= 0)]
        inherited = [self.symbols[source] for source in sources]
        if op in ("input", "draw") or None in inherited:
            return None
        own = frozenset(symbol for symbol, definer in definers.items() if definer is None)
        return own.union(*filter(None, inherited))

    def _folded(self, value: Value) -> Value:
        """The importer joins two of these that follow one another, but cannot where it was given the first's result."""
        inner = self._values[value.operands[0]] if value.op in ("reshape", "permute", "expand") else None
        if inner is None or inner.op != value.op:
            return value
        source = self._values[inner.operands[0]]
        if value.op != "permute":
            return source if source.type == value.type else value._replace(operands=inner.operands)
        order = tuple(inner.attributes[axis] for axis in value.attributes)
        return source if order == tuple(sorted(order)) else value._replace(operands=inner.operands, attributes=order)


def _symbols_in(value: Any) -> Iterator[int]:
    if isinstance(value, _native.Expr):
        yield from value.symbols
    elif isinstance(value, list):
        for item in value:
            yield from _symbols_in(item)


def _name(symbol: int, definers: dict[int, int | None], new: list[int]) -> str:
    if symbol not in definers:
        return f"new{new.index(symbol)}"
    return f"s{symbol}" if definers[symbol] is None else f"of{definers[symbol]}"


def _text(value: object, names: dict[int, str]) -> str:
    text = repr(value)
    return _SYMBOL.sub(lambda found: names.get(int(found[1]), found[0]), text) if names else text
