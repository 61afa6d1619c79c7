"""Steps into calls on one thread: those of a function, or of every module."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from torch import nn

from boxwright._submodules import substituted

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
# Is given a module, its arguments, and a function that runs it on them.
Around = Callable[[nn.Module, Arguments, Callable[[], Any]], Any]


@contextlib.contextmanager
def replaced(owner: object, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """`replacement` is given the original first. The caller holds the capture lock, as captures patch too."""
    original, thread = getattr(owner, name), threading.get_ident()

    @functools.wraps(original, updated=())
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs) if threading.get_ident() == thread else original(*args, **kwargs)

    with mock.patch.object(owner, name, dispatch):
        yield


class _Stance:
    """Stands in for Dynamo's, which is the whole process's. It is "force_eager" for one thread."""

    def __init__(self, eager: object, usual: object) -> None:
        self.thread: int | None = threading.get_ident()
        self.eager, self.usual = eager, usual

    def __getattr__(self, name: str) -> Any:
        return getattr(self.eager if threading.get_ident() == self.thread else self.usual, name)


@contextlib.contextmanager
def without_dynamo() -> Iterator[None]:
    """On this thread, what `torch.compile` has wrapped runs as it was written."""
    frames: Any = sys.modules.get("torch._dynamo.eval_frame")
    if frames is None:
        yield
        return
    stance = frames._stance = _Stance(frames.DynamoStance("force_eager"), frames._stance)
    try:
        yield
    finally:
        stance.thread = None
        if frames._stance is stance:  # Else another thread has chosen one since.
            frames._stance = stance.usual


def around_modules(around: Around) -> contextlib.AbstractContextManager[None]:
    """Unlike hooks, this leaves the model as it is, and can skip a module."""
    let_through: list[nn.Module] = []

    def run(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        let_through.append(module)
        return module._call_impl(*args, **kwargs)

    def substitute_for(module: nn.Module) -> Callable[[tuple[Any, ...], dict[str, Any]], Any] | None:
        if let_through:
            let_through.clear()
            return None
        return lambda args, kwargs: around(module, (args, kwargs), lambda: run(module, args, kwargs))

    return substituted(substitute_for)
