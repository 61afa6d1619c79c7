"""One capture, from the model and its arguments to a graph, its guards, and what it takes to call it."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import re
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from boxwright import _native
from boxwright._adapters import REGISTERED_FUNCTIONS, adapter_patches
from boxwright._call import Call
from boxwright._capture import modes, patches
from boxwright._capture.builtin_functions import SYMBOLIC_BUILTINS
from boxwright._capture.importer import Importer
from boxwright._capture.ops import paused
from boxwright._capture.origin import Origins
from boxwright._capture.python_numbers import Conversions, operator_patches
from boxwright._capture.results import Captured, finish
from boxwright._capture.session import Session, Traced, current_session
from boxwright._capture.symbols import SYMBOLIC_TYPES
from boxwright._errors import Error, UnsupportedError
from boxwright._guards import causes
from boxwright._guards.guards import Guards
from boxwright._guards.marked_text import is_marked
from boxwright._guards.natures import forget_kinds
from boxwright._guards.recording import Recording, Surroundings
from boxwright._structure import flatten

# Runs a graph on these parameters and the call's inputs, on this GPU if any, and gives the number in each output.
Probe = Callable[[_native.Graph, list[Tensor], torch.device | None], Sequence[float]]

_TRIES = 3  # At finding the state as it was read, when another thread may be changing it.


class Manner(NamedTuple):
    optimistic: bool  # Two sizes that depend on data may be presumed equal.
    # Results keep the order of their axes in memory, and the graph is only for inputs as contiguous as the call's.
    keeps_strides: bool
    differentiable: bool  # The graph says where gradients go.
    initialises: bool = True  # Writes that a second run neither repeats nor notices are kept.


class Capture(NamedTuple):
    result: Captured | Error
    guards: Guards  # On what the code read, as far as it got.
    has_initialised: bool = False  # The model is changed, as it would be by its first eager call.


def capture(target: Callable[..., Any], call: Call, origins: Origins, probe: Probe, manner: Manner) -> Capture:
    """Captures `target` called with `call`'s arguments. If that fails, the model is left as it was."""
    tracer = _Tracer(target, call, origins, probe, manner)
    has_initialised = False
    try:
        for tries in range(_TRIES):
            run, is_second = _steady_run(tracer, manner.initialises)
            has_initialised |= is_second
            guards = run.recording.guards()
            if isinstance(run.result, Error):
                return Capture(run.result, guards)
            strangers = [] if tries else run.recording.strangers()
            tracer.strangers += strangers
            if not (changed := guards.first_difference()) and not strangers:
                return Capture(run.result, guards, has_initialised)
        return Capture(UnsupportedError(causes.of_unsteady(str(changed))), guards)
    finally:
        tracer.close()


@dataclasses.dataclass
class _Run:
    """One run of the model's code. Its writes are still in place."""

    result: Captured | Error
    recording: Recording
    alive: weakref.WeakValueDictionary[int, Traced]
    undoing: contextlib.ExitStack

    def side_effect(self) -> UnsupportedError | None:
        effect = self.recording.journal.first_effect()
        return UnsupportedError(*effect) if effect else None

    def failed(self, error: Error) -> _Run:
        self.undoing.close()
        self.result = error
        return self

    def accepted(self) -> _Run:
        self.recording.journal.undo()  # What is left of its writes only puts a thing's like in its place.
        if self.alive:
            gc.collect()
        if self.alive:
            return self.failed(
                UnsupportedError("the call keeps one of its tensors, which compiled code cannot hand over")
            )
        return self


def _steady_run(tracer: _Tracer, initialises: bool) -> tuple[_Run, bool]:
    """A run that changes nothing, and whether it took an earlier one to bring the model to that state."""
    first = tracer.run()
    if isinstance(first.result, Error):
        return first.failed(first.result), False
    if not (effect := first.side_effect()):
        return first.accepted(), False
    if not initialises or first.recording.leaves_behind(_is_symbolic):
        return first.failed(effect), False

    # A cache that is filled, a lazy import or a message that is given once shows no second time.
    with first.undoing.pop_all() as first.undoing:
        second = tracer.run()
        repeated = second.side_effect()
        is_alike = not repeated and isinstance(second.result, Captured) and _compute_alike(first.result, second.result)
        if is_alike and isinstance(second.accepted().result, Captured):
            first.undoing.pop_all()
            first.recording.journal.give_messages()
            return second, True
        second.undoing.close()
        return first.failed(repeated or effect), False


def _is_symbolic(value: object) -> bool:
    return issubclass(type(value), (Traced, *SYMBOLIC_TYPES)) or is_marked(value)


def _compute_alike(first: Captured, second: Captured) -> bool:
    def described(captured: Captured) -> object:
        graph = re.sub(r' @ ".*', "", str(captured.graph))  # Without the line that each node came from.
        return graph, captured.outline, captured.leaves, captured.replays, captured.written

    pairs = zip(first.parameters, second.parameters, strict=False)
    return described(first) == described(second) and all(a is b or torch.equal(a, b) for a, b in pairs)


class _Tracer:
    def __init__(self, target: Callable[..., Any], call: Call, origins: Origins, probe: Probe, manner: Manner) -> None:
        self._target = target
        self._call = call
        self._origins = origins
        self._probe = probe
        self._manner = manner
        self._keeps_numbers_symbolic = True
        self._recordings: list[Recording] = []
        self.strangers: list[object] = []  # Objects that outlive the call, to which only trusted code knows the way.

    def close(self) -> None:
        """Until the collector ran, the recordings would keep all that they saw alive."""
        for recording in self._recordings:
            recording.close()
        forget_kinds()

    def run(self) -> _Run:
        conversions = Conversions(self._keeps_numbers_symbolic)
        run = self._run(conversions)
        if type(run.result) is UnsupportedError and conversions.made:  # A symbolic `int()` or `float()` may be why.
            run.undoing.close()
            self._keeps_numbers_symbolic = False
            return self.run()
        return run

    def _run(self, conversions: Conversions) -> _Run:
        origins, seed = self._origins, torch.initial_seed()
        replaced = [*adapter_patches(), *patches.language_patches(), *operator_patches(), *conversions.patches()]
        surroundings = Surroundings(
            _refuse,
            lambda: origins.of_frame(sys._getframe()),
            lambda: getattr(current_session(), "ops", 0),
            _are_one_tensor,
            _as_in_eager,
            patches.unpatched,
            SYMBOLIC_BUILTINS | conversions.builtins(),
            {each.function: each for each in replaced if isinstance(each, patches.Redirection)},
        )
        roots = [(self._target, "the model"), (REGISTERED_FUNCTIONS, "the adapters")]
        recording = Recording(surroundings, [*roots, *((each, type(each).__name__) for each in self.strangers)])
        self._recordings.append(recording)
        session = self._session(recording)
        with session.undoing:
            session.undoing.callback(recording.journal.undo)
            result: Captured | Error
            try:
                with patches.applied(each for each in replaced if isinstance(each, patches.Patch)):
                    result = _trace(session, self._target, self._call, self._manner.keeps_strides)
            except Error as error:
                result = error
            if seed != torch.initial_seed():
                result = UnsupportedError(patches.RESEEDING)
            return _Run(result, recording, session.alive, session.undoing.pop_all())

    def _session(self, recording: Recording) -> Session:
        parameters: list[Tensor] = []
        probe, manner = self._probe, self._manner
        held: list[weakref.ref[Session]] = []  # The importer holds what follows, where no cycle would be collected.

        def run_so_far(graph: _native.Graph) -> Sequence[float]:
            session = held[0]()
            assert session is not None
            with paused():
                return _native.run_untraced(probe, graph, parameters, session.gpu)

        importer = Importer(run_so_far, manner.optimistic, manner.differentiable, self._origins)
        session = Session(importer, self._origins, self._call.inputs, parameters, recording)
        held.append(weakref.ref(session))
        return session


def _refuse(cause: str) -> NoReturn:
    session = current_session()
    raise session.fail(UnsupportedError(cause)) if session else UnsupportedError(cause)


def _are_one_tensor(first: Tensor, second: Tensor) -> bool:
    session = current_session()
    assert session is not None
    return session.appearances.are_one_tensor(session, first, second)


@contextlib.contextmanager
def _as_in_eager() -> Iterator[None]:
    session = current_session()
    assert session is not None
    with session.suspended(), paused(), torch.set_grad_enabled(torch.is_grad_enabled() and session.grad_enabled):
        yield


def _trace(session: Session, target: Callable[..., Any], call: Call, keeps_strides: bool) -> Captured:
    traced = session.add_inputs(keeps_strides)
    with session, modes.recording(session):
        args, kwargs = call.arguments(traced)
        leaves, outline = flatten((args, kwargs))
        try:
            result = session.recording.call(target, args, kwargs)
        except Exception as error:
            if isinstance(error, Error):
                error._origin = error._origin or session.origins.of_exception(error)
            elif session.failure is None and not isinstance(error, MemoryError):
                cause = f"{type(error).__name__} while tracing: {str(error).partition(chr(10))[0]}"
                raise UnsupportedError(cause, session.origins.of_exception(error)) from error
            raise session.failure or error from None
        if session.failure is not None:
            raise session.failure

        leaves_after, outline_after = flatten((args, kwargs))
        if outline_after != outline or any(a is not b for a, b in zip(leaves_after, leaves, strict=True)):
            raise UnsupportedError("the call changes a list, dict or object that it was given")
        return finish(session, traced, result, keeps_strides)
