"""Decides, for each call of a compiled model, which program runs: one that exists, a new one, or PyTorch."""

from __future__ import annotations

import collections
import dataclasses
import functools
import time
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from boxwright import _native
from boxwright._capture.capture import capture
from boxwright._capture.origin import Origins
from boxwright._capture.session import current_session
from boxwright._describe import describe_arguments
from boxwright._errors import (
    INPUT_EXCEPTIONS,
    Error,
    FallbackWarning,
    GuardMissError,
    InputError,
    InternalError,
    RecompileWarning,
    UnsupportedError,
    input_error_like,
)
from boxwright._locks import CAPTURE_LOCK
from boxwright._program import Program, Runtime, Settings
from boxwright._state import Snapshot
from boxwright._structure import Outline, flatten, rebuild
from boxwright._tensors import is_strided, kind_of
from boxwright._variant import Variant

_MOST_KEPT = 32  # Of model states, of kinds of call for each, and of programs for each of those.
_COMPILATIONS_BEFORE_WARNING = 16


@dataclasses.dataclass(frozen=True)
class Stats:
    """What a compiled model has done so far."""

    compilations: int
    fallbacks: list[str]  # Each reason for running in PyTorch, once.
    capture_seconds: float  # Running the model's Python code, which includes importing its ops.
    compile_seconds: float  # Passes, fusion and lowering.
    prepare_seconds: float  # Folding and packing weights.


@dataclasses.dataclass
class _Options:
    """The ways to run one kind of call in one state of the model."""

    variants: list[Variant] = dataclasses.field(default_factory=list)
    obstacle: Error | None = None  # Why a call that none of them fits was not compiled.


class _CaptureError(Exception):
    """A call has no program. If eager can run it, `options` remembers not to try again."""

    def __init__(self, obstacle: Error, options: _Options | None = None) -> None:
        self.obstacle = obstacle
        self.options = options


def _recent(cache: collections.OrderedDict[Any, Any], key: Hashable, make: Callable[[], Any]) -> Any:
    value = cache[key] = cache.pop(key) if key in cache else make()
    if len(cache) > _MOST_KEPT:
        cache.popitem(last=False)
    return value


class Engine:
    def __init__(self, target: Callable[..., Any], settings: Settings) -> None:
        self.target = target
        self.settings = settings
        self.runtime = Runtime(settings)
        self.compilations = 0
        self.capture_seconds = self.compile_seconds = 0.0
        self.fallbacks: dict[str, None] = {}
        self._states: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
        self._current: tuple[Snapshot, collections.OrderedDict[Hashable, _Options]] | None = None

    def stats(self) -> Stats:
        seconds = self.capture_seconds, self.compile_seconds, self.runtime.prepare_seconds
        return Stats(self.compilations, list(self.fallbacks), *seconds)

    def refresh(self) -> None:
        self.runtime.epoch += 1

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if current_session() is not None:  # A model that is being compiled calls this one.
            return self.target(*args, **kwargs)
        try:
            try:
                return self._run_compiled(args, kwargs)
            except _CaptureError as error:
                failure = error.with_traceback(None)
            except UnsupportedError as error:
                failure = _CaptureError(error)
            return self._run_in_pytorch(failure, args, kwargs)
        except Error as error:
            error._arguments = error._arguments or describe_arguments(self.target, args, kwargs)
            raise error.with_traceback(None) from error.__cause__

    def _run_compiled(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inputs, outline = flatten((args, kwargs))
        if not all(isinstance(tensor, Tensor) for tensor in inputs) or torch._C._are_functorch_transforms_active():
            raise UnsupportedError("a call inside another tracer or a torch.func transform is not compiled")
        if torch.autograd.forward_ad._current_level >= 0:
            raise UnsupportedError("forward-mode gradients are not compiled")
        autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        kinds = tuple((kind_of(tensor), is_strided(tensor) and tensor.dim()) for tensor in inputs)
        key = outline, kinds, autocast, torch.get_default_dtype()
        recompute = functools.partial(self._recompute, outline)

        # Programs run outside the lock, so another thread may add the one that fits while this one tries the others.
        tried: set[Variant] = set()
        attempts = [True, False]  # Whether the capture may presume that two sizes which depend on data are equal.
        while True:
            state, options = self._options_for(key)
            variant = next((each for each in options.variants if each not in tried), None)
            if variant is None:
                with CAPTURE_LOCK:
                    state, options = self._options_for(key)
                    if tried.issuperset(options.variants):
                        if not attempts:
                            raise InternalError("a program does not accept the call that it was compiled for")
                        self._add_variant(options, state, key, inputs, outline, optimistic=attempts.pop(0))
                continue
            try:
                result = variant(state, inputs, recompute)
            except GuardMissError:
                tried.add(variant)
                continue
            if options.variants[0] is not variant:
                with CAPTURE_LOCK:
                    options.variants = [variant, *(each for each in options.variants if each is not variant)]
            return result

    def _options_for(self, key: Hashable) -> tuple[Snapshot, _Options]:
        current = self._current
        if current and (options := current[1].get(key)) and current[0].is_current():
            return current[0], options
        with CAPTURE_LOCK:
            if not self._current or not self._current[0].is_current():
                state = Snapshot(self.target)
                self._current = state, _recent(self._states, state.signature, collections.OrderedDict)
            return self._current[0], _recent(self._current[1], key, _Options)

    def _add_variant(
        self,
        options: _Options,
        state: Snapshot,
        key: Hashable,
        inputs: list[Tensor],
        outline: Outline,
        optimistic: bool,
    ) -> None:
        if options.obstacle is not None and not self.settings.strict:
            raise _CaptureError(options.obstacle)

        def probe(graph: _native.Graph, parameters: list[Tensor]) -> list[float]:
            return [output.item() for output in Program(graph, self.runtime).run(parameters, inputs)]

        try:
            start = time.perf_counter()
            captured = capture(self.target, inputs, outline, state, probe, optimistic)
            middle = time.perf_counter()
            program = Program(captured.graph, self.runtime)
        except GuardMissError:
            return  # What it presumed was wrong. The next attempt presumes nothing.
        except (InputError, UnsupportedError, InternalError) as error:
            raise _CaptureError(error, options) from None
        self.capture_seconds += middle - start
        self.compile_seconds += time.perf_counter() - middle

        # An adapter may have changed the model as an eager call would.
        state, options = self._options_for(key)
        options.variants = [Variant(captured, program, state, inputs), *options.variants][:_MOST_KEPT]
        self.compilations += 1
        if self.compilations == _COMPILATIONS_BEFORE_WARNING:
            message = (
                f"boxwright: the model has been compiled {self.compilations} times. Its settings or non-tensor "
                "arguments keep changing, or its code branches on sizes or values or turns them into Python numbers"
            )
            warnings.warn(message, RecompileWarning, stacklevel=5)

    def _run_in_pytorch(self, failure: _CaptureError, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        obstacle = failure.obstacle
        # An exception in tracing may be the caller's mistake or the tracer's limit, and only eager can tell which.
        maybe_bad_input = isinstance(obstacle, InputError) or obstacle.__cause__ is not None
        if self.settings.strict and not maybe_bad_input:
            raise obstacle
        try:
            result = self.target(*args, **kwargs)
        except (Error, Warning):
            raise
        except Exception as error:
            if isinstance(obstacle, InputError):
                raise input_error_like(error, obstacle._cause, obstacle._origin) from None
            if not maybe_bad_input or not isinstance(error, INPUT_EXCEPTIONS) or type(error).__module__ != "builtins":
                raise
            cause = f"{type(error).__name__}: {error}"
            raise input_error_like(error, cause, Origins(self.target).of_exception(error)) from error

        reason = UnsupportedError(obstacle._cause, obstacle._origin)
        if self.settings.strict:
            raise reason from obstacle.__cause__
        if failure.options is not None:
            failure.options.obstacle = reason
        self._report(reason, "The call runs in PyTorch")
        return result

    def _recompute(self, outline: Outline, inputs: list[Tensor]) -> list[Any]:
        reason = UnsupportedError("backward is not compiled")
        if self.settings.strict:
            raise UnsupportedError(f"{reason._cause}; without strict=True it would recompute the forward in PyTorch")
        self._report(reason, "It recomputes the forward in PyTorch")
        args, kwargs = rebuild(outline, iter(inputs))
        return flatten(self.target(*args, **kwargs))[0]

    def _report(self, reason: Error, consequence: str) -> None:
        if str(reason) not in self.fallbacks:
            self.fallbacks[str(reason)] = None
            warnings.warn(f"{reason}\n  {consequence}; strict=True makes this an error.", FallbackWarning, stacklevel=5)
