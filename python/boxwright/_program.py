"""One compiled graph with its weights, called on flat lists of tensors."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import operator
import threading
import time
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack, to_dlpack

from boxwright import _native
from boxwright._locks import WEIGHTS_LOCK
from boxwright._tensors import export, version_of
from boxwright._tuning import Tuner

_VERSION = operator.attrgetter("_version")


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


@dataclasses.dataclass
class _Prepared:
    """Packed weights, and what the parameters were like when they were read."""

    weights: _native.Weights
    parameters: list[Tensor]
    epoch: int
    state: object = None  # A state of the model in which the parameters are known to be these, where they were.

    def __post_init__(self) -> None:
        self._places = _places_of(self.parameters)
        self._counted = [tensor for tensor in self.parameters if not tensor.is_inference()]
        self._versions = list(map(_VERSION, self._counted))

    def is_current(self, parameters: list[Tensor], state: object, epoch: int) -> bool:
        if state is None or state is not self.state:
            # The weights hold on to the parameters' memory, so no other tensor can have taken one of these addresses.
            if not all(map(operator.is_, parameters, self.parameters)) or _places_of(parameters) != self._places:
                return False
            self.state = state
        return epoch == self.epoch and list(map(_VERSION, self._counted)) == self._versions and self.weights.unchanged()


def _places_of(tensors: list[Tensor]) -> list[object]:
    return [(tensor.data_ptr(), tensor.stride()) for tensor in tensors]


class Program:
    def __init__(self, graph: _native.Graph, runtime: Runtime) -> None:
        self.executable = _native.Executable(graph)
        self._runtime = runtime
        self._prepared: _Prepared | None = None

    def run(self, parameters: list[Tensor], inputs: list[Tensor], state: object = None) -> list[Tensor]:
        """`state`, if given, is another object whenever a parameter has been replaced or moved."""
        weights = self._current_weights(parameters, state) or self._prepare(parameters)
        arrays = [to_dlpack(tensor) for tensor in inputs]
        tuner = self._runtime.tuner
        with tuner.call() if tuner else contextlib.nullcontext() as tuning:
            capsules = self.executable.run(weights, arrays, *self._runtime.run_options(), tuning, PROFILE.get())
        return [from_dlpack(capsule) for capsule in capsules]

    def _current_weights(self, parameters: list[Tensor], state: object = None) -> _native.Weights | None:
        prepared = self._prepared
        return prepared.weights if prepared and prepared.is_current(parameters, state, self._runtime.epoch) else None

    def _prepare(self, parameters: list[Tensor]) -> _native.Weights:
        runtime = self._runtime
        with WEIGHTS_LOCK:
            if weights := self._current_weights(parameters):
                return weights
            start, epoch = time.perf_counter(), runtime.epoch
            versions = [(export(tensor), (epoch << 40) + version_of(tensor)) for tensor in parameters]
            prepared = _Prepared(_native.Weights(self.executable, versions, runtime.cache), parameters, epoch)
            # The new weights have taken what they can reuse. Stale ones go now, to keep the peak low.
            self._prepared = None
            for other in list(runtime.programs):
                if other._prepared and not other._current_weights(other._prepared.parameters):
                    other._prepared = None
            runtime.programs.add(self)
            prepared.weights.prepare(self.executable, runtime.cache, *runtime.run_options())
            self._prepared = prepared
            runtime.prepare_seconds += time.perf_counter() - start
            return prepared.weights
