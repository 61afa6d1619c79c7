"""The programs of one function or module: finds the one that fits a call, or compiles it."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from boxwright import _draws, _native
from boxwright._call import Call
from boxwright._capture.capture import Manner, SideEffectError, capture, snapshot_of
from boxwright._capture.origin import Origins, module_of
from boxwright._capture.results import Captured
from boxwright._cuda.host import host_for
from boxwright._errors import Error, GuardMissError, InputError, InternalError, RecompileWarning, UnsupportedError
from boxwright._gradients import program_for
from boxwright._history import History, Occasion
from boxwright._locks import CAPTURE_LOCK
from boxwright._program import Program, Runtime
from boxwright._reports import warn
from boxwright._settings import Settings
from boxwright._state import Snapshot
from boxwright._tensors import autocast_state, kind_of, wanting_gradients
from boxwright._variant import Variant

_MOST_KEPT = 32  # Of model states, of kinds of call for each, and of programs for each of those.
_COMPILATIONS_BEFORE_WARNING = 16
_VARIANTS_BEFORE_SPLITTING = 8
_LONGEST_PAUSE = 64  # In calls.


@dataclasses.dataclass
class _Options:
    """The ways to run one kind of call in one state of the model."""

    variants: list[Variant] = dataclasses.field(default_factory=list)
    obstacle: Error | None = None  # Why a call that none of them fits was not compiled.
    is_final: bool = False  # Making the call's numbers constants does not get past that obstacle.


class NoProgramError(Exception):
    def __init__(self, obstacle: Error, options: _Options | None = None) -> None:
        self.obstacle = obstacle
        self._options = options

    @property
    def is_final(self) -> bool:
        return self._options is not None and self._options.is_final

    def remember(self, is_final: bool = False) -> None:
        """Once the arguments are known to be good: calls of this kind are not captured again."""
        if self._options is not None:
            self._options.obstacle = UnsupportedError(self.obstacle._cause, self.obstacle._origin)
            self._options.is_final |= is_final


class _Pause:
    """Code with a counter is in a new state in every call. Capturing it each time, in vain, would be slow."""

    def __init__(self) -> None:
        self._failures = self._calls_left = 0
        self._obstacle: Error | None = None

    def after(self, obstacle: Error) -> None:
        self._failures += 1
        self._calls_left = min((1 << self._failures) // 4, _LONGEST_PAUSE)
        self._obstacle = UnsupportedError(obstacle._cause, obstacle._origin)

    def check(self) -> None:
        if self._calls_left and self._obstacle:
            self._calls_left -= 1
            raise NoProgramError(self._obstacle)


def _recent(cache: collections.OrderedDict[Any, Any], key: Hashable, make: Callable[[], Any]) -> Any:
    value = cache[key] = cache.pop(key) if key in cache else make()
    if len(cache) > _MOST_KEPT:
        cache.popitem(last=False)
    return value


def _wanted_in(state: Snapshot, call: Call) -> int:
    return wanting_gradients(itertools.chain(call.inputs, state.tensors, call.weights))


class Programs:
    def __init__(self, target: Callable[..., Any], root: object, runtime: Runtime, is_part: bool) -> None:
        """Modules are named by their place in `root`."""
        self._target = target
        self._root = root
        self._runtime = runtime
        self._is_part = is_part
        self._compilations = 0
        self._pause = _Pause()
        self._history = History(target, runtime.recompiles.append)
        self._states: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
        self._current: tuple[Snapshot, collections.OrderedDict[Hashable, _Options]] | None = None

    def modules(self) -> dict[int, torch.nn.Module]:
        """Those that the target can reach, by id."""
        with CAPTURE_LOCK:
            return self._up_to_date()[0].modules

    def run(self, call: Call) -> Any:
        key = self._key_of(call)
        # Programs run outside the lock, so another thread may add the one that fits while this one tries the others.
        tried: set[Variant] = set()
        attempts = [True, False]  # Whether the capture may presume that two sizes which depend on data are equal.
        miss: Error | None = None
        while True:
            state, options = self._options_for(key, call)
            variant = next((each for each in options.variants if each not in tried), None)
            if variant is None:
                with CAPTURE_LOCK:
                    state, options = self._options_for(key, call)
                    if tried.issuperset(options.variants):
                        if not attempts:
                            raise InternalError("a program does not accept the call that it was compiled for")
                        self._check_worth_capturing(options, state, miss._origin if miss else "")
                        self._add_variant(options, state, key, call, miss, optimistic=attempts.pop(0))
                continue
            try:
                result = variant(state, call)
            except GuardMissError as error:
                tried.add(variant)
                miss = Error(error._cause, error._origin)  # Without the traceback, which holds this frame.
                continue
            if options.variants[0] is not variant:
                with CAPTURE_LOCK:
                    options.variants = [variant, *(each for each in options.variants if each is not variant)]
            return result

    def capture(self, call: Call, state: Snapshot, optimistic: bool, differentiable: bool) -> Captured:
        def probe(graph: _native.Graph, parameters: list[Tensor], gpu: torch.device | None) -> list[float]:
            if self._runtime.watcher:
                self._runtime.watcher(graph, call.inputs, parameters, None)
            host = host_for(gpu) if gpu else None
            program = Program(_native.Executable(graph, host.target if host else _native.Target()), self._runtime, host)
            # Undoing would also repeat what other threads draw meanwhile.
            with _draws.undone() if program.draws else contextlib.nullcontext():
                return [output.item() for output in program.run(parameters, call.inputs)]

        manner = Manner(optimistic, keeps_strides=self._is_part, differentiable=differentiable)
        return capture(self._target, call, state, Origins(self._root), probe, manner)

    def _key_of(self, call: Call) -> Hashable:
        gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else 0  # What "cuda" stands for.
        kinds = [
            (kind, kind[-1] and (tensor.dim(), self._is_part and tensor.is_contiguous()))
            for tensor, kind in zip(call.inputs, map(kind_of, call.inputs), strict=True)
        ]
        return call.outline, tuple(kinds), tuple(autocast_state().items()), gpu, torch.get_default_dtype()

    def _options_for(self, key: Hashable, call: Call) -> tuple[Snapshot, _Options]:
        current = self._current
        if current and (options := current[1].get((key, _wanted_in(current[0], call)))) and current[0].is_current():
            return current[0], options
        with CAPTURE_LOCK:
            state, kinds = self._up_to_date()
            return state, _recent(kinds, (key, _wanted_in(state, call)), _Options)

    def _up_to_date(self) -> tuple[Snapshot, collections.OrderedDict[Hashable, _Options]]:
        if not self._current or not self._current[0].is_current():
            state = snapshot_of(self._target)
            self._current = state, _recent(self._states, state.signature, collections.OrderedDict)
        return self._current

    def _check_worth_capturing(self, options: _Options, state: Snapshot, missed_at: str) -> None:
        if self._runtime.settings.strict:
            return
        if options.obstacle is not None:
            raise NoProgramError(options.obstacle, options)
        self._pause.check()
        has_parts = any(module is not module_of(self._target) for module in state.modules.values())
        if has_parts and len(options.variants) >= _VARIANTS_BEFORE_SPLITTING:
            cause = "the model keeps compiling, as its code depends on a size or a value that keeps changing"
            raise NoProgramError(UnsupportedError(cause, missed_at), options)

    def _add_variant(
        self, options: _Options, state: Snapshot, key: Hashable, call: Call, miss: Error | None, optimistic: bool
    ) -> None:
        runtime = self._runtime
        try:
            start = time.perf_counter()
            differentiable = _wanted_in(state, call) != 0
            captured = self.capture(call, state, optimistic, differentiable)
            if captured.wanted and not differentiable:  # The code reaches a tensor that the snapshot does not.
                captured = self.capture(call, snapshot_of(self._target), optimistic, differentiable=True)
            if runtime.watcher:
                runtime.watcher(captured.graph, call.inputs, captured.parameters, captured)
            middle = time.perf_counter()
            program = program_for(captured, runtime)
        except GuardMissError:
            return  # What it presumed was wrong. The next attempt presumes nothing.
        except SideEffectError as error:
            self._pause.after(error)
            raise NoProgramError(UnsupportedError(error._cause), options) from None
        except (InputError, UnsupportedError, InternalError) as error:
            if optimistic and isinstance(error, InputError):
                return  # It may follow from a wrong presumption.
            raise NoProgramError(error, options) from None
        runtime.capture_seconds += middle - start
        runtime.compile_seconds += time.perf_counter() - middle
        runtime.compilations += 1
        self._pause = _Pause()

        # An adapter may have changed the model as an eager call would.
        state, options = self._options_for(key, call)
        options.variants = [Variant(captured, program, state, call), *options.variants][:_MOST_KEPT]
        occasion = Occasion.of(state, call, _wanted_in(state, call), self._is_part)
        self._history.add(occasion, state, call, miss, lambda: Origins(self._root).of_definition(self._target))
        self._compilations += 1
        if self._compilations == _COMPILATIONS_BEFORE_WARNING:
            message = (
                f"boxwright: the model has been compiled {self._compilations} times. Its settings or non-tensor "
                "arguments keep changing, or its code branches on sizes or values or turns them into Python numbers. "
                "boxwright.explain(compiled) gives each reason"
            )
            warn(message, RecompileWarning)


def capture_alone(target: Callable[..., Any], root: object, call: Call, optimistic: bool) -> Captured:
    """A capture of which no program is kept, and no gradient taken. Modules are named by their place in `root`."""
    programs = Programs(target, root, Runtime(Settings(strict=True, autotune=False, threads=None)), is_part=False)
    with CAPTURE_LOCK:
        return programs.capture(call, snapshot_of(target), optimistic, differentiable=False)
