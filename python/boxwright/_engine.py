"""Decides, for each call of a compiled model, what runs: a program that exists, a new one, or the model in parts."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from boxwright._adapters import label_keys, size_keys
from boxwright._call import Call, VaryingNumbers
from boxwright._capture.origin import Origins, module_of
from boxwright._capture.session import current_session
from boxwright._describe import describe_arguments
from boxwright._errors import INPUT_EXCEPTIONS, Error, InputError, UnsupportedError, input_error_like
from boxwright._labels import without_labels
from boxwright._parts import Parts
from boxwright._program import Runtime
from boxwright._programs import NoProgramError, Programs
from boxwright._reports import Reports
from boxwright._settings import Settings
from boxwright._structure import flatten, has_values
from boxwright._submodules import substituted
from boxwright._tensors import is_compiled_on, is_strided
from boxwright._variant import ON_TRIAL, RejectedError, UncheckedError, Variant


@dataclasses.dataclass(frozen=True)
class Stats:
    """What a compiled model has done so far. `stats` returns it.

    Attributes:
        compilations: How many programs have been compiled.
        fallbacks: Each reason for which something ran in PyTorch, once.
        capture_seconds: The time spent running the model's Python code to record its graphs.
        compile_seconds: The time spent optimising those graphs and turning them into programs.
        prepare_seconds: The time spent folding the weights and packing them for the kernels.
    """

    compilations: int
    fallbacks: list[str]
    capture_seconds: float
    compile_seconds: float
    prepare_seconds: float


class Engine:
    def __init__(self, target: Callable[..., Any], settings: Settings, whole: Engine | None = None) -> None:
        """`whole` is the engine of the model that `target` is a part of.

        The code around a part is not written for Boxwright. It may rely on a result being a view, and it passes as
        numbers what would have been sizes.
        """
        self.target = target
        self.settings = settings
        self.runtime: Runtime = whole.runtime if whole else Runtime(settings)
        self.reports: Reports = whole.reports if whole else Reports()
        self._root: object = whole._root if whole else target
        self._programs = Programs(target, self._root, self.runtime, is_part=whole is not None)
        self._numbers = VaryingNumbers(learns=whole is not None)
        self._parts: Parts[Engine] = Parts(target)

    def stats(self) -> Stats:
        runtime = self.runtime
        seconds = runtime.capture_seconds, runtime.compile_seconds, runtime.prepare_seconds
        return Stats(runtime.compilations, self.reports.reasons(), *seconds)

    def refresh(self) -> None:
        self.runtime.epoch += 1
        self._programs.forget()
        self._parts.clear()

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Sequence[Tensor] = ()) -> Any:
        if current_session() is not None:  # A model that is being compiled calls this one.
            return self.target(*weights, *args, **kwargs)
        if isinstance(self.target, torch.nn.parallel.DistributedDataParallel):
            return self._run_wrapper(self.target.module, args, kwargs)
        try:
            try:
                return self._run_checked(args, kwargs, weights)
            except NoProgramError as error:
                failure = error.with_traceback(None)
            except UnsupportedError as error:
                failure = NoProgramError(error)
            return self._run_without_program(failure, (*weights, *args), kwargs)
        except Error as error:
            error._arguments = error._arguments or describe_arguments(self.target, args, kwargs)
            raise error.with_traceback(None) from error.__cause__

    def _run_wrapper(self, model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """For a target that only prepares for the backward of `model`, which it must do in every call."""
        with substituted(lambda module: self._parts.engine_for(module, self._new_part) if module is model else None):
            return self.target(*args, **kwargs)

    def _new_part(self, module: torch.nn.Module) -> Engine:
        return Engine(module, self.settings, self)

    def _run_checked(self, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Sequence[Tensor]) -> Any:
        try:
            return self._run_compiled(args, kwargs, weights)
        except UncheckedError as unchecked:
            written = unchecked.args
        from boxwright._cuda.first_call import first_difference  # It imports this module.

        def compiled(*given: Any, **named: Any) -> Any:
            return self._run_compiled(given[len(weights) :], named, weights)

        variants: list[Variant] = []
        token = ON_TRIAL.set(variants)
        try:
            with substituted(None):
                difference = first_difference(self.target, compiled, (*weights, *args), kwargs, written)
            for variant in variants if difference else ():
                variant.rejection = f"the GPU's first result is not eager's ({difference}); please report this"
            result = self._run_compiled(args, kwargs, weights)
        finally:
            ON_TRIAL.reset(token)
        for variant in variants:
            variant.awaits_check = False
        return result

    def _run_compiled(self, args: tuple[Any, ...], kwargs: dict[str, Any], weights: Sequence[Tensor]) -> Any:
        inputs, outline = flatten((args, kwargs))
        if not all(isinstance(tensor, Tensor) for tensor in inputs) or torch._C._are_functorch_transforms_active():
            raise UnsupportedError("a call inside another tracer or a torch.func transform is not compiled")
        if torch.autograd.forward_ad._current_level >= 0:
            raise UnsupportedError("forward-mode gradients are not compiled")

        call = Call(inputs, outline, weights)
        general = without_labels(self._numbers.lifted(call, size_keys()), label_keys()) if has_values(outline) else call
        if general is call:
            return self._programs.run(call)
        try:
            return self._programs.run(general)
        except NoProgramError as error:
            if error.is_final:
                raise
            failure = error.with_traceback(None)
        # The code may need these numbers as they are, to look something up.
        try:
            result = self._programs.run(call)
        except NoProgramError as error:
            if not _may_be_bad_input(error.obstacle):
                failure.remember(is_final=error.obstacle._cause == failure.obstacle._cause)
            raise
        failure.remember()
        return result

    def _run_without_program(self, failure: NoProgramError, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        obstacle = failure.obstacle
        maybe_bad_input = _may_be_bad_input(obstacle)
        if self.settings.strict and not maybe_bad_input:
            raise obstacle
        modules = self._parts.modules(failure.modules())
        try:
            with _restored_on_error(modules.values() if maybe_bad_input else ()):
                result, consequence = self._run_around(obstacle, modules, args, kwargs)
        except (Error, Warning):
            raise
        except Exception as error:
            if isinstance(obstacle, InputError):
                raise input_error_like(error, obstacle._cause, obstacle._origin) from None
            if not maybe_bad_input or not isinstance(error, INPUT_EXCEPTIONS) or type(error).__module__ != "builtins":
                raise
            cause = f"{type(error).__name__}: {error}"
            raise input_error_like(error, cause, Origins(self._root).of_exception(error)) from error

        reason = UnsupportedError(obstacle._cause, obstacle._origin)
        if self.settings.strict:
            raise reason from obstacle.__cause__
        failure.remember()
        self.reports.add(obstacle, consequence, lambda: Origins(self._root).of_definition(self.target))
        return result

    def _run_around(
        self, obstacle: Error, modules: dict[int, torch.nn.Module], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, str]:
        """Runs a call that cannot be compiled whole. Gives its result, and says what was done about it."""
        own = module_of(self.target)
        modules = {key: module for key, module in modules.items() if module is not own}
        elsewhere = any(not is_compiled_on(tensor) for module in modules.values() for tensor in _weights_of(module))
        if self.settings.strict or not modules or elsewhere or isinstance(obstacle, RejectedError):
            with substituted(None):
                return self.target(*args, **kwargs), "It runs in PyTorch"

        def part_for(module: torch.nn.Module) -> Engine | None:
            if id(module) in modules:
                return self._parts.engine_for(module, self._new_part)
            self._parts.notice(module)
            return None

        with substituted(part_for):
            return self.target(*args, **kwargs), "It runs in PyTorch, and the modules around it are compiled"


def _may_be_bad_input(obstacle: Error) -> bool:
    """An exception in tracing may be the caller's mistake or the tracer's limit, and only eager can tell which."""
    return isinstance(obstacle, InputError) or obstacle.__cause__ is not None


def _weights_of(module: torch.nn.Module) -> list[Tensor]:
    return [tensor for tensor in module._parameters.values() if tensor is not None]


@contextlib.contextmanager
def _restored_on_error(modules: Iterable[torch.nn.Module]) -> Iterator[None]:
    """A call that turns out to be malformed must not have moved a norm's running statistics."""
    buffers = [each for module in modules if module.training for each in module._buffers.values() if each is not None]
    copies = [(buffer, buffer.detach().clone()) for buffer in buffers if is_strided(buffer) and is_compiled_on(buffer)]
    try:
        yield
    except Exception:
        with torch.no_grad():
            for buffer, copy in copies:
                if buffer.shape == copy.shape and not torch.equal(buffer, copy):
                    buffer.copy_(copy)
        raise
