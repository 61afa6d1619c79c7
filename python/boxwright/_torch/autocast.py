"""Whether `torch.autocast` is on, which ops it acts on, and turning it on and off in the dispatcher."""

from __future__ import annotations

import contextlib

import torch

_KEYS = {"cpu": torch._C.DispatchKey.AutocastCPU, "cuda": torch._C.DispatchKey.AutocastCUDA}

without_autocast = torch._C._DisableAutocast


def autocast_state() -> dict[str, torch.dtype]:
    """The dtype for each kind of device on which it is on."""
    return {kind: torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)}


def has_autocast_rule(qualified_name: str, device_kind: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(qualified_name, _KEYS[device_kind])


def was_called_under_autocast(device_kind: str) -> bool:
    """For an `OpHandler`, in which PyTorch turns autocast off."""
    with torch._C._RestorePythonTLSSnapshot():  # type: ignore[attr-defined]
        return torch.is_autocast_enabled(device_kind)


def with_autocast_again(device_kind: str) -> contextlib.AbstractContextManager[None]:
    """For an `OpHandler` whose op was called under autocast."""
    return torch._C._SetExcludeDispatchKeyGuard(_KEYS[device_kind], False)
