"""Compiles parts of a model, or a model that also returns what one of its modules took or gave."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Collection
from typing import Any

from torch import Tensor, nn

from boxwright._capture.origin import Origins, module_of
from boxwright._engine import Engine
from boxwright._errors import FallbackWarning, UnsupportedError
from boxwright._reach import Reach
from boxwright._settings import Settings
from boxwright._tools.verification.replacing import Arguments, replaced
from boxwright._tools.verification.trials import Function, Trial, with_tensors

_HOOK_ID = -1  # PyTorch numbers its own from zero.


class Compiler:
    """Knows everything by its name in the whole model."""

    def __init__(self, model: Function, settings: Settings) -> None:
        self.origins = Origins(model)
        self._whole = Engine(model, settings)
        self.module_names: dict[int, str] = {}
        self.tensor_names: dict[int, str] = {}
        self.modules = Reach(model).modules
        inner = {id(child) for module in self.modules for child in module.children()}
        own = module_of(model)
        roots = [own] if own is not None else [module for module in self.modules if id(module) not in inner]
        for root in roots:
            prefix = "" if root is own else type(root).__name__
            self.module_names |= {id(module): name for name, module in root.named_modules(prefix=prefix)}
            for named in (root.named_parameters(prefix), root.named_buffers(prefix)):
                self.tensor_names |= {id(tensor): name for name, tensor in named}

    def name_of(self, module: object) -> str:
        return "" if module is self._whole.target else self.module_names.get(id(module), type(module).__name__)

    def trial_of(self, function: Function, arguments: Arguments, differentiates: bool) -> Trial:
        return Trial(function, arguments, self.tensor_names, differentiates)

    def compile(self, function: Function, strict: bool) -> Function:
        engine = Engine(function, dataclasses.replace(self._whole.settings, strict=strict), self._whole)

        def quietly(*args: Any, **kwargs: Any) -> Any:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FallbackWarning)  # The model's own have been reported.
                return engine(args, kwargs)

        return quietly

    def results_inside(self, trial: Trial, modules: Collection[nn.Module]) -> list[Any]:
        """What each call of one of `modules` gives in the compiled model, in the order in which they return."""
        seen: list[Any] = []

        def note_parts(call: Function, engine: Engine, *arguments: Any) -> Any:
            result = call(engine, *arguments)
            if any(engine.target is module for module in modules):
                seen.append(_kept(result))
            return result

        try:
            whole = self.compile(tapped(trial.model, modules), strict=True)
            trial.compiled(lambda *args, **kwargs: seen.extend(whole(*args, **kwargs)[1]), backward=False)
        except UnsupportedError:
            with replaced(Engine, "__call__", note_parts):
                trial.compiled(self.compile(trial.model, strict=False), backward=False)
        return seen


def tapped(model: Function, modules: Collection[nn.Module], inputs: bool = False) -> Function:
    """Gives the model's result, which keeps all of it from being dead code, and what the modules gave or were given."""

    def run(*args: Any, **kwargs: Any) -> tuple[Any, list[Any]]:
        seen: list[Any] = []

        def note_inputs(_module: nn.Module, *given: Any) -> None:
            seen.append(_kept(given))

        def note_result(_module: nn.Module, _args: Any, result: Any) -> None:
            seen.append(_kept(result))

        # `register_forward_hook` counts its handles in a class attribute, a write that compiled code cannot repeat.
        entries: list[tuple[dict[int, Any], object]] = []
        for module in modules:
            if inputs:
                entries += [(module._forward_pre_hooks, note_inputs), (module._forward_pre_hooks_with_kwargs, True)]
            else:
                entries.append((module._forward_hooks, note_result))
        for hooks, entry in entries:
            hooks[_HOOK_ID] = entry
        try:
            return model(*args, **kwargs), seen
        finally:
            for hooks, _ in entries:
                hooks.pop(_HOOK_ID, None)

    return run


def _kept(value: Any) -> Any:
    """Safe from later writes."""
    return with_tensors(value, lambda leaf: leaf.detach().clone() if isinstance(leaf, Tensor) else leaf)
