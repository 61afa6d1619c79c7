"""Compiles parts of a model, or a model that also returns what one of its modules took or gave."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Collection
from typing import Any

from torch import Tensor, nn

from boxwright._agreement.check import Check
from boxwright._agreement.names import ModelNames
from boxwright._agreement.repeatable_call import Function, RepeatableCall, with_tensors
from boxwright._engine.engine import Engine
from boxwright._errors import FallbackWarning, UnsupportedError
from boxwright._settings import Settings
from boxwright._torch.hooks import tapped
from boxwright._torch.patching import Patch, patched


class SubmoduleCompiler(ModelNames):
    def __init__(self, model: Function, settings: Settings) -> None:
        super().__init__(model)
        self._whole = Engine(model, settings)

    def check(self, call: RepeatableCall, is_part: bool) -> Check:
        return Check(call, self, is_part, self.results_inside)

    def compile(self, function: Function, strict: bool) -> Function:
        engine = Engine(function, dataclasses.replace(self._whole.settings, strict=strict), self._whole)

        def quietly(*args: Any, **kwargs: Any) -> Any:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FallbackWarning)  # The model's own have been reported.
                return engine(args, kwargs)

        return quietly

    def results_inside(self, call: RepeatableCall, modules: Collection[nn.Module]) -> list[Any]:
        """What each call of one of `modules` gives in the compiled model, in the order in which they return."""
        seen: list[Any] = []

        def note_parts(original: Function, engine: Engine, *arguments: Any) -> Any:
            result = original(engine, *arguments)
            if any(engine.target is module for module in modules):
                seen.append(kept(result))
            return result

        try:
            whole = self.compile(tapped(call.model, modules, kept), strict=True)
            call.compiled(lambda *args, **kwargs: seen.extend(whole(*args, **kwargs)[1]), backward=False)
        except UnsupportedError:
            with patched(Patch(Engine, "__call__", note_parts)):
                call.compiled(self.compile(call.model, strict=False), backward=False)
        return seen


def kept(value: Any) -> Any:
    """Safe from later writes."""
    return with_tensors(value, lambda leaf: leaf.detach().clone() if isinstance(leaf, Tensor) else leaf)
