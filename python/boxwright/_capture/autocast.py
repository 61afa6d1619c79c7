"""`torch.autocast` during a capture. Its dispatch key comes before the capture's mode, so its casts are recorded."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from boxwright._capture.ops import Ops
from boxwright._capture.session import Session

_Key = torch._C.DispatchKey
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_PADDING_OPS = {"reflect": "reflection_pad", "replicate": "replication_pad"}


@contextlib.contextmanager
def uncached_casts() -> Iterator[None]:
    """A cast that an eager call cached would be taken for a parameter, and a traced one would spoil eager calls."""
    was_enabled = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    torch.clear_autocast_cache()  # A region in the model may turn the cache on again.
    try:
        yield
    finally:
        torch.clear_autocast_cache()
        torch.set_autocast_cache_enabled(was_enabled)


@functools.cache
def _leaves_casts_to_its_parts(op: Any) -> bool:
    is_composite = op.namespace != "prim" and _has_kernel(op.name(), _Key.CompositeImplicitAutograd)
    return is_composite and not _has_kernel(op.name(), _Key.AutocastCPU)


def _called_under_autocast() -> bool:
    with torch._C._RestorePythonTLSSnapshot():
        return torch.is_autocast_enabled("cpu")


def _pads_in_float32(tensor: torch.Tensor, amounts: list[int], mode: str = "constant", *_value: object) -> bool:
    """`pad` has a rule of its own, so the op that autocast would act on is never called."""
    if tensor.dtype not in (torch.float16, torch.bfloat16) or mode not in _PADDING_OPS or len(amounts) not in (2, 4, 6):
        return False
    return _has_kernel(f"aten::{_PADDING_OPS[mode]}{len(amounts) // 2}d", _Key.AutocastCPU)


class AutocastOps(Ops):
    """PyTorch turns autocast off while a mode runs, but in eager it acts on the parts of an op such as `einsum`."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._casts_are_done = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._casts_are_done:
            return super().__torch_dispatch__(op, types, args, kwargs)
        if _leaves_casts_to_its_parts(op) and _called_under_autocast():
            if op is torch.ops.aten.pad.default and _pads_in_float32(*args):
                wide = super().__torch_dispatch__(torch.ops.aten.to.dtype, types, (args[0], torch.float32))
                args = (wide, *args[1:])
            with torch._C._SetExcludeDispatchKeyGuard(_Key.AutocastCPU, False):
                return super().__torch_dispatch__(op, types, args, kwargs)
        self._casts_are_done = True
        try:
            return super().__torch_dispatch__(op, types, args, kwargs)
        finally:
            self._casts_are_done = False
