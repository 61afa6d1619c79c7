"""Shows from a graph that its layers keep the images of a batch apart.

The number of images, N, is a symbol. A value that holds several has one axis of size N times something. Along it they
lie one after another, or do so several times over, if a reshape has merged an outer axis into it. Each op that is given
such a value must leave that axis alone. Nothing else may depend on N.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from boxwright import _native
from boxwright._errors import UnsupportedError
from boxwright._guards.categories import names_in

Axes = Sequence[int | None]  # The batch's axis in each operand that has one.
Shapes = Sequence[Sequence[Any]]
Rule = Callable[[Axes, Shapes, Mapping[str, Any]], bool]

_ACROSS = "'{}' works across the images or boxes of the batch"
_ON_LENGTH = "the code depends on how many images or boxes the batch has"
_ELEMENTWISE = names_in(
    "exp expm1 log log2 log1p sqrt sin cos tanh erf sigmoid floor ceil round trunc div atan2 detach neg abs sub",
    "floor_div trunc_div remainder fmod pow bit_not bit_and bit_or bit_xor add mul minimum maximum eq ne lt le where",
    "cast",
)
_ON_IMAGES = names_in(
    "conv conv_transpose group_norm max_pool avg_pool adaptive_avg_pool resize_nearest resize_bilinear"
)
_ON_LAST_AXIS = names_in("linear layer_norm softmax cumsum top_k")
_REDUCTIONS = [f"reduce_{name}" for name in ("sum", "prod", "max", "min", "argmax", "argmin")]


def _is_alone(axes: Axes) -> bool:
    """Whether only the first operand holds the batch, so that the weights are the same for all images."""
    return all(axis is None for axis in axes[1:])


def _overwrite(axes: Axes, shapes: Shapes, attributes: Mapping[str, Any]) -> bool:
    axis = axes[0]
    is_whole = axis is not None and axis == axes[1] and repr(shapes[0][axis]) == repr(shapes[1][axis])
    return is_whole and (attributes["starts"][axis], attributes["steps"][axis]) == (0, 1)


def _gather(axes: Axes, _shapes: Shapes, _attributes: Mapping[str, Any]) -> bool:
    return axes[0] is None or (_is_alone(axes) and axes[0] >= len(axes) - 1)


# An op without a rule may not be given a batch.
_RULES: dict[str, Rule] = {
    **dict.fromkeys((*_ELEMENTWISE, "permute", "expand", "reshape"), lambda *_: True),
    **dict.fromkeys(_ON_IMAGES, lambda axes, *_: axes[0] == 0 and _is_alone(axes)),
    **dict.fromkeys(_ON_LAST_AXIS, lambda axes, shapes, _: axes[0] != len(shapes[0]) - 1 and _is_alone(axes)),
    **dict.fromkeys(_REDUCTIONS, lambda axes, _, attributes: axes[0] not in attributes["axes"]),
    **dict.fromkeys(("slice", "concat", "cumprod"), lambda axes, _, attributes: attributes["axis"] not in axes),
    **dict.fromkeys(("attention", "sample_points"), lambda axes, *_: axes[0] == 0 and set(axes) <= {0, None}),
    "matmul": lambda axes, *_: tuple(axes) in ((0, 0), (1, None), (None, 2)),
    "overwrite": _overwrite,
    "gather": _gather,
}


class BatchAxis:
    def __init__(self, count: _native.Expr) -> None:
        """`count` is N, an expression of one symbol."""
        self._count = count
        (self._symbol,) = count.symbols

    def check(self, graph: _native.Graph, exempt: str) -> None:
        """Raises for the first node that may mix images. A slice with the origin `exempt` takes the first image out."""
        nodes = graph.nodes()
        # By node: how many times over its axis runs through the images. One that is the same for all has no entry.
        repeats: dict[int, Any] = {}
        for number, (op, operands, attributes, types, origin, symbols, _) in enumerate(nodes):
            shapes = [nodes[node][3][place][1] for node, place in operands]
            # What eager only checks gives no other result.
            if not (self._symbol in symbols or self._is_in(shapes)) or op in ("input", "require"):
                continue
            if op == "guard" and repr(attributes["condition"]) in self._tests_for_content(nodes):
                continue
            results = [shape for _, shape in types]
            given = list({repr(repeats[node]): repeats[node] for node, _ in operands if node in repeats}.values())
            if op == "slice" and origin == exempt and not self._is_in(results) and repr(given) in ("[]", "[1]"):
                continue
            if cause := self._objection(op, shapes, attributes, results):
                raise UnsupportedError(cause, origin)
            if op == "reshape":
                given = [self._repeats_after(shapes[0], given[0] if given else 1, results[0])]
            if len(given) > 1 or any(each is None for each in given):
                raise UnsupportedError(_ACROSS.format(op), origin)
            if given:
                repeats[number] = given[0]
        for node, place in graph.outputs:
            if self._is_in(nodes[node][3][place][1]):
                raise UnsupportedError(_ON_LENGTH, nodes[node][4])

    def is_first_axis(self, shape: Sequence[Any], rows: Any) -> bool:
        """Whether `shape` has `rows` for each image along its first axis."""
        return self._axis_of(shape) == 0 and repr(shape[0]) == repr(_native.apply("mul", self._count, rows))

    def _tests_for_content(self, nodes: Sequence[Any]) -> set[str]:
        """The ways to say that a value is not empty. If that holds for one image, it holds for a batch with it."""
        shapes = {repr(shape): shape for node in nodes for _, shape in node[3] if self._is_in(shape)}.values()
        sizes = [
            size for each in shapes if (at := self._axis_of(each)) is not None for size in (each[at], _count(each))
        ]
        return {repr(test) for size in sizes for test in _tests_for_positive(size)}

    def _objection(self, op: str, shapes: Shapes, attributes: Mapping[str, Any], results: Shapes) -> str | None:
        settings = [value for name, value in attributes.items() if name != "shape" or op not in ("reshape", "expand")]
        if not shapes:
            return _ON_LENGTH
        axes = list(map(self._axis_of, shapes))
        after = list(map(self._axis_of, results))
        has_axes = after and None not in after and not (self._is_in(shapes) and set(axes) == {None})
        if not (has_axes and op in _RULES and _RULES[op](axes, shapes, attributes)):
            return _ACROSS.format(op)
        return _ON_LENGTH if self._is_in(settings) else None

    def _repeats_after(self, before: Sequence[Any], repeats: Any, after: Sequence[Any]) -> Any:
        """Of a reshape, which keeps the number of elements outside N. None if N does not end up within one axis."""
        old, new = self._axis_of(before), self._axis_of(after)
        if old is None or new is None:
            return None
        within = _quotient(_count([*before[:old], repeats]), _count(after[:new]))
        fits = within is not None and _quotient(after[new], _count([within, self._count])) is not None
        return within if fits else None

    def _axis_of(self, shape: Sequence[Any]) -> int | None:
        """None also if N comes into the shape in any other way."""
        axes = [axis for axis, size in enumerate(shape) if self._is_in(size)]
        if len(axes) != 1:
            return None
        each = _native.with_values(shape[axes[0]], {self._symbol: 1})
        return axes[0] if repr(_native.apply("mul", self._count, each)) == repr(shape[axes[0]]) else None

    def _is_in(self, value: Any) -> bool:
        if isinstance(value, list):
            return any(map(self._is_in, value))
        return isinstance(value, _native.Expr) and self._symbol in value.symbols


def _count(sizes: Sequence[Any]) -> Any:
    multiply: Callable[[Any, Any], Any] = functools.partial(_native.apply, "mul")
    return functools.reduce(multiply, sizes, 1)


def _tests_for_positive(size: Any) -> list[Any]:
    apply = _native.apply
    return [apply("not", apply("equal", size, 0)), apply("less", 0, size), apply("less_equal", 1, size)]


def _quotient(dividend: Any, divisor: Any) -> Any:
    """None unless it is exact for all sizes."""
    if repr(dividend) == repr(divisor):
        return 1
    quotient = _native.apply("floor_div", dividend, divisor)
    return quotient if repr(_count([quotient, divisor])) == repr(dividend) else None
