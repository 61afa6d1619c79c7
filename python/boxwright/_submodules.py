"""Runs a model's own code in PyTorch, while the modules that it calls run compiled."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from boxwright._capture.session import current_session

# Gives what to call in place of a module, with (args, kwargs), or None to let it run.
Substitutes = Callable[[torch.nn.Module], Callable[[tuple[Any, ...], dict[str, Any]], Any] | None]


class _Interception:
    """Every module's calls pass through here while any thread needs it. The model itself is left untouched."""

    def __init__(self) -> None:
        self.local = threading.local()
        self._lock = threading.Lock()
        self._users = 0
        self._original: Any = None

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._original = torch.nn.Module._call_impl
                torch.nn.Module._call_impl = self._wrapped(self._original)  # type: ignore[method-assign]

    def __exit__(self, *_exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                torch.nn.Module._call_impl = self._original  # type: ignore[method-assign]

    def _wrapped(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def _call_impl(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            substitutes = getattr(self.local, "substitutes", None)
            substitute = substitutes(module) if substitutes and current_session() is None else None
            return original(module, *args, **kwargs) if substitute is None else substitute(args, kwargs)

        return _call_impl


_INTERCEPTION = _Interception()


@contextlib.contextmanager
def substituted(substitutes: Substitutes | None) -> Iterator[None]:
    """On this thread only. With None, modules run as they are, whatever an enclosing call has asked for."""
    local = _INTERCEPTION.local
    outer, local.substitutes = getattr(local, "substitutes", None), substitutes
    try:
        with _INTERCEPTION if substitutes else contextlib.nullcontext():
            yield
    finally:
        local.substitutes = outer
