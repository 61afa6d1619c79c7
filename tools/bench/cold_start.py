"""What a new user of `torch.compile` waits for: each of the photos once, in a new process, compiling included."""

from __future__ import annotations

import dataclasses
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import torch

from boxwright._agreement.matching import Agreement, all_hold, compare
from tools import workload
from tools.bench.checks import as_tensors
from tools.bench.contenders import BASELINE, CONTENDERS, THROUGH_TORCH, Runner, SetUp, compile_through_torch
from tools.bench.detector_case import DetectorCase
from tools.bench.measure import Settings, start_worker

# torchvision imports Dynamo for its own ends, and the matcher imports Boxwright, so by the time that there is a model,
# the cost cannot be seen.
_TIME_THE_IMPORT = (
    "import time, torch; t = time.perf_counter(); import torch._dynamo, boxwright; print(time.perf_counter() - t)"
)


@dataclass(frozen=True)
class ColdStart:
    """The lists have an item for each photo."""

    import_seconds: float
    our_seconds: list[float]
    eager_seconds: list[float]
    agreements: list[Agreement]

    @property
    def over_eager(self) -> float:
        return (self.import_seconds + sum(self.our_seconds)) / sum(self.eager_seconds)

    @property
    def agrees(self) -> bool:
        return all_hold(self.agreements)


def _each_photo_once(case: DetectorCase, wrap: Callable[[Any], Any]) -> Runner:
    model = case.load_model()
    wrapped: list[Any] = []
    photos = [dataclasses.replace(case, photo=photo) for photo in workload.PHOTOS]
    calls = iter([each.detector(lambda *args, **kwargs: wrapped[0](*args, **kwargs)) for each in photos])

    @torch.inference_mode()
    def detect() -> Any:
        # Loading the backend belongs to the first photo's time.
        if not wrapped:
            wrapped.append(wrap(model))
        return next(calls)()

    return Runner(detect)


def _ours(case: DetectorCase, threads: int) -> Runner:
    return _each_photo_once(case, lambda model: compile_through_torch(model, threads))


def _eager(case: DetectorCase, _threads: int) -> Runner:
    return _each_photo_once(case, lambda model: model)


def cold_start(case: DetectorCase, settings: Settings, ours: SetUp = _ours, eager: SetUp = _eager) -> ColdStart:
    """The two take turns photo by photo. Raises ContenderError if either fails."""
    seconds: dict[str, list[float]] = {THROUGH_TORCH: [], BASELINE: []}
    agreements = []
    with ExitStack() as cleanup:
        workers = {}
        for name, set_up in ((THROUGH_TORCH, ours), (BASELINE, eager)):
            contender = dataclasses.replace(CONTENDERS[name], set_up=set_up)
            workers[name] = cleanup.enter_context(closing(start_worker(case, f"{name}-cold", contender, settings)))
            workers[name].ask("set_up", contender, case, settings.threads)
        for _ in workload.PHOTOS:
            found = {}
            for name, worker in workers.items():
                elapsed, arrays = worker.ask("seconds_and_result")
                seconds[name].append(elapsed)
                found[name] = as_tensors(arrays)
            agreements.append(compare(found[BASELINE], found[THROUGH_TORCH]))
    import_seconds = float(subprocess.check_output([sys.executable, "-c", _TIME_THE_IMPORT]))
    return ColdStart(import_seconds, seconds[THROUGH_TORCH], seconds[BASELINE], agreements)
