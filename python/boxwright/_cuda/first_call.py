"""Compares a GPU program's first call with eager, since the back end has not been proven on real hardware."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from boxwright._locks import CAPTURE_LOCK
from boxwright._settings import Settings
from boxwright._tools.verification.check import Check
from boxwright._tools.verification.compiling import Compiler


def first_difference(
    eager: Callable[..., Any], compiled: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> str | None:
    """By the rules of `verify`. The model, the arguments and the generators are left as they were."""
    modes = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def in_the_callers_modes(*given: Any, **named: Any) -> Any:
        """Other modes could take another program."""
        with torch.inference_mode(modes[0]), torch.set_grad_enabled(modes[1]):
            return compiled(*given, **named)

    with CAPTURE_LOCK, _without_tf32():
        compiler = Compiler(eager, Settings(False, False, None))
        check = Check(compiler.trial_of(eager, (args, kwargs), differentiates=False), compiler, is_part=True)
        findings = check.of(in_the_callers_modes, lets_errors_out=True)
    wrong = [each for each in (*findings.tensors, *findings.detections) if not each.ok]  # type: ignore[attr-defined]
    return f"{wrong[0].name}: {wrong[0].verdict}" if wrong else None  # type: ignore[attr-defined]


@contextlib.contextmanager
def _without_tf32() -> Iterator[None]:
    """PyTorch has an older and a newer set of flags, and raises where they disagree. So both are set, in that order."""
    backends: Any = torch.backends
    newer = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul
    older: Any = (
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest"),
        (torch._C._get_cudnn_allow_tf32, torch._C._set_cudnn_allow_tf32, False),
    )
    with contextlib.ExitStack() as undo:
        for owner in newer:
            undo.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
        for get, put, exact in older:
            with contextlib.suppress(RuntimeError):  # The user has set the newer one.
                undo.callback(put, get())
                put(exact)
        for owner in newer:
            owner.fp32_precision = "ieee"
        yield
