"""What code outside the backend needs to know of `torch.compile`. Dynamo is slow to import, so this does not."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from types import CodeType
from typing import Any

import torch
from torch._C._dynamo import eval_frame

WRAPPED_MODULE = "_orig_mod"  # The name of a module within what `torch.compile` makes of it.


def given_to_torch_compile(model: Any) -> Any:
    """The original, if `model` is a result of `torch.compile`, and otherwise `model`."""
    if isinstance(model, torch.nn.Module):
        return model._modules.get(WRAPPED_MODULE, model)
    return getattr(model, "_torchdynamo_orig_callable", model)


def is_compiled_in_place(model: object) -> bool:
    """As `Module.compile()` leaves a module."""
    return getattr(model, "_compiled_call_impl", None) is not None


def count_graph_breaks() -> int:
    """Those of the whole process so far."""
    utilities = sys.modules.get("torch._dynamo.utils")
    return sum(utilities.counters["graph_break"].values()) if utilities else 0


def hide_from_dynamo(code: CodeType) -> None:
    """Dynamo compiles neither this code nor anything that it calls."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(code, eval_frame._FrameExecStrategy(skip, skip))


def configure_inductor(*, freezing: bool, recompile_limit: int) -> None:
    """For the whole process."""
    torch._inductor.config.freezing = freezing
    torch._dynamo.config.recompile_limit = recompile_limit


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
