"""The figures that Boxwright must reach, each beside what a run measured."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tools import detr, real_time_detr
from tools.bench.cold_start import ColdStart
from tools.bench.contenders import (
    BASELINE,
    CONTENDERS,
    LOADED,
    ONNX_RUNTIME,
    OPENVINO,
    OPENVINO_BFLOAT16,
    OURS,
    OURS_BFLOAT16,
    THROUGH_TORCH,
)
from tools.bench.deployment import Deployment
from tools.bench.detectron2_case import DETECTRON2_MODELS
from tools.bench.networks import RESNET, RETINANET, SSDLITE
from tools.bench.results import Result
from tools.bench.roi_align import Figures
from tools.bench.standings import Standing
from tools.bench.training import MOST_LAYER_ERROR, MOST_MODEL_ERROR, REPEATED_STEPS, Training

NO_BFLOAT16 = "the CPU has no bfloat16 instructions, or --avx2 rules them out"
INT8_MODELS = ("yolo11n", "yolov8m", RETINANET)

_BARE_MODELS = ("yolo11n", "yolo26s", "yolov8m", detr.NAME)
_BARE_OVER_PEERS, _MEAN_OVER_PEERS = 1.3, 1.6
_OTHER_MODELS = (SSDLITE, RESNET, real_time_detr.RT_DETR_V2, real_time_detr.D_FINE)
_OTHERS_OVER_PEERS = 1.25
_INT8_OVER_OPENVINO, _INT8_OVER_FLOAT32 = 1.1, 1.6
_NO_VNNI = "the CPU has no VNNI, or --avx2 rules it out"

_COLD_START_OVER_EAGER = 3.0
_OTHER_WAYS_OVER_DIRECT = 1.03
_LOADING_SECONDS = 1.5
_LOADED_MEGABYTES = 800
SOAK_GROWTH = 1.02
_ROI_ALIGN_SPEED_UP = 8.0
_ROI_ALIGN_MEMORY = 2.0
_TRAINING_SPEED_UP = 2.0


@dataclass(frozen=True)
class Target:
    """`measured` is a ratio, unless it has a unit. A figure with wrong detections behind it reaches nothing."""

    what: str
    measured: float | None
    bound: float
    is_ceiling: bool = False
    agrees: bool = True
    excuse: str | None = None
    unit: str = "x"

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
    return 2.0 if is_heavy else 1.0


def targets_of(result: Result, has_bfloat16: bool) -> Iterator[Target]:
    """Those for which the result has the contenders."""
    model, entries = result.case.model, result.entries
    if result.cold_start is not None:
        cold = result.cold_start if isinstance(result.cold_start, ColdStart) else None
        what = f"{model}: five photos through torch.compile, compiling included, over eager's time"
        ratio, agrees = (cold.over_eager, cold.agrees) if cold else (None, False)
        yield Target(what, ratio, _COLD_START_OVER_EAGER, is_ceiling=True, agrees=agrees)
    for name, way in ((THROUGH_TORCH, "through torch.compile"), (LOADED, "from a file")):
        if {OURS, name} <= entries.keys():
            what, ratio = f"{model}: time {way} over boxwright.compile's", result.speed_up(OURS, name)
            yield Target(what, ratio, _OTHER_WAYS_OVER_DIRECT, is_ceiling=True, agrees=entries[name].agrees)
    if result.deployment is not None:
        yield from _deployment_targets(model, result.deployment)
    if {result.ours, BASELINE} <= entries.keys() and not result.case.is_bare:
        ratio, agrees = result.speed_up(result.ours, BASELINE), entries[result.ours].agrees
        yield Target(f"{model}: speed over eager's", ratio, least_speed_up(model), agrees=agrees)
    for rival, whose in ((OURS, "our float32"), (OPENVINO_BFLOAT16, "OpenVINO's bfloat16")):
        if {OURS_BFLOAT16, rival} <= entries.keys():
            yield Target(
                f"{model}: speed of bfloat16 over {whose}",
                result.speed_up(OURS_BFLOAT16, rival),
                1.0,
                agrees=entries[OURS_BFLOAT16].agrees,
                excuse=None if has_bfloat16 else NO_BFLOAT16,
            )


def peer_targets(standings: Sequence[Standing]) -> Iterator[Target]:
    """Of one machine, for the default cases at batch 1. To beat the fastest peer, both fast ones must have run."""
    in_the_mean = []
    for each in (each for each in standings if each.batch == 1 and not each.variant):
        what, agrees = f"{each.title}, {'bare' if each.is_bare else 'from a photo'}", OURS not in each.differing
        if each.precision == "float32" and {ONNX_RUNTIME, OPENVINO} <= each.seconds.keys():
            ratio = each.speed_up(each.fastest_peer) if {ONNX_RUNTIME, OPENVINO} <= each.medians.keys() else None
            if each.model in _OTHER_MODELS:
                yield Target(f"{what}: speed over the fastest peer", ratio, _OTHERS_OVER_PEERS, agrees=agrees)
            elif each.model in _BARE_MODELS and each.is_bare:
                in_the_mean.append(
                    Target(f"{what}: speed over the fastest peer", ratio, _BARE_OVER_PEERS, agrees=agrees)
                )
        elif each.precision == "int8" and each.model in INT8_MODELS:
            if OPENVINO in each.seconds:
                ratio = each.speed_up(OPENVINO)
                yield Target(f"{what}: speed of int8 over OpenVINO's", ratio, _INT8_OVER_OPENVINO, agrees=agrees)
            if each.float32_seconds:
                what, excuse = (
                    f"{what}: speed of int8 over our float32",
                    None if each.has_int8_instructions else _NO_VNNI,
                )
                yield Target(what, each.over_float32, _INT8_OVER_FLOAT32, agrees=agrees, excuse=excuse)
    yield from in_the_mean
    if len(in_the_mean) == len(_BARE_MODELS):
        ratios = [target.measured for target in in_the_mean if target.measured]
        mean = statistics.geometric_mean(ratios) if len(ratios) == len(in_the_mean) else None
        agrees = all(target.agrees for target in in_the_mean)
        yield Target("The geometric mean of those four", mean, _MEAN_OVER_PEERS, agrees=agrees)


def roi_align_targets(figures: Figures) -> Iterator[Target]:
    if not figures.problem.backward:
        return
    if figures.way == OURS:
        what = f"{figures.title}: speed over torchvision's"
        yield Target(what, figures.speed_up, _ROI_ALIGN_SPEED_UP, agrees=figures.agrees)
    what = f"{figures.title}: extra memory over input plus output"
    yield Target(what, figures.extra_memory, _ROI_ALIGN_MEMORY, is_ceiling=True, agrees=figures.agrees)


def training_targets(training: Training) -> Iterator[Target]:
    model, seconds = training.model, training.seconds
    for way, error in training.gradient_errors.items():
        what = f"{model}, {CONTENDERS[way].title}"
        yield Target(
            f"{what}: speed of a training step over eager's", seconds[BASELINE] / seconds[way], _TRAINING_SPEED_UP
        )
        yield Target(f"{what}: relative error of the gradient", error, MOST_MODEL_ERROR, is_ceiling=True, unit="")
    for mode, peak in (("", training.peak_bytes[OURS]), ("deterministic ", training.deterministic_peak_bytes)):
        what = f"{model}: peak memory of {mode}training over eager's"
        yield Target(what, peak / training.peak_bytes[BASELINE], 1.0, is_ceiling=True)
    what = f"{model}: weights that differ between two runs of {REPEATED_STEPS} steps"
    yield Target(what, training.differing_weights, 0, is_ceiling=True, unit="")
    for name, error in training.layer_errors.items():
        yield Target(f"{name}: relative error of a gradient", error, MOST_LAYER_ERROR, is_ceiling=True, unit="")


def _deployment_targets(model: str, deployment: Deployment | str) -> Iterator[Target]:
    done = deployment if isinstance(deployment, Deployment) else None
    what = f"{model}: loading and the first image, beyond a steady call"
    yield Target(what, done.extra_seconds if done else None, _LOADING_SECONDS, is_ceiling=True, unit=" s")
    what = f"{model}: peak memory of loading and the first image"
    yield Target(what, done.peak_bytes / 1e6 if done else None, _LOADED_MEGABYTES, is_ceiling=True, unit=" MB")
    if done and done.resident_bytes:
        first, second = done.soak_peaks
        what = f"{model}: most memory in the second half of {len(done.resident_bytes)} images, over the first"
        yield Target(what, second / first, SOAK_GROWTH, is_ceiling=True)
