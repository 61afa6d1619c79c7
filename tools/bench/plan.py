"""Which races a command line asks for."""

from __future__ import annotations

import argparse
import itertools
from dataclasses import dataclass

import torch

from tools import detr, workload
from tools.bench.contenders import (
    BASELINE,
    CONTENDERS,
    INDUCTOR,
    LOADED,
    ONNX_RUNTIME,
    OPENVINO,
    OURS,
    THROUGH_TORCH,
)
from tools.bench.detector_case import DetectorCase
from tools.bench.detectron2_case import DETECTRON2_MODELS, Detectron2Case
from tools.bench.network_cases import BareCase, PipelineCase
from tools.bench.networks import NETWORKS
from tools.bench.pipelines import has_pipeline
from tools.bench.targets import INT8_MODELS

WAYS = PHOTO, BARE = "photo", "bare"

# The targets for torch.compile, saved models and bfloat16 are set on the first.
_HEADLINE_MODELS = ("maskrcnn_resnet50_fpn", "fcos_resnet50_fpn", "retinanet_resnet50_fpn")
_FLAGSHIP = _HEADLINE_MODELS[0]


@dataclass(frozen=True)
class Race:
    case: DetectorCase
    contenders: list[str]
    has_footprints: bool
    has_cold_start: bool
    soak_images: int | None  # None if the saved model is not measured in a process of its own.


def case_types(model: str) -> dict[str, type[DetectorCase]]:
    """For each way in which the model can be raced."""
    if model in DETECTRON2_MODELS:
        return {PHOTO: Detectron2Case}
    types = {PHOTO: DetectorCase} if model in workload.TORCHVISION_DETECTORS else {}
    if model in NETWORKS:
        types |= {PHOTO: PipelineCase, BARE: BareCase} if has_pipeline(NETWORKS[model]) else {BARE: BareCase}
    return types


def _is_whole(options: argparse.Namespace) -> bool:
    """Unless the options narrow it, a run measures every target that this CPU and environment allow."""
    is_narrowed = options.models or options.contenders or options.size or options.scaling or options.crowded
    is_other = options.soak_saved or options.roi_align or options.training or options.ways or options.batch != [1]
    return not (is_narrowed or is_other) and options.dtype == "float32"


def includes_roi_align(options: argparse.Namespace) -> bool:
    return bool(options.roi_align) or (_is_whole(options) and not options.detectron2)


def flagship_case(options: argparse.Namespace) -> DetectorCase:
    return _case(DetectorCase, _FLAGSHIP, options.photos[0], 1, options)


def _case(kind: type[DetectorCase], model: str, photo: str, batch: int, options: argparse.Namespace) -> DetectorCase:
    size = tuple(options.size) if options.size else None
    return kind(model, photo, options.detections, options.score_threshold, size, batch)


def training_cases(options: argparse.Namespace) -> list[DetectorCase]:
    if not options.training and (options.detectron2 or not _is_whole(options)):
        return []
    return [DetectorCase(model, options.photos[0], options.detections) for model in options.models or [_FLAGSHIP]]


def plan(options: argparse.Namespace, has_bfloat16: bool) -> list[Race]:
    races = []
    for model in _models(options):
        types = case_types(model)
        ways = options.ways or (WAYS if _is_whole(options) and not options.quick else list(types)[:1])
        kinds = [types[way] for way in ways if way in types]
        for kind, batch, photo in itertools.product(kinds, options.batch, options.photos):
            races.append(_race(_case(kind, model, photo, batch, options), options, has_bfloat16))
    return races


def _race(case: DetectorCase, options: argparse.Namespace, has_bfloat16: bool) -> Race:
    is_whole, is_flagship = _is_whole(options), case.model == _FLAGSHIP
    is_network = isinstance(case, BareCase | PipelineCase)
    is_thorough = not (options.quick or options.detectron2 or options.soak_saved) and (
        case.model in _HEADLINE_MODELS or case.model in NETWORKS or not is_whole
    )
    names = list(options.contenders or _default_contenders(case, options, is_thorough, is_network))
    if options.dtype == "bfloat16" or (is_whole and has_bfloat16 and is_flagship):
        names += _contenders_at(torch.bfloat16)
    if options.dtype == "int8" or (is_whole and case.is_bare and case.model in INT8_MODELS):
        names += _contenders_at(torch.int8)
    names = [name for name in dict.fromkeys(names) if case.can_be_exported or not CONTENDERS[name].needs_export]

    is_first = case.photo == options.photos[0] and case.batch == 1
    goes_beyond_speed = not (options.speed_only or is_network)
    has_cold_start = is_flagship and THROUGH_TORCH in names and goes_beyond_speed and is_first
    is_deployed = LOADED in names and (options.soak_saved or (is_flagship and goes_beyond_speed)) and is_first
    soak_images = options.soak_saved if is_deployed else None
    return Race(case, names, is_thorough and goes_beyond_speed, has_cold_start, soak_images)


def _models(options: argparse.Namespace) -> list[str]:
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
    if options.dtype == "int8":
        return list(INT8_MODELS)
    if options.ways or options.batch != [1]:
        return list(NETWORKS)
    networks = [detr.NAME] if options.quick else NETWORKS  # The others have targets only against peers.
    others = [*workload.TORCHVISION_DETECTORS, *networks] if _is_whole(options) else []
    return list(dict.fromkeys([*_HEADLINE_MODELS, *others]))


def _contenders_at(precision: torch.dtype) -> list[str]:
    return [name for name, contender in CONTENDERS.items() if contender.precision == precision]


def _default_contenders(
    case: DetectorCase, options: argparse.Namespace, is_thorough: bool, is_network: bool
) -> list[str]:
    if options.soak_saved or options.dtype == "int8":
        return [LOADED]
    if options.dtype == "bfloat16":
        return [OURS]
    if is_thorough:
        return [LOADED, BASELINE, INDUCTOR, ONNX_RUNTIME, OPENVINO] if is_network else _contenders_at(torch.float32)
    return [OURS, THROUGH_TORCH, LOADED, BASELINE] if case.model == _FLAGSHIP else [OURS, BASELINE]
