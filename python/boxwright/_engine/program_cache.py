"""The programs of one function or module: runs the one that fits a call, and compiles one if none does.

Calls are sorted into *kinds* by what is quick to see: how the arguments nest, and each tensor's dtype, device and rank.
Among the programs of one kind, the guards choose, and a program may still miss on a size or a value as it runs.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Collection, Hashable
from typing import Any, Generic, TypeVar

import torch

from boxwright._capture.call import Call
from boxwright._capture.capture import CaptureOptions, Guarded
from boxwright._capture.obstacle import OBSTACLE_ERRORS, Obstacle
from boxwright._capture.origin import Origins
from boxwright._engine.capturing import capture_with
from boxwright._engine.compiled_call import CompiledCall
from boxwright._engine.gradients import program_for
from boxwright._engine.outcomes import Miss, NeedsWholeList, NoProgram
from boxwright._engine.program import Runtime
from boxwright._engine.recompiles import Circumstances, RecompileLog
from boxwright._errors import GuardMissError, InternalError, UnsupportedError
from boxwright._guards import causes
from boxwright._guards.guards import Guards, State
from boxwright._guards.locks import holding
from boxwright._locks import CAPTURE_LOCK
from boxwright._torch.autocast import autocast_state
from boxwright._torch.autograd import wanting_gradients
from boxwright._torch.modules import module_of
from boxwright._torch.tensors import support_key

_MOST_KINDS = 32
_MOST_PROGRAMS = 64  # For each kind of call.
_MOST_OBSTACLES = 8
_MISSES_BEFORE_SPLITTING = 8
# Writes that bring the model back to a state that has a program are a side effect, if they are needed again and again.
_MOST_REINITIALISATIONS = 2
_LONGEST_PAUSE = 64  # In calls.

Found = TypeVar("Found", CompiledCall, Obstacle)


@dataclasses.dataclass(eq=False)
class _Entry(Generic[Found]):
    """One state of the model, as far as its code reads it, and what a capture found in that state."""

    guards: Guards
    wanted: int  # A bit for each tensor that wants a gradient.
    found: Found
    is_final: bool = False  # For an obstacle, as in `NoProgram`.

    def state_for(self, call: Call) -> State | None:
        state = self.guards.state()
        return state if state and _wanted_in(state, call) == self.wanted else None


_Misses = dict[_Entry[CompiledCall], Miss]  # The programs that one call has tried, in order.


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


class KindOfCall:
    """What is known for one kind. The most recent comes first. A list is replaced, as other threads may be in it."""

    def __init__(self) -> None:
        self.programs: list[_Entry[CompiledCall]] = []
        self._obstacles: list[_Entry[Obstacle]] = []
        self._pause = _Pause()

    @property
    def has_obstacles(self) -> bool:
        return bool(self._obstacles)

    def fitting(self, call: Call, tried: Collection[object]) -> tuple[_Entry[CompiledCall], State] | None:
        for entry in self.programs:
            if entry not in tried and (state := entry.state_for(call)):
                return entry, state
        return None

    def add(self, entry: _Entry[CompiledCall]) -> None:
        self.programs, self._pause = [entry, *self.programs][:_MOST_PROGRAMS], _Pause()

    def put_first(self, entry: _Entry[CompiledCall]) -> None:
        with CAPTURE_LOCK:
            self.programs = [entry, *(each for each in self.programs if each is not entry)]

    def known_obstacle(self, call: Call) -> NoProgram | None:
        entry = next((each for each in self._obstacles if each.state_for(call)), None)
        entry = entry or (self._obstacles[0] if self._pause.holds() else None)
        return None if entry is None else self._no_program(entry.found, entry)

    def new_obstacle(self, obstacle: Obstacle, call: Call) -> NoProgram:
        guards, error = obstacle.guards, obstacle.error
        assert guards is not None
        kept = Obstacle(UnsupportedError(error._cause, error._origin), guards)  # The original holds the call's tensors.
        return self._no_program(obstacle, _Entry(guards, _wanted_in(guards.state(), call), kept))

    def _no_program(self, obstacle: Obstacle, entry: _Entry[Obstacle]) -> NoProgram:
        return NoProgram(obstacle, entry.is_final, on_remember=functools.partial(self._remember, entry))

    def _remember(self, entry: _Entry[Obstacle], is_final: bool) -> None:
        entry.is_final |= is_final
        if entry not in self._obstacles:
            self._obstacles = [entry, *self._obstacles][:_MOST_OBSTACLES]
            self._pause.after_failure()


class ProgramCache:
    def __init__(self, target: Callable[..., Any], root: object, runtime: Runtime, is_part: bool) -> None:
        """Modules are named by their place in `root`."""
        self._target = target
        self._root = root
        self._runtime = runtime
        self._is_part = is_part
        self._reinitialisations = 0
        self._recompiles = RecompileLog(target, runtime.recompiles.append)
        self._kinds: collections.OrderedDict[Hashable, KindOfCall] = collections.OrderedDict()

    def forget(self) -> None:
        with CAPTURE_LOCK:
            self._kinds.clear()

    def first_fitting(self, call: Call) -> CompiledCall | None:
        """The program that would be tried first."""
        found = self._kind_of(call).fitting(call, ())
        return found[0].found if found else None

    def run(
        self,
        call: Call,
        instead: Callable[[], Any] | None = None,
        objection_to: Callable[[CompiledCall], NoProgram | None] | None = None,
    ) -> Any:
        """Gives the model's result, `Unchecked` or `NoProgram`.

        If nothing is known for this call, `instead` may run it, or give `NeedsWholeList`. `objection_to` is asked
        before each program runs.
        """
        kind = self._kind_of(call)
        misses: _Misses = {}
        optimisms = [True, False]  # For each capture that this call may make, whether it is optimistic.
        while True:
            fitting = kind.fitting(call, misses)
            if instead and not fitting and not misses and not kind.has_obstacles:
                if not isinstance(outcome := instead(), NeedsWholeList):
                    return outcome
                self._recompiles.needs_whole_list = outcome
            found = fitting or self._compile_until_one_fits(kind, call, misses, optimisms)
            if isinstance(found, NoProgram):
                return found
            entry, state = found
            if objection_to and (objection := objection_to(entry.found)):
                return objection
            if not state.locks:
                outcome = entry.found.run(state, call)
            else:
                with holding(state.locks):
                    if not (now := entry.state_for(call)):  # It was changed while this call waited.
                        continue
                    outcome = entry.found.run(now, call)
            if not isinstance(outcome, Miss):
                if kind.programs[0] is not entry:
                    kind.put_first(entry)
                return outcome
            misses[entry] = outcome

    def _kind_of(self, call: Call) -> KindOfCall:
        gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else 0  # What "cuda" stands for.
        tensors = [
            (support, support[-1] and (tensor.dim(), self._is_part and tensor.is_contiguous()))
            for tensor, support in zip(call.inputs, map(support_key, call.inputs), strict=True)
        ]
        key = call.outline, tuple(tensors), tuple(autocast_state().items()), gpu, torch.get_default_dtype()
        with contextlib.suppress(KeyError):
            self._kinds.move_to_end(key)
            return self._kinds[key]
        with CAPTURE_LOCK:
            kind = self._kinds.setdefault(key, KindOfCall())
            if len(self._kinds) > _MOST_KINDS:
                self._kinds.popitem(last=False)
            return kind

    def _compile_until_one_fits(
        self, kind: KindOfCall, call: Call, misses: _Misses, optimisms: list[bool]
    ) -> tuple[_Entry[CompiledCall], State] | NoProgram:
        with CAPTURE_LOCK:
            # Another thread may have added the program meanwhile, or have had its capture's patches in place.
            while not (found := kind.fitting(call, misses)):
                if not optimisms:
                    return kind.new_obstacle(_unsteady_state(kind), call)
                if no_program := self._reason_not_to_capture(kind, call, misses):
                    return no_program
                optimistic = optimisms.pop(0)
                obstacle = self._add_program(kind, call, misses, optimistic)
                if obstacle and not _is_for_another_capture(obstacle, optimistic):
                    return kind.new_obstacle(obstacle, call)
            return found

    def _reason_not_to_capture(self, kind: KindOfCall, call: Call, misses: _Misses) -> NoProgram | None:
        if self._runtime.settings.strict:
            return None
        if known := kind.known_obstacle(call):
            return known
        if len(misses) >= _MISSES_BEFORE_SPLITTING:
            guards = next(iter(misses)).guards
            if any(module is not module_of(self._target) for module in guards.modules()):
                cause = "the model keeps compiling, as its code depends on a size or a value that keeps changing"
                error = UnsupportedError(cause, next(reversed(misses.values())).origin)
                return kind.new_obstacle(Obstacle(error, guards), call)
        return None

    def _capture(self, call: Call, optimistic: bool) -> Guarded | Obstacle:
        """Whether gradients are wanted is known only once the code has shown which tensors it reaches."""
        module = module_of(self._target)
        is_likely = _wanted_in(None, call) != 0 or (module is not None and wanting_gradients(module.parameters()) != 0)
        initialises = self._reinitialisations < _MOST_REINITIALISATIONS
        options = CaptureOptions(optimistic, self._is_part, differentiable=is_likely, initialises=initialises)
        first = capture_with(self._runtime, self._target, self._root, call, options)
        if is_likely or isinstance(first, Obstacle) or not first.captured.wanted:
            return first
        return capture_with(self._runtime, self._target, self._root, call, options._replace(differentiable=True))

    def _add_program(self, kind: KindOfCall, call: Call, misses: _Misses, optimistic: bool) -> Obstacle | None:
        runtime, start = self._runtime, time.perf_counter()
        outcome = self._capture(call, optimistic)
        if isinstance(outcome, Obstacle):
            return outcome
        captured, guards, has_initialised = outcome
        if has_initialised and kind.fitting(call, misses):
            self._reinitialisations += 1
            return None
        if not (state := guards.state()):
            return None  # Another thread has changed the model.
        try:
            if runtime.watcher:
                runtime.watcher(captured.graph, call.inputs, captured.parameters, captured)
            middle = time.perf_counter()
            program = program_for(captured, runtime)
        except OBSTACLE_ERRORS as error:
            return Obstacle(error, guards)
        runtime.capture_seconds += middle - start
        runtime.compile_seconds += time.perf_counter() - middle
        runtime.compilations += 1

        wanted = _wanted_in(state, call)
        kind.add(_Entry(guards, wanted, CompiledCall(captured, program, guards, state, call, optimistic)))
        circumstances = Circumstances.of(guards, call, wanted, self._is_part)
        last_miss = next(reversed(misses.values()), None)
        self._recompiles.add(circumstances, call, last_miss, lambda: Origins(self._root).of_definition(self._target))
        return None


def _wanted_in(state: State | None, call: Call) -> int:
    return wanting_gradients(itertools.chain(call.inputs, call.weights, state.tensors if state else ()))


def _is_for_another_capture(obstacle: Obstacle, optimistic: bool) -> bool:
    """A guard's miss is never a reason to give the user."""
    return obstacle.may_follow_from_optimism if optimistic else isinstance(obstacle.error, GuardMissError)


def _unsteady_state(kind: KindOfCall) -> Obstacle:
    """Why no program fits the call that it has just been compiled for."""
    if kind.programs and (changed := kind.programs[0].guards.first_difference()):
        return Obstacle(UnsupportedError(causes.of_unsteady(changed)), kind.programs[0].guards)
    raise InternalError("a program does not accept the call that it was compiled for")
