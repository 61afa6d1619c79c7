"""How a traced tensor would lie in eager's memory, for code that asks, and the few ops whose result depends on that.

Nothing is worked out until one asks. Most tensors are then row-major for any sizes, by what made them. For the
others PyTorch is asked, by running the ops that made them on blank tensors. The program is guarded on what the answer
rests on: the layouts of the arguments and weights that were looked at, and which sizes are 0 or 1.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import itertools
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from boxwright import _native
from boxwright._capture import stride_formulas
from boxwright._capture.tensor_objects import Assumption
from boxwright._errors import UnsupportedError
from boxwright._native import Aliasing
from boxwright._torch import generators
from boxwright._torch.autocast import without_autocast
from boxwright._torch.dispatch import without_modes
from boxwright._torch.operators import schema_of
from boxwright._torch.symbols import SYMBOLIC_TYPES, to_native
from boxwright._torch.tensors import TORCH_DTYPES

_T = TypeVar("_T")
_Task = Generator[Any, Any, _T]  # Yields the tasks whose results it needs. Models are too deep for recursion.

# Their results are contiguous, however their operands lie.
_ALWAYS_CONTIGUOUS = (
    *("addmm", "baddbmm", "bmm", "embedding", "linear", "matmul", "mm", "layer_norm", "native_layer_norm"),
    *("log_softmax", "_log_softmax", "softmax", "_softmax", "new_empty", "new_full", "new_ones", "new_zeros"),
    *("blend_bytes", "paste_masks", "ps_roi_align", "ps_roi_pool", "resized_peaks", "roi_align", "roi_pool"),
)
_PERMUTATIONS = ("permute", "t", "transpose")
_KEEPING_EVERY_ELEMENT = ("alias", "detach", "squeeze", "unflatten", "_unsafe_view", "unsqueeze", "view", "view_as")
_POOLS = ("adaptive_avg_pool2d", "adaptive_max_pool2d", "avg_pool2d", "max_pool2d")
_CHOICE = "choice"
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class _Kind(enum.Enum):
    CONTIGUOUS = enum.auto()
    ROW_MAJOR = enum.auto()  # But it may have gaps or repeats.
    OTHER = enum.auto()


@dataclasses.dataclass(eq=False)
class _Node:
    """A tensor, and the call that made it."""

    handle: _native.Handle
    device: torch.device
    name: str = ""
    op: Any = None
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)  # With nodes in place of tensors.
    position: int = 0  # Among the call's results.
    source: tuple[Tensor, bool, int] | None = None  # Or else the real tensor, whether it is a weight, and its number.
    function: Callable[..., Tensor] | None = None  # What eager calls, if that is more than one op.
    stands_for_a_copy: bool = False  # The importer took it to be contiguous, and gave it as its own `contiguous()`.
    kind: _Kind | None = None
    strides: tuple[int, ...] | None = None  # In the call being captured.

    @property
    def rank(self) -> int:
        return len(self.handle.shape)

    @property
    def operands(self) -> list[_Node]:
        lists = (each if isinstance(each, list) else [each] for each in self.arguments.values())
        return [each for each in itertools.chain.from_iterable(lists) if isinstance(each, _Node)]

    @property
    def format(self) -> torch.memory_format:
        return self.arguments.get("memory_format") or torch.preserve_format


class Strides:
    """Of one capture."""

    def __init__(self, importer: _native.Importer, input_count: int, assumptions: dict[object, Assumption]) -> None:
        self._importer = importer
        self._input_count = input_count
        self._assumptions = assumptions
        self._nodes: dict[int, _Node] = {}  # By the id of the handle.
        self.are_hidden = False  # Code that asks is told of a contiguous tensor that is in no other format.

    def add_source(self, handle: _native.Handle, tensor: Tensor, number: int) -> None:
        """`number` counts the inputs and then the parameters."""
        self._nodes[id(handle)] = _Node(handle, tensor.device, source=(tensor, number >= self._input_count, number))

    def add_constant(self, handle: _native.Handle, device: torch.device) -> None:
        self._nodes[id(handle)] = _Node(handle, device, kind=_Kind.CONTIGUOUS)

    def add_choice(self, handle: _native.Handle, device: torch.device) -> None:
        """The result of a branch or a loop."""
        kind = _Kind.CONTIGUOUS if self._importer.is_contiguous(handle) else None
        self._nodes[id(handle)] = _Node(handle, device, _CHOICE, kind=kind)

    def call(self, name: str, op: Any, arguments: dict[str, Any], handle_of: Callable[[Tensor], Any]) -> OpCall:
        def kept(value: Any) -> Any:
            if isinstance(value, Tensor):
                return self._nodes[id(handle_of(value))]
            if isinstance(value, (list, tuple)):
                return [kept(each) for each in value]
            return to_native(value) if isinstance(value, SYMBOLIC_TYPES) else value

        return OpCall(self, name, op, {key: kept(value) for key, value in arguments.items()})

    def add_results(self, call: OpCall, handles: Sequence[_native.Handle], device: torch.device) -> None:
        if call.name == "contiguous" and handles[0] == call.arguments["self"].handle:
            call.arguments["self"].stands_for_a_copy = True
        for position, handle in enumerate(handles):
            self._nodes[id(handle)] = _Node(handle, device, call.name, call.op, call.arguments, position)

    def put_down_to(self, function: Callable[..., Tensor], call: OpCall, result: _native.Handle) -> None:
        """The strides of `result` are those that `function` gives for the arguments of `call`."""
        device = self._nodes[id(result)].device
        self._nodes[id(result)] = _Node(result, device, call.name, arguments=call.arguments, function=function)

    def has_format(self, handle: _native.Handle, memory_format: torch.memory_format) -> _native.Scalar:
        """`Tensor.is_contiguous`, as a condition on the sizes."""
        node, sizes = self._nodes[id(handle)], handle.shape
        is_usual = memory_format not in _CHANNELS_LAST.values()
        if self.are_hidden or not (is_usual or _CHANNELS_LAST.get(node.rank) == memory_format):
            return is_usual
        if is_usual and (self._importer.is_contiguous(handle) or _is_packed(node)):
            return True
        with without_modes():
            if is_usual and node.source:
                return self._assume_contiguity(*node.source)
            if (strides := self._formulas(node)) is None:
                return self._example(node).is_contiguous(memory_format=memory_format)
        if is_usual:
            return stride_formulas.are_contiguous(sizes, strides)
        return stride_formulas.are_dense(sizes, strides, [0, *range(2, node.rank), 1])

    def of(self, handle: _native.Handle) -> list[_native.Scalar]:
        """`Tensor.stride`, in terms of the sizes."""
        if self.are_hidden:
            return stride_formulas.dense(handle.shape, range(len(handle.shape)))
        with without_modes():
            strides = self._formulas(self._nodes[id(handle)])
        if strides is None:
            raise UnsupportedError("stride() of a tensor that has gaps, or is permuted and empty, is not compiled")
        return strides

    def _formulas(self, node: _Node) -> list[_native.Scalar] | None:
        """None unless it is a view of a tensor without gaps."""
        sizes = node.handle.shape
        if node.name in stride_formulas.VIEWS:
            operand = node.operands[0]
            strides = self._formulas(operand)
            if strides is None:
                return None
            return stride_formulas.of_view(node.name, node.arguments, operand.handle.shape, sizes, strides)
        if _run(self._kind(node)) is _Kind.CONTIGUOUS:
            return stride_formulas.dense(sizes, range(node.rank))
        example = self._example(node)
        order = _order_of(example.shape, example.stride())
        is_dense = stride_formulas.dense(example.shape, order) == list(example.stride())
        return stride_formulas.dense(sizes, order) if is_dense else None

    def order(self, node: _Node) -> list[int]:
        if sum(size != 1 for size in node.handle.shape) <= 1 or _is_packed(node):
            return list(range(node.rank))
        if node.name == "empty_like" and node.format in _CHANNELS_LAST.values():
            return [0, *range(2, node.rank), 1]
        # A permutation has one order for all sizes, which spares the program a guard on them.
        steps, base = [], node
        while base.name in (*_PERMUTATIONS, "empty_like") and base.format == torch.preserve_format:
            steps.append(base)
            base = base.operands[0]
        if _is_packed(base) or _run(self._kind(base)) is _Kind.CONTIGUOUS:
            tensor = torch.empty([2] * node.rank, device="meta")
            for step in reversed(steps):
                tensor = _called(step, lambda _, operand=tensor: operand, self._importer)  # type: ignore[misc]
            return _order_of(tensor.shape, tensor.stride())
        if _run(self._kind(node)) is not _Kind.OTHER:
            return list(range(node.rank))
        return _order_of(self._sizes(node), _run(self._strides(node)))

    def is_contiguous(self, node: _Node) -> bool:
        is_contiguous = _is_packed(node) or _run(self._kind(node)) is _Kind.CONTIGUOUS
        return is_contiguous or self._example(node).is_contiguous()

    def is_channels_last(self, node: _Node) -> bool:
        if node.device.type != "cpu" or _is_packed(node) or _run(self._kind(node)) is not _Kind.OTHER:
            return False
        return self._example(node).is_contiguous(memory_format=_CHANNELS_LAST[node.rank])

    def _example(self, node: _Node) -> Tensor:
        _run(self._strides(node))
        return self._example_of(node)

    def _example_of(self, node: _Node) -> Tensor:
        """Of one whose strides are known."""
        sizes = self._sizes(node)
        strides = node.source[0].stride() if node.source else node.strides or _row_major(sizes)
        return torch.empty_strided(sizes, strides, device="meta")

    def _kind(self, node: _Node) -> _Task[_Kind]:
        if node.kind is None and node.name == _CHOICE:
            raise UnsupportedError("the result depends on strides that a branch or a loop may change; add contiguous()")
        if node.kind is None:
            node.kind = self._assume_layout(*node.source) if node.source else (yield self._kind_for_any_sizes(node))
        if node.kind is None:
            node.strides = yield self._ask_pytorch(node)
            node.kind = _Kind.CONTIGUOUS if node.strides == _row_major(self._sizes(node)) else _Kind.OTHER
        if node.kind is _Kind.OTHER and node.stands_for_a_copy and not self._example_of(node).is_contiguous():
            cause = "the result depends on a memory format that only the strides of an axis of size 1 show"
            raise UnsupportedError(f"{cause}; clone that tensor with memory_format=torch.contiguous_format")
        return node.kind

    def _kind_for_any_sizes(self, node: _Node) -> _Task[_Kind | None]:
        aliasing = _native.aliasing_of(node.name)
        if node.name in _ALWAYS_CONTIGUOUS or (node.name == "cat" and node.rank < 4) or _flattens_a_pool(node):
            return _Kind.CONTIGUOUS
        if aliasing is Aliasing.fresh and (node.rank <= 1 or node.format == torch.contiguous_format):
            return _Kind.CONTIGUOUS
        if node.name in _PERMUTATIONS or node.format in _CHANNELS_LAST.values():
            return None
        if aliasing not in (Aliasing.fresh, Aliasing.convert, Aliasing.view, Aliasing.reshape):
            return None
        kinds = set()
        for operand in node.operands:
            if not _is_ignored(operand, node):
                kinds.add((yield self._kind(operand)))
        if _Kind.OTHER in kinds:
            return None
        if aliasing is Aliasing.fresh or node.name == "contiguous":
            return _Kind.CONTIGUOUS
        is_whole = aliasing is not Aliasing.view or node.name in _KEEPING_EVERY_ELEMENT
        return _Kind.CONTIGUOUS if is_whole and _Kind.ROW_MAJOR not in kinds else _Kind.ROW_MAJOR

    def _strides(self, node: _Node) -> _Task[tuple[int, ...]]:
        if (yield self._kind(node)) is _Kind.CONTIGUOUS:
            return _row_major(self._sizes(node))
        if node.strides is None:
            node.strides = node.source[0].stride() if node.source else (yield self._ask_pytorch(node))
        return node.strides

    def _ask_pytorch(self, node: _Node) -> _Task[tuple[int, ...]]:
        strides = {}
        for operand in node.operands:
            is_ignored = _is_ignored(operand, node)
            strides[operand] = (1,) * operand.rank if is_ignored else (yield self._strides(operand))
        sizes = self._sizes(node)
        if _native.aliasing_of(node.name) is Aliasing.view and node.name not in _PERMUTATIONS + _KEEPING_EVERY_ELEMENT:
            for size, whole in zip(node.handle.shape[::-1], node.operands[0].handle.shape[::-1], strict=False):
                self._importer.decide(_native.apply("equal", size, whole))  # Whether a slice leaves gaps.

        def blank(filler: int, operand: _Node) -> Tensor:
            dtype = TORCH_DTYPES[operand.handle.dtype]
            tensor = torch.empty_strided(self._sizes(operand), strides[operand], dtype=dtype, device=operand.device)
            memory = tensor.new_empty(0).set_(tensor.untyped_storage())
            memory.fill_(1 if dtype is torch.bool or node.name in ("nonzero", "argwhere") else filler)
            return tensor

        for filler in (0, 1):  # An index is safe as 0, and a divisor as 1.
            try:
                with generators.undone(), torch.no_grad(), without_autocast():
                    result = _called(node, functools.partial(blank, filler), self._importer)
            except (RuntimeError, IndexError, ValueError):
                continue
            if list(result.shape) == sizes:
                return result.stride()
            # Its sizes depend on the data.
            order = _order_of(result.shape, result.stride())
            return torch.empty_permuted(sizes, order, device="meta").stride()
        raise UnsupportedError(f"the result depends on the strides that {node.name}() gives, which are not known")

    def _sizes(self, node: _Node) -> list[int]:
        """In this call. Sizes of 0 and 1 are guarded, since PyTorch gives such axes strides by other rules."""
        for size in node.handle.shape:
            if not self._importer.decide(_native.apply("less", 1, size)):
                self._importer.specialise(size)
        return [self._importer.evaluate(size) for size in node.handle.shape]

    def _assume_contiguity(self, tensor: Tensor, is_weight: bool, number: int) -> bool:
        found = tensor.is_contiguous()
        cause = f"the code asks whether {'a weight' if is_weight else 'an argument'} is contiguous, and that changed"
        self._assumptions["contiguous", number] = Assumption(lambda now: now[number].is_contiguous() == found, cause)
        return found

    def _assume_layout(self, tensor: Tensor, is_weight: bool, number: int) -> _Kind:
        layout = _layout_of(tensor)
        holds = functools.partial(_lies_alike, number, tensor.shape, tensor.stride(), layout)
        cause = f"{'a weight' if is_weight else 'an argument'} has another memory format, on which the result depends"
        self._assumptions["layout", number] = Assumption(holds, cause)
        return _Kind.CONTIGUOUS if layout is None else _Kind.OTHER


@dataclasses.dataclass
class OpCall:
    """What the importer may ask about the tensor that an op fills with random numbers, or else reads."""

    strides: Strides
    name: str
    op: Any
    arguments: dict[str, Any]

    def order(self) -> list[int]:
        filled = self._filled()
        return _in_eager(self.strides.order, filled) if filled else []

    def is_contiguous(self) -> bool:
        filled = self._filled()
        return _in_eager(self.strides.is_contiguous, filled) if filled else True

    def is_channels_last(self) -> bool:
        return _in_eager(self.strides.is_channels_last, self._first())

    def _first(self) -> _Node:
        return cast("_Node", next(iter(self.arguments.values())))

    def _filled(self) -> _Node | None:
        """None for a new contiguous tensor."""
        if self.name.endswith(("_like", "dropout", "dropout_")) or self.name in ("uniform", "exponential"):
            model = self._first()
            arguments = {"self": model, "memory_format": self.arguments.get("memory_format")}
            return _Node(model.handle, model.device, "empty_like", torch.ops.aten.empty_like.default, arguments)
        return self._first() if self.name.endswith("_") else self.arguments.get("out")


def gives_contiguous_results(weight: Tensor) -> bool:
    """A channels-last 1x1 kernel counts as contiguous, but makes a convolution's result channels-last."""
    return weight.is_contiguous() and (weight.dim() < 4 or _layout_of(weight) is None)


def _in_eager(question: Callable[[_Node], _T], node: _Node) -> _T:
    with without_modes():
        return question(node)


def _run(task: _Task[_T]) -> _T:
    waiting: list[_Task[Any]] = [task]
    result: Any = None
    while waiting:
        try:
            waiting.append(waiting[-1].send(result))
            result = None
        except StopIteration as done:
            waiting.pop()
            result = done.value
    return cast("_T", result)


def _called(node: _Node, tensor_for: Callable[[_Node], Tensor], importer: _native.Importer) -> Tensor:
    def real(value: Any) -> Any:
        if isinstance(value, list):
            return [real(each) for each in value]
        if isinstance(value, _Node):
            return tensor_for(value)
        return importer.evaluate(value) if isinstance(value, _native.Expr) else value

    names = schema_of(node.op).defaults if node.op else node.arguments
    op = node.function or node.op or getattr(torch.ops.aten, node.name)
    results = op(**{name: real(node.arguments[name]) for name in names if name in node.arguments})
    return cast("Tensor", results if isinstance(results, Tensor) else results[node.position])


def _is_ignored(operand: _Node, node: _Node) -> bool:
    """A line, such as a bias, has no order to pass on to a new tensor."""
    return operand.rank <= 1 and _native.aliasing_of(node.name) in (Aliasing.fresh, Aliasing.strided)


def _is_packed(node: _Node) -> bool:
    """Whether it is sure to be contiguous, though its axes of size 1 may have any strides."""
    if node.name in _POOLS:
        return node.handle.shape[-2:] == [1, 1]
    return (
        node.format == torch.contiguous_format and node.name != "to"
    )  # Which may return a transposed tensor as it is.


def _flattens_a_pool(node: _Node) -> bool:
    """In either memory format, a batch's images follow each other."""
    is_flat = node.name == "flatten" and node.rank == 2 and node.arguments["start_dim"] == 1
    return is_flat and node.operands[0].name in _POOLS and node.operands[0].rank == 4


def _row_major(sizes: Sequence[int]) -> tuple[int, ...]:
    products = itertools.accumulate(reversed(sizes), lambda stride, size: stride * max(size, 1), initial=1)
    return tuple(products)[-2::-1]


def _order_of(sizes: Sequence[int], strides: Sequence[int]) -> list[int]:
    return sorted(range(len(sizes)), key=lambda axis: (-strides[axis], -max(sizes[axis], 1)))


def _layout_of(tensor: Tensor) -> object:
    """All that PyTorch's choices read from strides: their order, gaps, ties and zeros. None for the usual ones."""
    sizes, strides = tensor.shape, tensor.stride()
    if strides == _row_major(sizes):
        return None
    layout, inner, reach = [], 0, 1
    for axis in reversed(_order_of(sizes, strides)):
        layout.append((axis, strides[axis] == 0, strides[axis] == inner, strides[axis] == reach))
        inner, reach = strides[axis], strides[axis] * sizes[axis] or reach
    return layout


def _lies_alike(number: int, shape: torch.Size, strides: object, layout: object, sources: list[Tensor]) -> bool:
    tensor = sources[number]
    return (tensor.stride() == strides and tensor.shape == shape) or _layout_of(tensor) == layout
