"""One compiled graph with its weights, called on flat lists of tensors."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import threading
import time
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack, to_dlpack

from boxwright import _native
from boxwright._locks import WEIGHTS_LOCK
from boxwright._tensors import export, version_of
from boxwright._tuning import Tuner


@dataclasses.dataclass(frozen=True)
class Settings:
    strict: bool
    autotune: bool
    threads: int | None


# While this holds a list, each program that runs leaves a record of its steps there.
PROFILE: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar("profile", default=None)


class Runtime:
    """What the programs of one compiled model share."""

    def __init__(self, settings: Settings) -> None:
        self.threads = settings.threads
        self.tuner = Tuner() if settings.autotune else None
        self.cache = _native.ConstantCache()
        self.epoch = 0  # Counts refreshes.
        self.prepare_seconds = 0.0
        self.programs: weakref.WeakSet[Program] = weakref.WeakSet()

    def run_options(self) -> tuple[int, bool]:
        return self.threads or torch.get_num_threads(), threading.current_thread() is threading.main_thread()


class _Prepared(NamedTuple):
    weights: _native.Weights
    parameters: list[Tensor]
    stamp: list[Any]


class Program:
    def __init__(self, graph: _native.Graph, runtime: Runtime) -> None:
        self.executable = _native.Executable(graph)
        self._runtime = runtime
        self._prepared: _Prepared | None = None

    def run(self, parameters: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
        weights = self._current_weights(parameters) or self._prepare(parameters)
        arrays = [to_dlpack(tensor) for tensor in inputs]
        tuner = self._runtime.tuner
        with tuner.call() if tuner else contextlib.nullcontext() as tuning:
            capsules = self.executable.run(weights, arrays, *self._runtime.run_options(), tuning, PROFILE.get())
        return [from_dlpack(capsule) for capsule in capsules]

    def _stamp(self, parameters: list[Tensor]) -> list[Any]:
        # The weights hold on to the parameters' memory, so no other tensor can have taken one of these addresses.
        return [self._runtime.epoch, *((t.data_ptr(), t.stride(), version_of(t)) for t in parameters)]

    def _current_weights(self, parameters: list[Tensor]) -> _native.Weights | None:
        prepared = self._prepared
        if prepared and prepared.stamp == self._stamp(parameters) and prepared.weights.unchanged():
            return prepared.weights
        return None

    def _prepare(self, parameters: list[Tensor]) -> _native.Weights:
        runtime = self._runtime
        with WEIGHTS_LOCK:
            if weights := self._current_weights(parameters):
                return weights
            start = time.perf_counter()
            stamp = self._stamp(parameters)
            versions = [(export(tensor), (stamp[0] << 40) + version_of(tensor)) for tensor in parameters]
            weights = _native.Weights(self.executable, versions, runtime.cache)
            # The new weights have taken what they can reuse. The rest goes now, to keep the peak low.
            for program in list(runtime.programs):
                if program is self or (
                    program._prepared and not program._current_weights(program._prepared.parameters)
                ):
                    program._prepared = None
            runtime.programs.add(self)
            weights.prepare(self.executable, runtime.cache, *runtime.run_options())
            self._prepared = _Prepared(weights, parameters, stamp)
            runtime.prepare_seconds += time.perf_counter() - start
            return weights
