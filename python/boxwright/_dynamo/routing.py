"""Asks Dynamo whom it is compiling for."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch._dynamo.eval_frame import skip_code
from torch._dynamo.symbolic_convert import InstructionTranslator

from boxwright._settings import Settings, backend_settings_from
from boxwright._torch.patching import wrap_for_good

active_callback = eval_frame.get_eval_frame_callback  # Built in, so that Dynamo has no frame of it to compile.


class Backend:
    """The base of Boxwright's backend, by which it is recognised."""


def settings_behind(compiler: Any) -> Settings | None:
    """The settings that `torch.compile` was given, if Dynamo's callback or compiler function leads to Boxwright."""
    while (inner := _wrapped_by(compiler)) is not None:
        compiler = inner
    if not isinstance(getattr(compiler, "compiler_fn", compiler), Backend):
        return None
    given = getattr(compiler, "kwargs", {})
    return backend_settings_from(given.get("mode"), given.get("options"))


def _wrapped_by(compiler: Any) -> Any:
    """Inside DistributedDataParallel, a method of Dynamo's DDPOptimizer stands before the backend."""
    of_ddp = getattr(getattr(compiler, "__self__", None), "backend_compile_fn", None)
    return getattr(compiler, "_torchdynamo_orig_backend", of_ddp)


def settings_while_tracing() -> Settings | None:
    return settings_behind(InstructionTranslator.current_tx().output.compiler_fn)


def may_break_graph() -> bool:
    tracer = InstructionTranslator.current_tx()
    return not tracer.one_graph and not torch._dynamo.utils._get_error_on_graph_break()


def never_compile(code: types.CodeType) -> None:
    """Dynamo may still inline `code`, and compile what it calls."""
    skip_code(code)


def count_compiled_frame() -> None:
    """With `fullgraph=True`, newer versions of PyTorch raise unless some frame ran compiled. This one did."""
    set_count = getattr(eval_frame, "set_fullgraph_compiled_frame_count", None)
    if set_count and (count := set_count(-1)) >= 0:
        set_count(count + 1)


def provide_init_hook() -> None:
    """Makes older versions of PyTorch call `_dynamo_backend_init` in each `torch.compile`, as newer ones do."""
    if not hasattr(torch._TorchCompileWrapper, "_dynamo_backend_init"):
        wrap_for_good(torch._TorchCompileWrapper, "__init__", _calling_init_hook)


def _calling_init_hook(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if isinstance(self.compiler_fn, Backend):
            self.compiler_fn._dynamo_backend_init()  # type: ignore[attr-defined]

    return initialise
