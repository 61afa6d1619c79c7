"""Watches an eager call: which modules it calls, and what it decides. A subclass may decide otherwise."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from boxwright._agreement.decisions import CallPath, Decision, ModuleCall, Rounding, Threshold
from boxwright._agreement.orderings import Ordering, Ranking, Suppression
from boxwright._capture.origin import Origins
from boxwright._torch.dispatch import OpHandler, pushed
from boxwright._torch.modules import Arguments, Proceed, around_module_calls
from boxwright._torch.operators import schema_of
from boxwright._torch.patching import Patch, patched
from boxwright._torch.trees import map_nested_tensors
from boxwright._torch.twins import stood_for_by


class Watcher:
    def __init__(self, model: object, origins: Origins) -> None:
        self.decisions: dict[Hashable, Decision] = {}
        self.calls: list[CallPath] = []
        self.returned: list[CallPath] = []  # The same, in the order in which they ended.
        self.dtypes: set[torch.dtype] = set()  # Of every float that an op gave.
        self._model, self._origins = model, origins
        self._path: CallPath = ()
        self._counts: collections.Counter[Hashable] = collections.Counter()
        self._sliceable: dict[int, tuple[Tensor, Ordering]] = {}
        self._is_paused = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        # These would arrive as NMS on shifted boxes, or as one call for each class and a sort.
        box_ops, names = (
            sys.modules.get("torchvision.ops.boxes"),
            ("_batched_nms_vanilla", "_batched_nms_coordinate_trick"),
        )
        patches = [Patch(box_ops, name, self._batched_nms) for name in names if box_ops]
        with patched(*patches), around_module_calls(self._enter), pushed(_Ops(self._dispatch)):
            yield

    def selecting_paths(self) -> set[CallPath]:
        return {decision.path for decision in self.decisions.values() if decision.selects}

    def choice_for(self, decision: Decision) -> Tensor | None:
        """What to decide, or None to leave it to PyTorch."""
        return None

    def call_module(self, path: CallPath, arguments: Arguments, proceed: Proceed) -> Any:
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
        module = stood_for_by(module)
        if module is self._model and not self._path:
            return proceed()
        outer, self._path = self._path, (*self._path, ModuleCall(module, self._next(module)))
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
        schema = schema_of(op)
        name = schema.qualified_name
        if name == "aten::slice" and self._sliceable and args[0].dtype == torch.int64:
            self._note_slice(*schema.named(args, kwargs).values())
        is_on_floats = args and isinstance(args[0], Tensor) and args[0].is_floating_point() and not args[0].is_meta
        decision = _decision_for(op, schema.named(args, kwargs)) if is_on_floats and name in _MAKERS else None
        result = self.after_op(name, proceed()) if decision is None else self._decide(decision, proceed)
        if isinstance(result, Tensor) and result.is_floating_point():
            self.dtypes.add(result.dtype)
        return result

    def _decide(self, decision: Decision, proceed: Proceed) -> Any:
        kind: type = type(decision)
        decision.path, decision.key = self._path, (self._path, kind, self._next(kind))
        decision.at = self._origins.of_frame(sys._getframe())
        choice = self.choice_for(decision)
        result = (
            proceed()
            if choice is None
            else map_nested_tensors(lambda each: each.to(decision.device), decision.result_of(choice))
        )
        decision.choice = decision.choice_in(result).cpu() if choice is None else choice
        self.decisions[decision.key] = decision
        if isinstance(decision, Ordering) and decision.selects:
            indices = result if isinstance(result, Tensor) else result[1]
            self._sliceable[indices.data_ptr()] = indices, decision  # Held, so that no other tensor takes its address.
        return result

    def _note_slice(self, sliced: Tensor, dim: int, start: int | None, end: int | None, step: int) -> None:
        if start or step != 1 or end is None or end <= 0 or sliced.data_ptr() not in self._sliceable:
            return
        indices, decision = self._sliceable[sliced.data_ptr()]
        if indices.shape == sliced.shape and dim % sliced.dim() == decision.dim:
            decision.used = min(decision.used, end)


class _Ops(OpHandler):
    def __init__(self, handle: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> None:
        super().__init__()
        self._handle = handle

    def handle(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._handle(op, args, kwargs)


def _decision_for(op: Any, given: dict[str, Any]) -> Decision | None:
    return None if schema_of(op).written else _MAKERS[schema_of(op).qualified_name](op, given)


def _cast(op: Any, given: dict[str, Any]) -> Decision | None:
    dtype = given["dtype"]
    if dtype is None or dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
        return None
    decision = Rounding(lambda values: values.to(dtype), given["self"])
    decision.device = given["device"] or decision.device
    return decision


def _rank(op: Any, given: dict[str, Any]) -> Decision | None:
    values, dim = given["self"], given["dim"]
    if not values.dim() or not values.numel():
        return None
    largest = given["largest"] if "largest" in given else given["descending"]
    return Ranking(values, dim, given.get("k", values.shape[dim]), largest, lambda *result: result)


def _best(op: Any, given: dict[str, Any]) -> Decision | None:
    values, name = given["self"], schema_of(op).qualified_name
    is_flattened = given.get("dim") is None
    if "dim" not in given or not values.dim() or not values.numel() or (is_flattened and given["keepdim"]):
        return None
    values, dim = (values.flatten(), 0) if is_flattened else (values, given["dim"])

    def shape(*result: Tensor) -> Any:
        best, indices = (each if given["keepdim"] else each.squeeze(dim).clone() for each in result)
        return indices if "arg" in name else (best, indices)

    return Ranking(values, dim, 1, name.endswith("max"), shape)


def _suppress(_op: Any, given: dict[str, Any]) -> Decision | None:
    boxes, scores, *classes, threshold = given.values()
    return Suppression(boxes, scores, classes[0] if classes else None, threshold)


_MAKERS: dict[str, Callable[[Any, dict[str, Any]], Decision | None]] = {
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
