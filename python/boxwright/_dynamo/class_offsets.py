"""Puts back a `batched_nms` that Dynamo has traced into.

torchvision keeps classes apart by moving each one's boxes far away. In a half type those offsets overflow, or round
to one another, and in any type they fail for negative coordinates. Boxwright's NMS takes the classes themselves.
"""

from __future__ import annotations

import operator
import sys
from typing import Any

from torch.fx import Graph, Node

_TRICK = "_batched_nms_coordinate_trick"
# The ops from the boxes that `nms` is given back to the classes, each with the operand to follow.
_WAY_BACK = ((operator.add, 1), (operator.getitem, 0), (operator.mul, 0), ("to", 0))


def restore_batched_nms(graph: Graph) -> None:
    for node in graph.nodes:
        is_nms = node.op == "call_function" and str(node.target).startswith("torchvision.nms")
        if is_nms and f"in {_TRICK}" in (node.meta.get("stack_trace") or ""):
            moved, scores, threshold = node.args
            if (classes := _classes_behind(moved)) is not None:
                node.target, node.args = _batched_nms, (moved.args[0], scores, classes, threshold)


def _classes_behind(value: Any) -> Any:
    for target, operand in _WAY_BACK:
        if not isinstance(value, Node) or value.target != target:
            return None
        value = value.args[operand]
    return value


def _batched_nms(*arguments: Any) -> Any:
    """Looked up in each call, so that a capture finds the adapter's."""
    return getattr(sys.modules["torchvision.ops.boxes"], _TRICK)(*arguments)
