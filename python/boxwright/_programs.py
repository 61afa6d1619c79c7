"""The programs of one function or module: finds the one that fits a call, or compiles it."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Collection, Hashable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from boxwright import _draws, _native
from boxwright._call import Call
from boxwright._capture.capture import Capture, Manner, capture
from boxwright._capture.origin import Origins, module_of
from boxwright._capture.results import Captured
from boxwright._cuda.host import host_for
from boxwright._errors import Error, GuardMissError, InputError, InternalError, RecompileWarning, UnsupportedError
from boxwright._gradients import program_for
from boxwright._guards import causes
from boxwright._guards.guards import Guards, State
from boxwright._guards.locks import holding
from boxwright._history import History, Occasion
from boxwright._locks import CAPTURE_LOCK
from boxwright._program import Program, Runtime
from boxwright._reports import warn
from boxwright._settings import Settings
from boxwright._tensors import autocast_state, kind_of, wanting_gradients
from boxwright._variant import Variant

_MOST_KINDS = 32
_MOST_PROGRAMS = 64  # For each kind of call.
_MOST_OBSTACLES = 8
_COMPILATIONS_BEFORE_WARNING = 16
_VARIANTS_BEFORE_SPLITTING = 8
# Writes that bring the model back to a state that has a program are a side effect, if they are needed again and again.
_MOST_REINITIALISATIONS = 2
_LONGEST_PAUSE = 64  # In calls.

Outcome = TypeVar("Outcome", Variant, Error)


@dataclasses.dataclass(eq=False)
class _Case(Generic[Outcome]):
    """One state of the model, as far as its code reads it, and what to do in that state."""

    guards: Guards
    wanted: int  # A bit for each tensor that wants a gradient.
    outcome: Outcome
    is_final: bool = False  # Making the call's numbers constants does not get past the obstacle.

    def state_for(self, call: Call) -> State | None:
        state = self.guards.state()
        return state if state and _wanted_in(state, call) == self.wanted else None


class _Pause:
    """Code with a counter is in a new state in every call. Capturing it each time, in vain, would be slow."""

    def __init__(self) -> None:
        self._failures = self._calls_left = 0

    def after_failure(self) -> None:
        self._failures += 1
        self._calls_left = min((1 << min(self._failures, 10)) // 4, _LONGEST_PAUSE)

    def holds(self) -> bool:
        self._calls_left, left = max(self._calls_left - 1, 0), self._calls_left
        return left > 0


@dataclasses.dataclass
class _Options:
    """The ways to run one kind of call. The most recent comes first."""

    programs: list[_Case[Variant]] = dataclasses.field(default_factory=list)
    obstacles: list[_Case[Error]] = dataclasses.field(
        default_factory=list
    )  # Why a call that none fits was not compiled.
    pause: _Pause = dataclasses.field(default_factory=_Pause)

    def fitting(self, call: Call, tried: Collection[_Case[Variant]]) -> tuple[_Case[Variant], State] | None:
        for case in self.programs:
            if case not in tried and (state := case.state_for(call)):
                return case, state
        return None


class NoProgramError(Exception):
    def __init__(self, obstacle: Error, case: _Case[Error] | None = None, options: _Options | None = None) -> None:
        self.obstacle = obstacle
        self._case = case
        self._options = options

    @property
    def is_final(self) -> bool:
        return self._case is not None and self._case.is_final

    def modules(self) -> list[torch.nn.Module]:
        """Those that the code had reached."""
        return self._case.guards.modules() if self._case else []

    def remember(self, is_final: bool = False) -> None:
        """Once the arguments are known to be good: calls of this kind, in this state, are not captured again."""
        case, options = self._case, self._options
        if case is not None and options is not None:
            case.is_final |= is_final
            if case not in options.obstacles:
                options.obstacles = [case, *options.obstacles][:_MOST_OBSTACLES]
                options.pause.after_failure()


def _wanted_in(state: State | None, call: Call) -> int:
    return wanting_gradients(itertools.chain(call.inputs, call.weights, state.tensors if state else ()))


def _no_program(obstacle: Error, guards: Guards, call: Call, options: _Options) -> NoProgramError:
    kept: Error = UnsupportedError(
        obstacle._cause, obstacle._origin
    )  # Without the traceback, which holds the call's tensors.
    return NoProgramError(obstacle, _Case(guards, _wanted_in(guards.state(), call), kept), options)


class Programs:
    def __init__(self, target: Callable[..., Any], root: object, runtime: Runtime, is_part: bool) -> None:
        """Modules are named by their place in `root`."""
        self._target = target
        self._root = root
        self._runtime = runtime
        self._is_part = is_part
        self._compilations = self._reinitialisations = 0
        self._history = History(target, runtime.recompiles.append)
        self._kinds: collections.OrderedDict[Hashable, _Options] = collections.OrderedDict()

    def forget(self) -> None:
        with CAPTURE_LOCK:
            self._kinds.clear()

    def run(self, call: Call) -> Any:
        options = self._options_for(call)
        # Programs run outside the lock, so another thread may add the one that fits while this one tries the others.
        tried: list[_Case[Variant]] = []
        attempts = [True, False]  # Whether the capture may presume that two sizes which depend on data are equal.
        miss: Error | None = None
        while True:
            if not (found := options.fitting(call, tried)):
                with CAPTURE_LOCK:  # Another thread's capture may have had its patches in place.
                    if not (found := options.fitting(call, tried)):
                        self._check_worth_capturing(options, call, tried, miss, may_try=bool(attempts))
                        self._add_program(options, call, tried, miss, optimistic=attempts.pop(0))
                        continue
            case, state = found
            try:
                if not state.locks:
                    result = case.outcome(state, call)
                else:
                    with holding(state.locks):
                        if not (now := case.state_for(call)):  # It was changed while this call waited.
                            continue
                        result = case.outcome(now, call)
            except GuardMissError as error:
                tried.append(case)
                miss = Error(error._cause, error._origin)  # Without the traceback, which holds this frame.
                continue
            except InputError as error:
                if case.guards.catches:  # Only eager can tell whether the model's own code would deal with it.
                    raise NoProgramError(error, _Case(case.guards, case.wanted, error)) from None
                raise
            if options.programs[0] is not case:
                with CAPTURE_LOCK:
                    options.programs = [case, *(each for each in options.programs if each is not case)]
            return result

    def capture(self, call: Call, optimistic: bool, differentiable: bool) -> Capture:
        def probe(graph: _native.Graph, parameters: list[Tensor], gpu: torch.device | None) -> list[float]:
            if self._runtime.watcher:
                self._runtime.watcher(graph, call.inputs, parameters, None)
            host = host_for(gpu) if gpu else None
            program = Program(_native.Executable(graph, host.target if host else _native.Target()), self._runtime, host)
            # Undoing would also repeat what other threads draw meanwhile.
            with _draws.undone() if program.draws else contextlib.nullcontext():
                return [output.item() for output in program.run(parameters, call.inputs)]

        initialises = self._reinitialisations < _MOST_REINITIALISATIONS
        manner = Manner(optimistic, keeps_strides=self._is_part, differentiable=differentiable, initialises=initialises)
        return capture(self._target, call, Origins(self._root), probe, manner)

    def _key_of(self, call: Call) -> Hashable:
        gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else 0  # What "cuda" stands for.
        kinds = [
            (kind, kind[-1] and (tensor.dim(), self._is_part and tensor.is_contiguous()))
            for tensor, kind in zip(call.inputs, map(kind_of, call.inputs), strict=True)
        ]
        return call.outline, tuple(kinds), tuple(autocast_state().items()), gpu, torch.get_default_dtype()

    def _options_for(self, call: Call) -> _Options:
        key = self._key_of(call)
        with contextlib.suppress(KeyError):
            self._kinds.move_to_end(key)
            return self._kinds[key]
        with CAPTURE_LOCK:
            options = self._kinds.setdefault(key, _Options())
            if len(self._kinds) > _MOST_KINDS:
                self._kinds.popitem(last=False)
            return options

    def _check_worth_capturing(
        self, options: _Options, call: Call, tried: list[_Case[Variant]], miss: Error | None, may_try: bool
    ) -> None:
        if not may_try:
            if options.programs and (changed := options.programs[0].guards.first_difference()):
                raise _no_program(
                    UnsupportedError(causes.of_unsteady(changed)), options.programs[0].guards, call, options
                )
            raise InternalError("a program does not accept the call that it was compiled for")
        if self._runtime.settings.strict:
            return
        known = next((case for case in options.obstacles if case.state_for(call)), None)
        if known := known or (options.obstacles[0] if options.pause.holds() else None):
            raise NoProgramError(known.outcome, known, options)
        if miss and len(tried) >= _VARIANTS_BEFORE_SPLITTING:
            guards = tried[0].guards
            if any(module is not module_of(self._target) for module in guards.modules()):
                cause = "the model keeps compiling, as its code depends on a size or a value that keeps changing"
                raise _no_program(UnsupportedError(cause, miss._origin), guards, call, options)

    def _captured_as_needed(self, call: Call, optimistic: bool) -> Capture:
        """Whether gradients are wanted is known only once the code has shown which tensors it reaches."""
        module = module_of(self._target)
        is_likely = _wanted_in(None, call) != 0 or (module is not None and wanting_gradients(module.parameters()) != 0)
        first = self.capture(call, optimistic, differentiable=is_likely)
        if is_likely or isinstance(first.result, Error) or not first.result.wanted:
            return first
        return self.capture(call, optimistic, differentiable=True)

    def _add_program(
        self, options: _Options, call: Call, tried: list[_Case[Variant]], miss: Error | None, optimistic: bool
    ) -> None:
        runtime = self._runtime
        start = time.perf_counter()
        captured, guards, has_initialised = self._captured_as_needed(call, optimistic)
        if has_initialised and options.fitting(call, tried):
            self._reinitialisations += 1
            return
        try:
            if isinstance(captured, Error):
                raise captured
            if not (state := guards.state()):
                return  # Another thread has changed the model.
            if runtime.watcher:
                runtime.watcher(captured.graph, call.inputs, captured.parameters, captured)
            middle = time.perf_counter()
            program = program_for(captured, runtime)
        except GuardMissError:
            return  # What it presumed was wrong. The next attempt presumes nothing.
        except (InputError, UnsupportedError, InternalError) as error:
            if optimistic and isinstance(error, InputError):
                return  # It may follow from a wrong presumption.
            raise _no_program(error, guards, call, options) from None
        finally:
            if isinstance(captured, Error):
                del captured  # Its traceback holds this frame.
        runtime.capture_seconds += middle - start
        runtime.compile_seconds += time.perf_counter() - middle
        runtime.compilations += 1

        case = _Case(guards, _wanted_in(state, call), Variant(captured, program, state, call))
        options.programs, options.pause = [case, *options.programs][:_MOST_PROGRAMS], _Pause()
        occasion = Occasion.of(guards, call, case.wanted, self._is_part)
        self._history.add(occasion, call, miss, lambda: Origins(self._root).of_definition(self._target))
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
        result = programs.capture(call, optimistic, differentiable=False).result
    if isinstance(result, Error):
        raise result
    return result
