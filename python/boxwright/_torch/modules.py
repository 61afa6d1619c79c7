"""The insides of `nn.Module`: what one holds itself, and stepping into the calls of all."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from boxwright._torch.patching import Patch, lifted, patched
from boxwright._torch.twins import stood_for_by

CALL_METHOD = "_call_impl"  # Every call of a module goes through this method, which runs its hooks and `forward`.
_CALL_CODE = Module._call_impl.__code__

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Proceed = Callable[[], Any]

check_batch_size: Callable[[torch.Size], None] = torch.nn.functional._verify_batch_size  # type: ignore[attr-defined]


def module_of(target: object) -> Module | None:
    """The module that `target` is, or is a method of."""
    owner = target if isinstance(target, Module) else getattr(target, "__self__", None)
    return owner if isinstance(owner, Module) else None


def module_called_in(frame: FrameType) -> Module | None:
    return stood_for_by(frame.f_locals["self"]) if frame.f_code is _CALL_CODE else None


def own_parameters(module: Module) -> list[Tensor]:
    return [tensor for tensor in module._parameters.values() if tensor is not None]


def own_buffers(module: Module) -> list[Tensor]:
    return [tensor for tensor in module._buffers.values() if tensor is not None]


def around_module_calls(around: Callable[[Module, Arguments, Proceed], Any]) -> contextlib.AbstractContextManager[None]:
    """On this thread, `around` gets each call of a module, with a function that would carry it out.

    Unlike hooks, this leaves the model as it is, and can skip a module.
    """

    def call(original: Callable[..., Any], module: Module, /, *args: Any, **kwargs: Any) -> Any:
        return around(module, (args, kwargs), functools.partial(original, module, *args, **kwargs))

    return patched(Patch(Module, CALL_METHOD, call))


def plain_module_calls() -> contextlib.AbstractContextManager[None]:
    """Modules run as they are, whatever an enclosing `around_module_calls` has asked for."""
    return lifted(Module, CALL_METHOD)


def without_batch_size_check() -> contextlib.AbstractContextManager[None]:
    """Norms do not ask whether they have more than one value for each channel."""
    return patched(Patch(torch.nn.functional, "_verify_batch_size", lambda _original, _size: None))
