"""The figures that Boxwright must reach, each beside what a run measured."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tools import detr
from tools.bench import classifier
from tools.bench.cold_start import ColdStart
from tools.bench.contenders import BASELINE, OPENVINO_BFLOAT16, OURS, OURS_BFLOAT16, THROUGH_TORCH
from tools.bench.libraries import DETECTRON2_MODELS
from tools.bench.results import Result

NO_BFLOAT16 = "the CPU has no bfloat16 instructions, or --avx2 rules them out"

_COLD_START_OVER_EAGER = 3.0
_THROUGH_TORCH_OVER_DIRECT = 1.03


@dataclass(frozen=True)
class Target:
    """`measured` is a ratio. A ratio with wrong detections behind it reaches nothing."""

    what: str
    measured: float | None
    bound: float
    is_ceiling: bool = False
    agrees: bool = True
    excuse: str | None = None

    @property
    def verdict(self) -> str:
        if self.excuse:
            return f"does not apply: {self.excuse}"
        if self.measured is None:
            return "FAILED: not measured"
        if not self.agrees:
            return "FAILED: the detections differ"
        return "met" if (self.measured <= self.bound if self.is_ceiling else self.measured >= self.bound) else "MISSED"


def least_speed_up(model: str) -> float:
    """Over eager."""
    if model == detr.NAME:
        return 1.5
    is_heavy = "resnet" in model or "vgg" in model or model in DETECTRON2_MODELS
    return 2.0 if is_heavy and model not in classifier.NAMES else 1.0


def targets_of(result: Result, has_bfloat16: bool) -> Iterator[Target]:
    """Those for which the result has the contenders."""
    model, entries = result.case.model, result.entries
    if result.cold_start is not None:
        cold = result.cold_start if isinstance(result.cold_start, ColdStart) else None
        what = f"{model}: five photos through torch.compile, compiling included, over eager's time"
        ratio, agrees = (cold.over_eager, cold.agrees) if cold else (None, False)
        yield Target(what, ratio, _COLD_START_OVER_EAGER, is_ceiling=True, agrees=agrees)
    if {OURS, THROUGH_TORCH} <= entries.keys():
        what = f"{model}: time through torch.compile over boxwright.compile's"
        ratio = result.speed_up(OURS, THROUGH_TORCH)
        yield Target(what, ratio, _THROUGH_TORCH_OVER_DIRECT, is_ceiling=True, agrees=entries[THROUGH_TORCH].agrees)
    if {OURS, BASELINE} <= entries.keys():
        ratio = result.speed_up(OURS, BASELINE)
        yield Target(f"{model}: speed over eager's", ratio, least_speed_up(model), agrees=entries[OURS].agrees)
    for rival, whose in ((OURS, "our float32"), (OPENVINO_BFLOAT16, "OpenVINO's bfloat16")):
        if {OURS_BFLOAT16, rival} <= entries.keys():
            yield Target(
                f"{model}: speed of bfloat16 over {whose}",
                result.speed_up(OURS_BFLOAT16, rival),
                1.0,
                agrees=entries[OURS_BFLOAT16].agrees,
                excuse=None if has_bfloat16 else NO_BFLOAT16,
            )
