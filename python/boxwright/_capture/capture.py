"""One capture, from the model and its arguments to a graph, its guards, and what it takes to call it."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import re
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxwright import _native
from boxwright._capture import modes, patches
from boxwright._capture.builtin_functions import SYMBOLIC_BUILTINS
from boxwright._capture.call import Call
from boxwright._capture.importer import Importer
from boxwright._capture.obstacle import OBSTACLE_ERRORS, Obstacle
from boxwright._capture.origin import Origins, call_from
from boxwright._capture.python_numbers import Conversions, operator_patches
from boxwright._capture.regions import arithmetic, iteration
from boxwright._capture.regions.explorer import Explorer
from boxwright._capture.regions.replay import RunAgain
from boxwright._capture.results import Captured, finish
from boxwright._capture.session import Session, Traced, active_session, current_session, refuse
from boxwright._capture.size_caches import CacheTrial, run_with_caches
from boxwright._errors import Error, InternalError, UnsupportedError
from boxwright._guards import causes
from boxwright._guards.categories import forget_classifications
from boxwright._guards.guards import Guards
from boxwright._guards.recording import Recording, Surroundings
from boxwright._torch.dispatch import without_modes
from boxwright._torch.modules import plain_module_calls
from boxwright._torch.patching import Patch, patched
from boxwright._torch.symbols import SYMBOLIC_TYPES
from boxwright._torch.trees import flatten
from boxwright._values.size_text import has_placeholder

# Runs a graph on these parameters and the call's inputs, on this GPU if any, and gives its outputs.
Probe = Callable[[_native.Graph, list[Tensor], torch.device | None], Sequence[Tensor]]

_TRIES = 3  # At finding the state as it was read, when another thread may be changing it.


class CaptureOptions(NamedTuple):
    optimistic: bool  # Two sizes that depend on data may be presumed equal.
    # Results keep the order of their axes in memory, and the graph is only for inputs as contiguous as the call's.
    keeps_strides: bool
    differentiable: bool  # The graph says where gradients go.
    initialises: bool = True  # Writes that a second run neither repeats nor notices are kept.
    fills_caches: bool = True  # The graph also outputs what the model's code would keep for this size.
    follows_branches: bool = False  # The graph is for every call, wherever its sizes and values lead the code.


class Adapters(NamedTuple):
    """What is traced in the place of libraries' functions."""

    patches: Callable[[], list[Patch | patches.Redirection]]  # A run may import more of a library.
    registered: list[Callable[..., Any]]  # The user's replacements, which are guarded as a part of the model's state.


class Guarded(NamedTuple):
    """A graph, and the guards under which it does what the model does."""

    captured: Captured
    guards: Guards
    has_initialised: bool  # The model is changed, as it would be by its first eager call.


def capture(
    target: Callable[..., Any], call: Call, origins: Origins, probe: Probe, adapters: Adapters, options: CaptureOptions
) -> Guarded | Obstacle:
    """Captures `target` called with `call`'s arguments. After an obstacle, the model is as it was before."""
    has_initialised = False
    with contextlib.closing(_Runner(target, call, origins, probe, adapters, options)) as runner:
        for tries in range(_TRIES):
            run, is_second = _steady_run(runner, options.initialises)
            has_initialised |= is_second
            guards = run.recording.guards()
            if isinstance(run.result, OBSTACLE_ERRORS):
                return Obstacle(run.result, guards)
            if isinstance(run.result, Error):
                raise run.result
            survivors = [] if tries else run.recording.survivors()
            runner.survivors += survivors
            if not (changed := guards.first_difference()) and not survivors:
                if options.follows_branches and _may_go_other_ways(run.result, guards):
                    whole = runner.explored(run)
                    return Obstacle(whole) if isinstance(whole, Error) else Guarded(whole, guards, has_initialised)
                return Guarded(run.result, guards, has_initialised)
        return Obstacle(UnsupportedError(causes.of_unsteady(str(changed))), guards)


def _may_go_other_ways(captured: Captured, guards: Guards) -> bool:
    """An `except` clause is a branch too, which the graph does not show."""
    return guards.catches or any(op == "guard" for op, *_ in captured.graph.nodes())


@dataclasses.dataclass
class _Run:
    """One run of the model's code. Its writes are still in place."""

    result: Captured | Error
    recording: Recording
    alive: weakref.WeakValueDictionary[int, Traced]
    undoing: contextlib.ExitStack
    caches: CacheTrial | None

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


def _steady_run(runner: _Runner, initialises: bool) -> tuple[_Run, bool]:
    """A run that changes nothing, and whether it took an earlier one to bring the model to that state."""
    first = runner.run_with_caches()
    if isinstance(first.result, Error):
        return first.failed(first.result), False
    if not (effect := first.side_effect()):
        return first.accepted(), False
    if not initialises or first.recording.leaves_behind(_is_symbolic):
        return first.failed(effect), False

    # A cache that is filled, a lazy import or a message that is given once shows no second time.
    with first.undoing.pop_all() as first.undoing:
        second = runner.run()
        repeated = second.side_effect()
        is_alike = not repeated and isinstance(second.result, Captured) and _compute_alike(first.result, second.result)
        if is_alike and isinstance(second.accepted().result, Captured):
            first.undoing.pop_all()
            first.recording.journal.give_messages()
            return second, True
        second.undoing.close()
        return first.failed(repeated or effect), False


def _is_symbolic(value: object) -> bool:
    return issubclass(type(value), (Traced, *SYMBOLIC_TYPES)) or has_placeholder(value)


def _compute_alike(first: Captured, second: Captured) -> bool:
    def described(captured: Captured) -> object:
        graph = re.sub(r' @ ".*', "", str(captured.graph))  # Without the line that each node came from.
        return graph, captured.outline, captured.leaves, captured.replays, captured.written

    pairs = zip(first.parameters, second.parameters, strict=False)
    return described(first) == described(second) and all(a is b or torch.equal(a, b) for a, b in pairs)


class _Runner:
    """Runs the model's code on traced tensors, as often as one capture needs."""

    def __init__(
        self,
        target: Callable[..., Any],
        call: Call,
        origins: Origins,
        probe: Probe,
        adapters: Adapters,
        options: CaptureOptions,
    ) -> None:
        self._target = target
        self._call = call
        self._origins = origins
        self._probe = probe
        self._adapters = adapters
        self._options = options
        self._keeps_numbers_symbolic = True
        self._recordings: list[Recording] = []
        self.survivors: list[object] = []  # Objects that outlive the call, to which only trusted code knows the way.

    def close(self) -> None:
        """Until the collector ran, the recordings would keep all that they saw alive."""
        for recording in self._recordings:
            recording.close()
        forget_classifications()

    def run_with_caches(self) -> _Run:
        return run_with_caches(self.run, self._call.inputs, self._probe, self._options.fills_caches)

    def run(self, caches: CacheTrial | None = None) -> _Run:
        conversions = Conversions(self._keeps_numbers_symbolic)
        run = self._run(conversions, caches)
        if run.recording.caches.has_acted:
            return run
        if type(run.result) is UnsupportedError and conversions.made:  # A symbolic `int()` or `float()` may be why.
            run.undoing.close()
            self._keeps_numbers_symbolic = False
            return self.run(caches)
        return run

    def explored(self, example: _Run) -> Captured | Error:
        """A graph for every call, given a run that has followed the example."""
        caches = example.caches if example.recording.caches.has_acted else None
        explorer = Explorer(self._origins, self._options.optimistic, merges_numbers=True)
        result = self._explore(explorer, caches)
        if isinstance(result, Error) and explorer.has_merged_numbers:  # The code may need them plain.
            plain = self._explore(Explorer(self._origins, self._options.optimistic, merges_numbers=False), caches)
            return result if isinstance(plain, Error) else plain
        return result

    def _explore(self, explorer: Explorer, caches: CacheTrial | None) -> Captured | Error:
        while True:
            run = self._run(Conversions(self._keeps_numbers_symbolic), caches and caches.repeated(), explorer)
            with contextlib.closing(self._recordings.pop()), run.undoing:
                effect = run.recording.journal.first_write(apart_from=caches.places if caches else ())
                result = explorer.end_run(run.result, effect)
            if result is not None:
                return result

    def _run(self, conversions: Conversions, caches: CacheTrial | None, explorer: Explorer | None = None) -> _Run:
        origins, seed = self._origins, torch.initial_seed()
        replaced = [*self._adapters.patches(), *patches.language_patches(), *operator_patches(), *conversions.patches()]
        replaced += (*iteration.patches(), *arithmetic.patches()) if explorer else ()
        surroundings = Surroundings(
            refuse,
            lambda: origins.of_frame(sys._getframe()),
            lambda: getattr(current_session(), "ops", 0),
            _are_one_tensor,
            _as_in_eager,
            SYMBOLIC_BUILTINS | conversions.builtins() | (iteration.BUILTINS if explorer else {}),
            {each.function: each for each in replaced if isinstance(each, patches.Redirection)},
            explorer.before_instruction if explorer else None,
        )
        roots = [(self._target, "the model"), (self._adapters.registered, "the adapters")]
        roots += [(each, type(each).__name__) for each in self.survivors]
        recording = Recording(surroundings, roots, caches.plan if caches else None)
        self._recordings.append(recording)
        session = explorer.begin_run(self._call.inputs, recording) if explorer else self._session(recording)
        with session.undoing:
            session.undoing.callback(recording.journal.undo)
            result: Captured | Error
            try:
                in_place = [each for each in replaced if isinstance(each, Patch)]
                result = call_from("", self._trace, (session, in_place, caches, explorer), {})
            except Error as error:
                result = error
            except RunAgain:
                result = InternalError("a run that was cut short is taken for whole")
            if seed != torch.initial_seed():
                result = UnsupportedError(patches.RESEEDING)
            return _Run(result, recording, session.alive, session.undoing.pop_all(), caches)

    def _session(self, recording: Recording) -> Session:
        probe, options = self._probe, self._options
        held: list[weakref.ref[Session]] = []  # The importer holds what follows, where no cycle would be collected.

        def run_so_far(graph: _native.Graph) -> Sequence[float]:
            session = held[0]()
            assert session is not None
            with without_modes():
                return [each.item() for each in _native.run_untraced(probe, graph, session.parameters, session.gpu)]

        importer = Importer(run_so_far, options.optimistic, options.differentiable, self._origins)
        session = Session(importer, self._origins, self._call.inputs, recording)
        held.append(weakref.ref(session))
        return session

    def _trace(
        self, session: Session, in_place: list[Patch], caches: CacheTrial | None, explorer: Explorer | None
    ) -> Captured:
        traced = session.add_inputs(self._options.keeps_strides)
        with session, patched(*in_place), plain_module_calls(), modes.recording(session):
            args, kwargs = self._call.arguments(traced)
            leaves, outline = flatten((args, kwargs))
            if caches:
                caches.begin(session, traced)
            result = _call_model(session, self._target, args, kwargs)
            if explorer:
                explorer.has_returned()
            leaves_after, outline_after = flatten((args, kwargs))
            if outline_after != outline or any(a is not b for a, b in zip(leaves_after, leaves, strict=True)):
                raise UnsupportedError("the call changes a list, dict or object that it was given")
            cached = caches.end(session) if caches and not explorer else ()
            return finish(session, traced, result, self._options.keeps_strides, cached)


def _call_model(session: Session, target: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Raises the capture's first failure, whatever the model's own code has made of it."""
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
    return result


def _are_one_tensor(first: Tensor, second: Tensor) -> bool:
    session = active_session()
    return session.tensor_objects.are_one_tensor(session, first, second)


@contextlib.contextmanager
def _as_in_eager() -> Iterator[None]:
    session = active_session()
    with session.suspended(), without_modes(), torch.set_grad_enabled(torch.is_grad_enabled() and session.grad_enabled):
        yield
