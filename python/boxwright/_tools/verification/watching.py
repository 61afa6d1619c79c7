"""Watches an eager call: which modules it calls, and what each cut decides. A subclass may decide otherwise."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from boxwright._capture.ops import pushed
from boxwright._capture.origin import Origins
from boxwright._tools.verification.cuts import Cut, Path, Rounding, Step, Threshold
from boxwright._tools.verification.orderings import Ordering, Ranking, Suppression
from boxwright._tools.verification.replacing import Arguments, around_modules, replaced

Proceed = Callable[[], Any]


class Watcher:
    def __init__(self, model: object, origins: Origins) -> None:
        self.cuts: dict[Hashable, Cut] = {}
        self.calls: list[Path] = []
        self.returned: list[Path] = []  # The same, in the order in which they ended.
        self.dtypes: set[torch.dtype] = set()  # Of every float that an op gave.
        self._model, self._origins = model, origins
        self._path: Path = ()
        self._counts: collections.Counter[Hashable] = collections.Counter()
        self._sliceable: dict[int, tuple[Tensor, Ordering]] = {}
        self._is_paused = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            # These would arrive as NMS on shifted boxes, or as one call for each class and a sort.
            if box_ops := sys.modules.get("torchvision.ops.boxes"):
                for name in ("_batched_nms_vanilla", "_batched_nms_coordinate_trick"):
                    stack.enter_context(replaced(box_ops, name, self._batched_nms))
            stack.enter_context(around_modules(self._enter))
            stack.enter_context(pushed(_Ops(self._dispatch)))
            yield

    def selecting_paths(self) -> set[Path]:
        return {cut.path for cut in self.cuts.values() if cut.selects}

    def choice_for(self, cut: Cut) -> Tensor | None:
        """What to decide, or None to leave it to PyTorch."""
        return None

    def call_module(self, path: Path, arguments: Arguments, proceed: Proceed) -> Any:
        return proceed()

    def after_op(self, name: str, result: Any) -> Any:
        return result

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For work that is not the model's."""
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    def _next(self, thing: Hashable) -> int:
        self._counts[self._path, thing] += 1
        return self._counts[self._path, thing] - 1

    def _enter(self, module: nn.Module, arguments: Arguments, proceed: Proceed) -> Any:
        if module is self._model and not self._path:
            return proceed()
        outer, self._path = self._path, (*self._path, Step(module, self._next(module)))
        self.calls.append(self._path)
        try:
            return self.call_module(self._path, arguments, proceed)
        finally:
            self.returned.append(self._path)
            self._path = outer

    def _batched_nms(self, original: Any, boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Any:
        proceed = functools.partial(original, boxes, scores, idxs, iou_threshold)
        with self.paused():
            return self._decide(Suppression(boxes, scores, idxs, iou_threshold), proceed)

    def _dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        proceed = functools.partial(op, *args, **kwargs)
        if self._is_paused:
            return proceed()
        name = op._schema.name
        if name == "aten::slice" and self._sliceable and args[0].dtype == torch.int64:
            self._note_slice(*_named(op, args, kwargs).values())
        is_on_floats = args and isinstance(args[0], Tensor) and args[0].is_floating_point() and not args[0].is_meta
        cut = _cut_for(op, _named(op, args, kwargs)) if is_on_floats and name in _MAKERS else None
        result = self.after_op(name, proceed()) if cut is None else self._decide(cut, proceed)
        if isinstance(result, Tensor) and result.is_floating_point():
            self.dtypes.add(result.dtype)
        return result

    def _decide(self, cut: Cut, proceed: Proceed) -> Any:
        kind: type = type(cut)
        cut.path, cut.key = self._path, (self._path, kind, self._next(kind))
        cut.at = self._origins.of_frame(sys._getframe())
        choice = self.choice_for(cut)
        result = proceed() if choice is None else tree_map(lambda each: each.to(cut.device), cut.result_of(choice))
        cut.choice = cut.choice_in(result).cpu() if choice is None else choice
        self.cuts[cut.key] = cut
        if isinstance(cut, Ordering) and cut.selects:
            indices = result if isinstance(result, Tensor) else result[1]
            self._sliceable[indices.data_ptr()] = indices, cut  # Held, so that no other tensor takes its address.
        return result

    def _note_slice(self, sliced: Tensor, dim: int, start: int | None, end: int | None, step: int) -> None:
        if start or step != 1 or end is None or end <= 0 or sliced.data_ptr() not in self._sliceable:
            return
        indices, cut = self._sliceable[sliced.data_ptr()]
        if indices.shape == sliced.shape and dim % sliced.dim() == cut.dim:
            cut.used = min(cut.used, end)


class _Ops(TorchDispatchMode):
    def __init__(self, handle: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> None:
        TorchDispatchMode.__init__(self)
        self._handle = handle

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._handle(op, args, kwargs or {})


def _named(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    declared = op._schema.arguments
    positional = {each.name: value for each, value in zip(declared, args, strict=False)}
    return {each.name: each.default_value for each in declared} | positional | kwargs


def _cut_for(op: Any, given: dict[str, Any]) -> Cut | None:
    return None if op._schema.is_mutable else _MAKERS[op._schema.name](op, given)


def _cast(op: Any, given: dict[str, Any]) -> Cut | None:
    dtype = given["dtype"]
    if dtype is None or dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
        return None
    cut = Rounding(lambda values: values.to(dtype), given["self"])
    cut.device = given["device"] or cut.device
    return cut


def _rank(op: Any, given: dict[str, Any]) -> Cut | None:
    values, dim = given["self"], given["dim"]
    if not values.dim() or not values.numel():
        return None
    largest = given["largest"] if "largest" in given else given["descending"]
    return Ranking(values, dim, given.get("k", values.shape[dim]), largest, lambda *result: result)


def _best(op: Any, given: dict[str, Any]) -> Cut | None:
    values, name = given["self"], op._schema.name
    is_flattened = given.get("dim") is None
    if "dim" not in given or not values.dim() or not values.numel() or (is_flattened and given["keepdim"]):
        return None
    values, dim = (values.flatten(), 0) if is_flattened else (values, given["dim"])

    def shape(*result: Tensor) -> Any:
        best, indices = (each if given["keepdim"] else each.squeeze(dim).clone() for each in result)
        return indices if "arg" in name else (best, indices)

    return Ranking(values, dim, 1, name.endswith("max"), shape)


def _suppress(_op: Any, given: dict[str, Any]) -> Cut | None:
    boxes, scores, *classes, threshold = given.values()
    return Suppression(boxes, scores, classes[0] if classes else None, threshold)


_MAKERS: dict[str, Callable[[Any, dict[str, Any]], Cut | None]] = {
    **dict.fromkeys(
        ("aten::gt", "aten::ge", "aten::lt", "aten::le"),
        lambda op, given: Threshold(op.overloadpacket, given["self"], given["other"]),
    ),
    **dict.fromkeys(("aten::floor", "aten::ceil", "aten::trunc"), lambda op, given: Rounding(op, given["self"])),
    "aten::round": lambda op, given: None if "decimals" in given else Rounding(op, given["self"], edge=0.5),
    "aten::_to_copy": _cast,
    **dict.fromkeys(("aten::topk", "aten::sort"), _rank),
    **dict.fromkeys(("aten::max", "aten::min", "aten::argmax", "aten::argmin"), _best),
    **dict.fromkeys(("torchvision::nms", "boxwright::nms", "boxwright::batched_nms"), _suppress),
}
