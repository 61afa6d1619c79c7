"""One compiled graph with its weights, called on flat lists of tensors."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from boxwright import _native
from boxwright._capture.results import Captured
from boxwright._engine.cpu.host import CpuHost
from boxwright._engine.cuda.host import Host, host_for
from boxwright._engine.recompiles import Recompile
from boxwright._errors import GuardMissError, StaleWeightsError
from boxwright._guards.weights import WeightWatch, lend
from boxwright._locks import WEIGHTS_LOCK
from boxwright._settings import Settings
from boxwright._torch.generators import draw, undone_by

_RECOMPILES_KEPT = 100

# Takes a graph, its inputs and its parameters; and the whole capture, unless the graph only answers a question in one.
GraphWatcher = Callable[[_native.Graph, list[Tensor], list[Tensor], Captured | None], None]


# While this holds a list, each program that runs leaves a record of its steps there.
PROFILE: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar("profile", default=None)


class Runtime:
    """What the programs of one compiled model, and of its parts, share."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cpu = CpuHost(settings)
        self.cache = _native.ConstantCache()
        self.epoch = 0  # Counts the times that all packed weights were given up.
        self.compilations = 0
        self.capture_seconds = self.compile_seconds = self.prepare_seconds = 0.0
        self.programs: weakref.WeakSet[Program] = weakref.WeakSet()
        self.recompiles: collections.deque[Recompile] = collections.deque(maxlen=_RECOMPILES_KEPT)
        self.watcher: GraphWatcher | None = None  # A tool's, which sees each graph before it is compiled.

    def host_for(self, gpu: torch.device | None) -> CpuHost | Host:
        return host_for(gpu) if gpu else self.cpu


class _Prepared(NamedTuple):
    weights: _native.Weights
    watch: WeightWatch
    references: list[object]  # They drop this when a parameter dies, so that its id is not mistaken.


class Program:
    def __init__(self, executable: _native.Executable, runtime: Runtime, host: CpuHost | Host) -> None:
        self.executable = executable
        self._host = host
        self.draws = "draw" in executable.steps
        self._runtime = runtime
        self._prepared: dict[tuple[int, ...], _Prepared] = {}  # By the ids of the weights that the call brought.

    def run(
        self,
        parameters: list[Tensor],
        inputs: list[Tensor],
        brought: Sequence[Tensor] = (),
        taping: _native.Taping = _native.Taping.none,
        tape: _native.Tape | None = None,
    ) -> list[Tensor]:
        """Layers of one kind can share a program by each bringing its own weights. They stay packed while they live."""

        def attempt(watches: bool) -> list[Tensor]:
            weights = self._current_weights(parameters, brought) or self._prepare(parameters, brought)
            arrays = [to_dlpack(tensor) for tensor in inputs]
            with undone_by(GuardMissError, StaleWeightsError) if self.draws else contextlib.nullcontext():
                return self._host.run(
                    self.executable, weights, arrays, PROFILE.get(), draw, taping, tape, watches=watches
                )

        with self._host.serving():
            # Backward cannot start again, and forward has just looked.
            if self._host.hashes_weights and taping in (_native.Taping.none, _native.Taping.record):
                with contextlib.suppress(StaleWeightsError):
                    return attempt(watches=True)
                self._runtime.epoch += 1  # A kernel has found a weight written, so all are packed again.
            return attempt(watches=False)

    def _current_weights(self, parameters: list[Tensor], brought: Sequence[Tensor]) -> _native.Weights | None:
        prepared = self._prepared.get(tuple(map(id, brought)))
        return prepared.weights if prepared and prepared.watch.holds_for(parameters, self._runtime.epoch) else None

    def _prepare(self, parameters: list[Tensor], brought: Sequence[Tensor]) -> _native.Weights:
        runtime, key = self._runtime, tuple(map(id, brought))
        with WEIGHTS_LOCK:
            if weights := self._current_weights(parameters, brought):
                return weights
            start, epoch = time.perf_counter(), runtime.epoch
            watch = WeightWatch(parameters, epoch)
            lent = list(zip(map(lend, parameters), watch.versions, strict=True))
            weights = self._host.weights(self.executable, lent, runtime.cache)
            # The new weights have taken what they can reuse. Stale ones go now, to keep the peak low.
            self._prepared.pop(key, None)
            for program in list(runtime.programs):
                program._drop_weights_outdated_by(watch)
            runtime.programs.add(self)
            self._host.prepare(weights, self.executable, runtime.cache)
            if not watch.held_throughout(parameters):
                runtime.epoch += 1  # Another thread wrote meanwhile, so nobody knows what was packed.
            forget = functools.partial(_forget, weakref.ref(self), key)
            references: list[object] = [weakref.ref(tensor, forget) for tensor in (*parameters, *brought)]
            self._prepared[key] = _Prepared(weights, watch, references)
            runtime.prepare_seconds += time.perf_counter() - start
            return weights

    def _drop_weights_outdated_by(self, watch: WeightWatch) -> None:
        for key, prepared in list(self._prepared.items()):
            if prepared.watch.is_outdated_by(watch):
                self._prepared.pop(key, None)


def _forget(program: weakref.ref[Program], key: tuple[int, ...], _dead: object) -> None:
    if alive := program():
        alive._prepared.pop(key, None)
