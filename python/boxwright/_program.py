"""One compiled graph with its weights, called on flat lists of tensors."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import operator
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack, to_dlpack

from boxwright import _native
from boxwright._capture.results import Captured
from boxwright._codegen.cxx import cpu_target
from boxwright._cuda.host import Host
from boxwright._draws import draw, undone_by
from boxwright._errors import GuardMissError, StaleWeightsError
from boxwright._history import Recompile
from boxwright._locks import WEIGHTS_LOCK
from boxwright._settings import Settings, on_main_thread, within_quota
from boxwright._tensors import export, version_of
from boxwright._tuning import Tuner

_VERSION = operator.attrgetter("_version")
_RECOMPILES_KEPT = 100

# Takes a graph, its inputs and its parameters; and the whole capture, unless the graph only answers a question in one.
GraphWatcher = Callable[[_native.Graph, list[Tensor], list[Tensor], Captured | None], None]


# While this holds a list, each program that runs leaves a record of its steps there.
PROFILE: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar("profile", default=None)


class Runtime:
    """What the programs of one compiled model, and of its parts, share."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.tuner = Tuner() if settings.autotune else None
        self.cache = _native.ConstantCache()
        self.epoch = 0  # Counts refreshes.
        self.compilations = 0
        self.capture_seconds = self.compile_seconds = self.prepare_seconds = 0.0
        self.programs: weakref.WeakSet[Program] = weakref.WeakSet()
        self.recompiles: collections.deque[Recompile] = collections.deque(maxlen=_RECOMPILES_KEPT)
        self.watcher: GraphWatcher | None = None  # A tool's, which sees each graph before it is compiled.

    @functools.cached_property
    def _cpu_target(self) -> _native.Target:
        return cpu_target(self.settings)

    def target_for(self, host: Host | None) -> _native.Target:
        return host.target if host else self._cpu_target

    def run_options(self) -> tuple[int, bool]:
        threads = self.settings.threads or within_quota(torch.get_num_threads())
        return threads, on_main_thread()


class _Prepared:
    """Packed weights, and what the parameters were like when they were read."""

    def __init__(self, weights: _native.Weights, parameters: list[Tensor], epoch: int) -> None:
        self.weights = weights
        self.watchers: list[object] = []  # Drop this when a parameter dies, so that its id is not mistaken.
        self._epoch = epoch
        self._state: object = None  # A state of the model in which the parameters are known to be these, in place.
        self._ids = list(map(id, parameters))
        self._places = _places_of(parameters)
        # Aliases count the same writes, and let the parameters themselves die.
        self._counted = [tensor.detach() for tensor in parameters if not tensor.is_inference()]
        self._versions = list(map(_VERSION, self._counted))

    def is_for(self, parameters: list[Tensor], state: object) -> bool:
        if state is None or state is not self._state:
            # The weights hold on to the parameters' memory, so no other tensor can have taken one of these addresses.
            if list(map(id, parameters)) != self._ids or _places_of(parameters) != self._places:
                return False
            self._state = state
        return True

    def is_fresh(self, epoch: int) -> bool:
        unwritten = epoch == self._epoch and list(map(_VERSION, self._counted)) == self._versions
        return unwritten and self.weights.unchanged()


def _places_of(tensors: list[Tensor]) -> list[object]:
    return [(tensor.data_ptr(), tensor.stride()) for tensor in tensors]


class Program:
    def __init__(self, executable: _native.Executable, runtime: Runtime, host: Host | None = None) -> None:
        """A program for a GPU has its `host`."""
        self.executable = executable
        self._host = host
        self.draws = "draw" in executable.steps
        self._runtime = runtime
        self._prepared: dict[tuple[int, ...], _Prepared] = {}  # By the ids of the weights that the call brought.

    def run(
        self,
        parameters: list[Tensor],
        inputs: list[Tensor],
        state: object = None,
        brought: Sequence[Tensor] = (),
        taping: _native.Taping = _native.Taping.none,
        tape: _native.Tape | None = None,
    ) -> list[Tensor]:
        """`state`, if given, is another object whenever a parameter has been replaced or moved.

        Layers of one kind can share a program by each bringing its own weights. They stay packed while they live.
        """
        host = self._host

        def attempt(watches: bool) -> list[Any]:
            weights = self._current_weights(parameters, brought, state) or self._prepare(parameters, brought)
            arrays = [to_dlpack(tensor) for tensor in inputs]
            tuner = None if host else self._runtime.tuner
            with (
                tuner.call() if tuner else contextlib.nullcontext() as tuning,
                undone_by(GuardMissError, StaleWeightsError) if self.draws else contextlib.nullcontext(),
            ):
                options = *self._run_options(), tuning, PROFILE.get()
                return self.executable.run(weights, arrays, *options, draw, taping, tape, host, watches)

        if host is None:
            return [from_dlpack(capsule) for capsule in attempt(watches=False)]
        with host.serving():
            try:
                # Backward cannot start again, and forward has just looked.
                results = attempt(watches=taping in (_native.Taping.none, _native.Taping.record))
            except StaleWeightsError:
                self._runtime.epoch += 1
                results = attempt(watches=False)
            return list(map(host.result, results))

    def _run_options(self) -> tuple[int, bool]:
        return (1, on_main_thread()) if self._host else self._runtime.run_options()

    def _current_weights(
        self, parameters: list[Tensor], brought: Sequence[Tensor], state: object = None
    ) -> _native.Weights | None:
        prepared = self._prepared.get(tuple(map(id, brought)))
        is_current = prepared and prepared.is_for(parameters, state) and prepared.is_fresh(self._runtime.epoch)
        return prepared.weights if prepared and is_current else None

    def _prepare(self, parameters: list[Tensor], brought: Sequence[Tensor]) -> _native.Weights:
        runtime, key = self._runtime, tuple(map(id, brought))
        with WEIGHTS_LOCK:
            if weights := self._current_weights(parameters, brought):
                return weights
            start, epoch = time.perf_counter(), runtime.epoch
            versions = [(export(tensor), (epoch << 40) + version_of(tensor)) for tensor in parameters]
            prepared = _Prepared(
                _native.Weights(self.executable, versions, runtime.cache, self._host), parameters, epoch
            )
            # The new weights have taken what they can reuse. Stale ones go now, to keep the peak low.
            self._prepared.pop(key, None)
            for program in list(runtime.programs):
                for other_key, other in list(program._prepared.items()):
                    if not other.is_fresh(epoch):
                        program._prepared.pop(other_key, None)
            runtime.programs.add(self)
            prepared.weights.prepare(self.executable, runtime.cache, *self._run_options(), self._host)
            forget = functools.partial(_forget, weakref.ref(self), key)
            prepared.watchers = [weakref.ref(tensor, forget) for tensor in (*parameters, *brought)]
            self._prepared[key] = prepared
            runtime.prepare_seconds += time.perf_counter() - start
            return prepared.weights


def _forget(program: weakref.ref[Program], key: tuple[int, ...], _dead: object) -> None:
    if alive := program():
        alive._prepared.pop(key, None)
