"""Steps into PyTorch's dispatcher: handles each op of this thread, or hides ops from the modes that would."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from boxwright._errors import UnsupportedError

NO_DATA = "a traced tensor holds no data, and cannot be used on another thread or after the call"

# Context managers within which no `__torch_function__` is called, or only those of modes.
without_torch_function = torch._C.DisableTorchFunction
without_subclass_functions = torch._C.DisableTorchFunctionSubclass
is_torch_function_on = torch._C._is_torch_function_enabled


class OpHandler(TorchDispatchMode):
    """While it is `pushed`, it gets this thread's ATen ops. Those that it runs itself do not come back to it."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)

    def handle(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # PyTorch would import Dynamo, which takes seconds, just to hide this class from it.

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.handle(op, args, kwargs or {})


@contextlib.contextmanager
def pushed(handler: OpHandler) -> Iterator[None]:
    # Entering a mode the usual way also sets flags that every thread sees.
    _push_mode(handler)
    try:
        yield
    finally:
        _pop_mode()


@contextlib.contextmanager
def popped() -> Iterator[None]:
    """Takes away, for a while, the handler that was pushed last."""
    handler = _pop_mode()
    try:
        yield
    finally:
        _push_mode(handler)


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    """Within a capture, lets ops on real tensors run."""
    with without_torch_function(), torch._C._DisableTorchDispatch():
        yield


class DatalessTensor(Tensor):
    """It has a dtype, a device and a shape. An op on it that no `OpHandler` takes is an error."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, *_call: Any, **_options: Any) -> Any:
        raise UnsupportedError(NO_DATA)


def new_dataless(kind: type[DatalessTensor], shape: Sequence[Any], dtype: torch.dtype, device: torch.device) -> Any:
    """The sizes may be symbolic."""
    strides = [0] * len(shape)
    return Tensor._make_wrapper_subclass(kind, shape, strides=strides, storage_size=0, dtype=dtype, device=device)
