"""Decides, for each call of a compiled model, what runs: a program, the model in parts, or PyTorch alone."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from boxwright._adapters import LossApart, label_keys, loss_apart, size_keys
from boxwright._agreement.eager_only import IS_EAGER_ONLY
from boxwright._capture.call import Call
from boxwright._capture.obstacle import Obstacle
from boxwright._capture.origin import Origins
from boxwright._capture.session import current_session
from boxwright._engine import Stats
from boxwright._engine.arguments import describe_arguments
from boxwright._engine.bad_input import judged_by_eager
from boxwright._engine.lists.runner import ListRunner
from boxwright._engine.lists.separate_images import separate_images
from boxwright._engine.outcomes import NoProgram, Unchecked
from boxwright._engine.program import Runtime
from boxwright._engine.program_cache import ProgramCache
from boxwright._engine.reports import Reports
from boxwright._engine.submodules import Submodules
from boxwright._engine.unread_strings import without_labels
from boxwright._engine.varying_numbers import VaryingNumbers
from boxwright._errors import Error, UnsupportedError
from boxwright._settings import Settings
from boxwright._torch.autograd import is_in_forward_mode, is_in_func_transform
from boxwright._torch.modules import (
    Arguments,
    Proceed,
    around_module_calls,
    module_of,
    own_parameters,
    plain_module_calls,
)
from boxwright._torch.tensors import is_compiled_on
from boxwright._torch.trees import flatten
from boxwright._values.trees import has_values


class Engine:
    def __init__(
        self, target: Callable[..., Any], settings: Settings, whole: Engine | None = None, varying: Collection[str] = ()
    ) -> None:
        """`whole` is the engine of the model that `target` is a part of. `varying` names keywords that are sizes.

        The code around a part is not written for Boxwright. It may rely on a result being a view, and it passes as
        numbers what would have been sizes.
        """
        self.target = target
        self.settings = settings
        self.runtime: Runtime = whole.runtime if whole else Runtime(settings)
        self.reports: Reports = whole.reports if whole else Reports()
        self._root: object = whole._root if whole else target
        self._programs = ProgramCache(target, self._root, self.runtime, is_part=whole is not None)
        # A part's lists are seldom images, and its results must keep their strides.
        self._run_call = self._programs.run if whole else ListRunner(target, self._programs, self.runtime).run
        self._numbers = VaryingNumbers(learns=whole is not None, keys=varying)
        self._submodules: Submodules[Engine] = Submodules(target)

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Sequence[Tensor] = ()) -> Any:
        """Decides what the call runs. Nothing else does."""
        if current_session() is not None or IS_EAGER_ONLY.get():  # A model that is being captured or verified calls it.
            return self.target(*weights, *args, **kwargs)
        if isinstance(self.target, torch.nn.parallel.DistributedDataParallel):  # It must prepare for each backward.
            return self._run_in_parts({id(self.target.module)}, args, kwargs)
        try:
            if (images := separate_images(self.target, args, kwargs)) is not None:
                with torch.no_grad():  # As in a detector's own `forward`.
                    return [self._run(([image],), {}, weights)[0] for image in images]
            if apart := loss_apart(self.target, args, kwargs):
                return self._run_before_loss(apart)
            return self._run(args, kwargs, weights)
        except Error as error:
            error._arguments = error._arguments or describe_arguments(self.target, args, kwargs)
            raise error.with_traceback(None) from error.__cause__

    def stats(self) -> Stats:
        runtime = self.runtime
        seconds = runtime.capture_seconds, runtime.compile_seconds, runtime.prepare_seconds
        return Stats(runtime.compilations, self.reports.reasons(), *seconds)

    def refresh(self) -> None:
        self.runtime.epoch += 1
        self._programs.forget()
        self._submodules.clear()

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Sequence[Tensor]) -> Any:
        outcome = self._run_program(args, kwargs, weights)
        if isinstance(outcome, Unchecked):
            outcome = self._run_program_checked(outcome, args, kwargs, weights)
        if not isinstance(outcome, NoProgram):
            return outcome
        if self.settings.strict and not outcome.obstacle.may_be_bad_input:
            raise outcome.obstacle.error
        return self._run_in_pytorch(outcome, (*weights, *args), kwargs)

    def _run_before_loss(self, apart: LossApart) -> Any:
        error = UnsupportedError(f"the model's loss is not compiled; call it yourself, as {apart.spelling}")
        if self.settings.strict:
            raise error
        result = apart.loss(self._run((apart.images,), {}, ()))
        self.reports.add(error, "It runs in PyTorch, and the network is compiled")
        return result

    def _run_program(self, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Sequence[Tensor]) -> Any:
        """On one that exists, or on a new one. Gives the model's result, `Unchecked` or `NoProgram`."""
        try:
            inputs, outline = flatten((args, kwargs))
            if not all(map(isinstance, inputs, itertools.repeat(Tensor))) or is_in_func_transform():
                return _unsupported("a call inside another tracer or a torch.func transform is not compiled")
            if is_in_forward_mode():
                return _unsupported("forward-mode gradients are not compiled")
            call = Call(inputs, outline, weights)
            return self._run_for_any_values(call) if has_values(outline) else self._run_call(call)
        except UnsupportedError as error:  # Such as for an argument of an unknown class, or a weight that was freed.
            return NoProgram(Obstacle(error))

    def _run_for_any_values(self, call: Call) -> Any:
        """One program should serve all values of the numbers and strings that change from call to call."""
        general = without_labels(self._numbers.lifted(call, size_keys()), label_keys())
        first = self._run_call(general)
        if general is call or not isinstance(first, NoProgram) or first.is_final:
            return first
        second = self._run_call(call)  # The code may need them as they are, to look something up.
        if not isinstance(second, NoProgram):
            first.remember()
        elif not second.obstacle.may_be_bad_input:
            first.remember(is_final=second.obstacle.error._cause == first.obstacle.error._cause)
        return second

    def _run_program_checked(
        self, unchecked: Unchecked, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Sequence[Tensor]
    ) -> Any:
        from boxwright._engine.cuda.first_call import run_checked  # A process without a GPU is spared its imports.

        def compiled(*given: Any, **named: Any) -> Any:
            return self._run_program(given[len(weights) :], named, weights)

        return run_checked(self.target, compiled, (*weights, *args), kwargs, unchecked.written)

    def _run_in_pytorch(self, no_program: NoProgram, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """With its submodules compiled, if they can be. A strict call only gets here to learn which error it has."""
        obstacle, error = no_program.obstacle, no_program.obstacle.error
        modules = self._submodules.modules(obstacle.guards.modules() if obstacle.guards else [])
        own = module_of(self.target)
        parts = {key: module for key, module in modules.items() if module is not own}
        can_be_compiled = all(is_compiled_on(each) for module in parts.values() for each in own_parameters(module))
        is_split = bool(parts) and can_be_compiled and no_program.compiles_submodules and not self.settings.strict

        with (
            judged_by_eager(error, self._root, modules.values())
            if obstacle.may_be_bad_input
            else contextlib.nullcontext()
        ):
            if is_split:
                result = self._run_in_parts(parts, args, kwargs)
            else:
                with plain_module_calls():
                    result = self.target(*args, **kwargs)
        if self.settings.strict:
            raise UnsupportedError(error._cause, error._origin) from error.__cause__
        no_program.remember()
        consequence = "It runs in PyTorch" + (", and the modules around it are compiled" if is_split else "")
        self.reports.add(error, consequence, lambda: Origins(self._root).of_definition(self.target))
        return result

    def _run_in_parts(self, parts: Collection[int], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The target's own code runs in PyTorch, and each module whose id is in `parts` on an engine of its own."""

        def call_module(module: Module, arguments: Arguments, proceed: Proceed) -> Any:
            if id(module) in parts:
                return self._submodules.engine_for(module, lambda: Engine(module, self.settings, self))(*arguments)
            self._submodules.notice(module)
            return proceed()

        with around_module_calls(call_module):
            return self.target(*args, **kwargs)


def _unsupported(cause: str) -> NoProgram:
    return NoProgram(Obstacle(UnsupportedError(cause)))
