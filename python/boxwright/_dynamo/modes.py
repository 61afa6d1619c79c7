"""The nodes of a Dynamo graph that change PyTorch's state, as `no_grad` and `autocast` do, and compute nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Node

_EXITS: dict[Any, Callable[[Any], Any]] = {
    torch.amp.autocast_mode._enter_autocast: torch.amp.autocast_mode._exit_autocast,
    torch.autograd.grad_mode._enter_inference_mode: torch.autograd.grad_mode._exit_inference_mode,
}


def is_setting(node: Node) -> bool:
    """Whether it sets one of PyTorch's flags to a constant."""
    name = getattr(node.target, "__name__", "")
    is_setter = name.startswith(("_set_", "set_")) and getattr(torch._C, name, None) is node.target
    return is_setter and not node.all_input_nodes


def is_change(node: Node) -> bool:
    in_transform = "_functorch" in (getattr(node.target, "__module__", None) or "")
    return is_setting(node) or in_transform or node.target in _EXITS or node.target in _EXITS.values()


@contextlib.contextmanager
def restored_on_error(values: dict[Node, Any]) -> Iterator[None]:
    """A graph has no `finally`. `values` are the results of the nodes that have run, in order."""
    depth = torch._C._functorch.get_dynamic_layer_stack_depth()
    try:
        yield
    except BaseException:
        for node, mode in reversed(values.items()):
            leave = _EXITS.get(node.target)
            if leave and not any(user in values for user in node.users):
                leave(mode)
        torch._C._functorch.pop_dynamic_layer_stack_and_undo_to_depth(depth)
        raise
