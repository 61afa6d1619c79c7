"""Compares a GPU program's first call with eager, since the back end has been proven on few kinds of GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from boxwright._cuda.precision import full_precision, in_libraries_only
from boxwright._locks import CAPTURE_LOCK
from boxwright._settings import Settings
from boxwright._tools.verification.check import Check
from boxwright._tools.verification.compiling import Compiler
from boxwright._tools.verification.replacing import Arguments
from boxwright._tools.verification.trials import Function, Trial


class _CapturedCall(Trial):
    """It is known to draw nothing and to write only to `written`. Any other change is another thread's, and stays."""

    def __init__(self, model: Function, arguments: Arguments, names: dict[int, str], written: Sequence[Tensor]) -> None:
        self._written = written
        super().__init__(model, arguments, names, differentiates=False)

    def _tensors_at_risk(self) -> Sequence[Tensor]:
        return self._written

    def _state_of_generators(self) -> Tensor:
        return torch.empty(0)

    def _put_back_state(self) -> None:
        pass


def first_difference(
    eager: Function, compiled: Function, args: tuple[Any, ...], kwargs: dict[str, Any], written: Sequence[Tensor]
) -> str | None:
    """By the rules of `verify`. The model and the arguments, of which the call changes `written`, stay as they were."""
    modes = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def in_the_callers_modes(*given: Any, **named: Any) -> Any:
        """Other modes could take another program."""
        with torch.inference_mode(modes[0]), torch.set_grad_enabled(modes[1]), in_libraries_only():
            return compiled(*given, **named)

    with CAPTURE_LOCK, full_precision():
        compiler = Compiler(eager, Settings(False, False, None))
        check = Check(_CapturedCall(eager, (args, kwargs), compiler.tensor_names, written), compiler, is_part=True)
        findings = check.of(in_the_callers_modes, lets_errors_out=True)
    wrong = [each for each in (*findings.tensors, *findings.detections) if not each.ok]  # type: ignore[attr-defined]
    return f"{wrong[0].name}: {wrong[0].verdict}" if wrong else None  # type: ignore[attr-defined]
