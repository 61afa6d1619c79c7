"""Which races a command line asks for."""

from __future__ import annotations

import argparse
from dataclasses import dataclass

from tools import detr, workload
from tools.bench.contenders import BASELINE, CONTENDERS, LOADED, OPENVINO_BFLOAT16, OURS, OURS_BFLOAT16, THROUGH_TORCH
from tools.bench.detector_case import DetectorCase
from tools.bench.library_cases import DETECTRON2_MODELS, case_type

# The targets for torch.compile, saved models and bfloat16 are set on the first.
_HEADLINE_MODELS = ("maskrcnn_resnet50_fpn", "fcos_resnet50_fpn", "retinanet_resnet50_fpn")
_FLAGSHIP = _HEADLINE_MODELS[0]
_BFLOAT16 = [OURS_BFLOAT16, OPENVINO_BFLOAT16]


@dataclass(frozen=True)
class Race:
    case: DetectorCase
    contenders: list[str]
    has_footprints: bool
    has_cold_start: bool
    soak_images: int | None  # None if the saved model is not measured in a process of its own.


def _is_whole(options: argparse.Namespace) -> bool:
    """Unless the options narrow it, a run measures every target that this CPU and environment allow."""
    is_narrowed = options.models or options.contenders or options.size or options.scaling or options.crowded
    return (
        not (is_narrowed or options.soak_saved or options.roi_align or options.training) and options.dtype == "float32"
    )


def includes_roi_align(options: argparse.Namespace) -> bool:
    return bool(options.roi_align) or (_is_whole(options) and not options.detectron2)


def flagship_case(options: argparse.Namespace) -> DetectorCase:
    return _case(_FLAGSHIP, options.photos[0], options)


def _case(model: str, photo: str, options: argparse.Namespace) -> DetectorCase:
    size = tuple(options.size) if options.size else None
    return case_type(model)(model, photo, options.detections, options.score_threshold, size)


def training_cases(options: argparse.Namespace) -> list[DetectorCase]:
    if not options.training and (options.detectron2 or not _is_whole(options)):
        return []
    return [DetectorCase(model, options.photos[0], options.detections) for model in options.models or [_FLAGSHIP]]


def plan(options: argparse.Namespace, has_bfloat16: bool) -> list[Race]:
    is_whole = _is_whole(options)
    races = []
    for model in _models(options, is_whole):
        is_thorough = not (options.quick or options.detectron2 or options.soak_saved) and (
            model in _HEADLINE_MODELS or not is_whole
        )
        names = options.contenders or _default_contenders(model, options, is_thorough)
        if options.dtype == "bfloat16" or (is_whole and has_bfloat16 and model == _FLAGSHIP):
            names = list(dict.fromkeys([*names, *_BFLOAT16]))
        names = [name for name in names if case_type(model).can_be_exported or not CONTENDERS[name].needs_export]
        has_footprints = is_thorough and not options.speed_only
        has_cold_start = model == _FLAGSHIP and THROUGH_TORCH in names and not options.speed_only
        is_deployed = LOADED in names and (options.soak_saved or (model == _FLAGSHIP and not options.speed_only))
        for photo in options.photos:
            case = _case(model, photo, options)
            is_first = photo == options.photos[0]
            soak_images = options.soak_saved if is_deployed and is_first else None
            races.append(Race(case, names, has_footprints, has_cold_start and is_first, soak_images))
    return races


def _models(options: argparse.Namespace, is_whole: bool) -> list[str]:
    if options.training:
        return []
    if options.models:
        return list(options.models)
    if options.roi_align:
        return []
    if options.soak_saved:
        return [_FLAGSHIP]
    if options.detectron2:
        return list(DETECTRON2_MODELS)
    others = [*workload.TORCHVISION_DETECTORS, detr.NAME] if is_whole else []
    return list(dict.fromkeys([*_HEADLINE_MODELS, *others]))


def _default_contenders(model: str, options: argparse.Namespace, is_thorough: bool) -> list[str]:
    if options.soak_saved:
        return [LOADED]
    if options.dtype == "bfloat16":
        return [OURS]
    if is_thorough:
        return [name for name, contender in CONTENDERS.items() if not contender.half]
    return [OURS, THROUGH_TORCH, LOADED, BASELINE] if model == _FLAGSHIP else [OURS, BASELINE]
