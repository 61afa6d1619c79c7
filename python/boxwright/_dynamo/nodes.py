"""Runs the nodes of a Dynamo graph one by one, whether on real tensors or within a capture."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from boxwright._capture.origin import call_from, place_of
from boxwright._capture.session import current_session
from boxwright._guards.code_kinds import is_machinery


def run_node(node: Node, values: dict[Node, Any]) -> Any:
    args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
    if node.op == "call_method":
        function, args = getattr(args[0], str(node.target)), args[1:]
    elif node.op == "call_function":
        function = node.target
    else:
        function = attribute_of(node)
        if node.op == "get_attr":
            return function
    if isinstance(function, torch._ops.HigherOrderOperator) and current_session() is not None:
        function = _SPELLED_OUT.get(function.name(), function)
    return call_from(place_of_node(node), function, _plain(args), _plain(kwargs))


def attribute_of(node: Node) -> Any:
    value: Any = node.graph.owning_module
    for name in str(node.target).split("."):
        value = getattr(value, name)
    return value


def place_of_node(node: Node) -> str:
    """The module and the line of the user's code that the node came from."""
    if "boxwright_place" not in node.meta:
        frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
        path, line = next((frame for frame in reversed(frames) if not is_machinery(frame[0])), ("", 0))
        source, _ = next(reversed((node.meta.get("nn_module_stack") or {}).values()), ("", None))
        # Such as "L['self']._modules['head'].cls", of which the variable is not a part of the name.
        names = [name for name in re.findall(r"\w+", source)[2:] if name not in ("_modules", "L", "self")]
        node.meta["boxwright_place"] = place_of(".".join(names), path, int(line))
    return str(node.meta["boxwright_place"])


def _plain(value: Any) -> Any:
    """FX holds lists and dicts in classes of its own, which some functions refuse."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list) or type(value) is tuple:
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    return value


def _run_body(body: GraphModule, *args: Any, **_settings: Any) -> Any:
    values: dict[Node, Any] = {}
    given = iter(args)
    for node in body.graph.nodes:
        if node.op == "output":
            return _plain(map_arg(node.args[0], values.__getitem__))
        values[node] = next(given) if node.op == "placeholder" else run_node(node, values)
    return None


def _cond(condition: Any, then: GraphModule, otherwise: GraphModule, operands: Sequence[Any]) -> Any:
    return _run_body(then if condition else otherwise, *operands)


def _while_loop(test: GraphModule, body: GraphModule, carried: Sequence[Any], others: Sequence[Any]) -> Any:
    while _run_body(test, *carried, *others):
        carried = _run_body(body, *carried, *others)
    return tuple(carried)


class _Opaque(torch.autograd.Function):
    """Tells the capture that the steps inside have a backward of their own."""

    @staticmethod
    def forward(_context: Any, run: Callable[[], None]) -> None:
        run()


def _autograd_function(forward: GraphModule, _backward: GraphModule, *args: Any, **settings: Any) -> Any:
    if "args_tensor_mask" in settings:  # Older versions pass a context too.
        args = (None, *args)
    results: list[Any] = []
    _Opaque.apply(lambda: results.append(_run_body(forward, *args)[0]))
    return results[0]


# What a higher-order op computes, in plain Python. Any other runs in PyTorch.
_SPELLED_OUT: dict[str, Callable[..., Any]] = {
    "autograd_function_apply": _autograd_function,
    "cond": _cond,
    "tag_activation_checkpoint": _run_body,
    "while_loop": _while_loop,
    "wrap": _run_body,
    "wrap_activation_checkpoint": _run_body,
}
