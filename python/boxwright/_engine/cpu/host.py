"""Runs programs on the CPU. `cuda/host.py` has the same methods for a GPU."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

from torch import Tensor, get_num_threads

from boxwright import _native
from boxwright._engine.cpu.native_code import cpu_backend
from boxwright._engine.cpu.tuning import Tuner
from boxwright._settings import Settings, on_main_thread, within_quota
from boxwright._torch.memory import new_result


class CpuHost:
    hashes_weights = False  # Writes to them are seen before a call.

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tuner = Tuner() if settings.autotune else None

    @functools.cached_property
    def backend(self) -> _native.Backend:
        return cpu_backend(self._settings)

    @property
    def threads(self) -> int:
        return self._settings.threads or within_quota(get_num_threads())

    def serving(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def weights(
        self, executable: _native.Executable, parameters: Sequence[tuple[object, int]], cache: _native.ConstantCache
    ) -> _native.Weights:
        return _native.Weights(executable, parameters, cache)

    def prepare(self, weights: _native.Weights, executable: _native.Executable, cache: _native.ConstantCache) -> None:
        weights.prepare(executable, cache, self.threads, on_main_thread())

    def run(
        self, executable: _native.Executable, weights: _native.Weights, arrays: list[Any], *options: Any, watches: bool
    ) -> list[Tensor]:
        """`options` are the extension's profile, draw, taping and tape."""
        profile, draw, taping, tape = options
        with self._tuner.call() if self._tuner else contextlib.nullcontext() as tuning:
            call = self.threads, on_main_thread(), tuning, profile, draw, taping, tape
            return executable.run(weights, arrays, *call, None, watches, new_result)
