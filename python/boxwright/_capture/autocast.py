"""`torch.autocast` during a capture. Its dispatch key comes before the capture's mode, so its casts are recorded."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from boxwright._capture.ops import Ops
from boxwright._capture.session import Session
from boxwright._torch.autocast import has_autocast_rule, was_called_under_autocast, with_autocast_again
from boxwright._torch.operators import is_composite
from boxwright._torch.tensors import HALVES

_aten = torch.ops.aten
# Which products of these are cast depends on how PyTorch, not their rule, takes them apart.
_TAKEN_APART = (_aten.einsum.default, _aten.conv1d.padding, _aten.conv2d.padding, _aten.conv3d.padding)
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
def _leaves_casts_to_its_parts(op: Any, kind: str) -> bool:
    return is_composite(op) and not has_autocast_rule(op.name(), kind)


def _kind_of_device(args: Any) -> str:
    def is_on_gpu(value: object) -> bool:
        return any(map(is_on_gpu, value)) if isinstance(value, (list, tuple)) else getattr(value, "is_cuda", False)

    return "cuda" if is_on_gpu(args) else "cpu"


def _runs_in_float32(op: Any, args: tuple[Any, ...], kind: str) -> bool:
    """These have a rule of their own, so the op that autocast would act on is never called."""
    if "upsample" in op.name():
        return has_autocast_rule(op.name().removesuffix(".vec"), kind)
    if op is not _aten.pad.default:
        return op in (_aten.nll_loss_nd.default, _aten.cross_entropy_loss.default)
    amounts, mode = len(args[1]), args[2] if len(args) > 2 else "constant"
    if mode not in _PADDING_OPS or amounts not in (2, 4, 6):
        return False
    return has_autocast_rule(f"aten::{_PADDING_OPS[mode]}{amounts // 2}d", kind)


class AutocastOps(Ops):
    """PyTorch turns autocast off while a mode runs, but in eager it acts on the parts of an op such as `einsum`."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._casts_are_done = False

    def _record(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._casts_are_done:
            return super()._record(op, args, kwargs)
        kind = _kind_of_device(args)
        if _leaves_casts_to_its_parts(op, kind) and was_called_under_autocast(kind):
            if _runs_in_float32(op, args, kind):
                args = tuple(map(self._widened, args))
            record = self._decompose if op in _TAKEN_APART else super()._record
            with with_autocast_again(kind):
                return record(op, args, kwargs)
        self._casts_are_done = True
        try:
            return super()._record(op, args, kwargs)
        finally:
            self._casts_are_done = False

    def _widened(self, value: Any) -> Any:
        is_half = isinstance(value, torch.Tensor) and value.dtype in HALVES
        return super()._record(_aten.to.dtype, (value, torch.float32), {}) if is_half else value
