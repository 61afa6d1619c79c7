"""The state of autograd on this thread."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.autograd import forward_ad

_Key = torch._C.DispatchKey

# A capture patches the functions of these names in `torch`. These give the true answer even then.
is_grad_enabled = torch._C.is_grad_enabled
is_inference_mode_enabled = torch._C.is_inference_mode_enabled

is_in_func_transform = torch._C._are_functorch_transforms_active  # Such as `torch.func.vmap`.


def is_in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_in_autograd_function() -> bool:
    """The forward of one runs with both grad modes off."""
    return not torch._C._is_fwd_grad_enabled() and not is_inference_mode_enabled()


def backward_retains_graph() -> bool:
    """Whether the backward pass that is running was given `retain_graph=True`."""
    return torch._C._autograd._get_current_graph_task_keep_graph()


def without_autograd_kernels() -> contextlib.AbstractContextManager[None]:
    """Unlike `no_grad`, this leaves the grad mode as it is, and composite ops are not taken apart on their way."""
    skipped = torch._C.DispatchKeySet(_Key.ADInplaceOrView)
    for key in (_Key.AutogradFunctionality, _Key.AutogradOther, _Key.AutogradNestedTensor):
        skipped = skipped | torch._C.DispatchKeySet(key)
    return torch._C._ExcludeDispatchKeyGuard(skipped)


def wanting_gradients(tensors: Iterable[Tensor]) -> int:
    """A bit for each tensor whose history would be recorded."""
    if not torch.is_grad_enabled():
        return 0
    return sum([1 << bit for bit, tensor in enumerate(tensors) if tensor.requires_grad])
