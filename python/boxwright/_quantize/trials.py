"""Tries choices of int8 layers on the held-out examples."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from boxwright import _native
from boxwright._evaluation.progress import Progress
from boxwright._profile import KernelTime
from boxwright._quantize.examples import HeldExample
from boxwright._quantize.judges import Judge
from boxwright._settings import on_main_thread


class Trials:
    """A choice runs on an example only once, however often it is asked for."""

    def __init__(
        self,
        quantizer: _native.Quantizer,
        judge: Judge,
        score_threshold: float | None,
        threads: int,
        progress: Progress,
    ) -> None:
        self._quantizer, self._judge, self._score_threshold = quantizer, judge, score_threshold
        self._threads, self._progress = threads, progress
        self._latest: tuple[list[int], _native.LoadedModel] | None = None
        self._comparisons: dict[frozenset[int], dict[HeldExample, Any]] = {}

    def harm(self, layers: Sequence[int], examples: Sequence[HeldExample]) -> float:
        return self._judge.harm([self._compared(layers, held) for held in examples])

    def losses(self, layers: Sequence[int], examples: Sequence[HeldExample]) -> dict[str, float]:
        known = self._comparisons.setdefault(frozenset(layers), {})
        new = [held for held in examples if held not in known]
        for held in self._progress.through(new, f"trying {len(layers)} layers in int8"):
            known[held] = self._compared(layers, held)
        return self._judge.losses([known[held] for held in examples])

    def shares_of_work(self, layers: Sequence[int], examples: Sequence[HeldExample]) -> dict[str, float]:
        """Of the multiply-adds, by the names of the kernels that really run, the largest first."""
        records: list[Any] = []
        for held in examples:
            self._model(layers).run(held.example().inputs, self._threads, on_main_thread(), records)
        flops: dict[str, float] = collections.defaultdict(float)
        for kernel in (KernelTime(*record) for record in records):
            flops[kernel.name] += kernel.flops
        total = sum(flops.values()) or 1
        return {name: flops[name] / total for name in sorted(flops, key=lambda name: -flops[name])}

    def _compared(self, layers: Sequence[int], held: HeldExample) -> Any:
        return self._judge.compare(held.reference(), held.example().outputs(self._model(layers), self._threads))

    def _model(self, layers: Sequence[int]) -> _native.LoadedModel:
        """The one before it lives until it is made, so that they share their packed weights."""
        chosen = sorted(layers)
        if self._latest is None or self._latest[0] != chosen:
            self._latest = chosen, self._quantizer.model(chosen, self._threads, on_main_thread(), self._score_threshold)
        return self._latest[1]
