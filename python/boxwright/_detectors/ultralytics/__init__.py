"""The models of ultralytics: YOLO in all its versions, and its RT-DETR."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from ultralytics import YOLOE
from ultralytics.engine.model import Model
from ultralytics.nn import tasks
from ultralytics.nn.modules import Detect, RTDETRDecoder
from ultralytics.utils import DEFAULT_CFG_DICT

from boxwright._detectors.base import Detector
from boxwright._detectors.ultralytics.pipeline import LetterboxDetector, Options, StretchingDetector, twin_of
from boxwright._errors import UnsupportedError

_TASKS = ("detect", "segment", "pose", "obb")
_PREDICTORS = ("DetectionPredictor", "SegmentationPredictor", "PosePredictor", "OBBPredictor", "RTDETRPredictor")
_SCORE_THRESHOLD = 0.25
_LEAST_STRIDE = 32
_LEAST_ROWS = 300  # That an end-to-end head is asked for.


def detector_of(
    model: Any,
    imgsz: int | Sequence[int] | None = None,
    max_det: int | None = None,
    classes: int | Sequence[int] | None = None,
    agnostic_nms: bool | None = None,
    nms: bool | None = None,
) -> Detector:
    """The options are those of `predict`, and so are their defaults."""
    network, task = _network_and_task(model)
    given = {"imgsz": imgsz, "max_det": max_det, "classes": classes, "agnostic_nms": agnostic_nms, "nms": nms}
    settings = DEFAULT_CFG_DICT | _own_settings(model) | {k: value for k, value in given.items() if value is not None}
    stride = max(int(network.stride.max()), _LEAST_STRIDE)
    sides = _counts("imgsz", settings["imgsz"], least=1, most=2)
    height, width = (-(-side // stride) * stride for side in (sides[0], sides[-1]))
    (limit,) = _counts("max_det", settings["max_det"], least=1, most=1)
    wanted = None if settings["classes"] is None else _counts("classes", settings["classes"], least=0)
    is_agnostic = bool(settings["agnostic_nms"])

    head = network.model[-1]
    twin = twin_of(head, export=False, dynamic=False)
    if isinstance(head, Detect):
        twin.xyxy, twin.max_det, twin.agnostic_nms = False, max(limit, _LEAST_ROWS), is_agnostic
        if isinstance(getattr(type(head), "end2end", None), property):  # It may have both sorts of branch.
            twin.end2end = settings.get("nms") is False
    changed = {name: value for name, value in vars(twin).items() if vars(head).get(name, twin) is not value}
    options = Options(
        task, (height, width), stride, limit, is_agnostic, wanted, getattr(twin, "end2end", None), changed
    )
    if isinstance(head, RTDETRDecoder):
        return StretchingDetector(network, options, _SCORE_THRESHOLD, None)
    return LetterboxDetector(network, options, _SCORE_THRESHOLD, None if twin.end2end else settings["iou"])


def _network_and_task(model: Any) -> tuple[Any, str]:
    network = model.model if isinstance(model, Model) else model
    if not isinstance(network, tasks.BaseModel):
        kind = f"the exported model {network}" if isinstance(network, str) else type(network).__name__
        raise UnsupportedError(f"detector: of ultralytics, expected a YOLO or RT-DETR model in PyTorch, got {kind}")
    head = network.model[-1]
    task = model.task if isinstance(model, Model) else tasks.guess_model_task(network)
    if task not in _TASKS:
        raise UnsupportedError(f"detector: ultralytics' task '{task}' is not supported, only {', '.join(_TASKS)}")
    if not isinstance(head, (Detect, RTDETRDecoder)):
        raise UnsupportedError(f"detector: ultralytics' head {type(head).__name__} is not supported")
    if isinstance(model, Model):
        predictor = model.task_map[task]["predictor"]
        if predictor.__name__ not in _PREDICTORS or not predictor.__module__.startswith("ultralytics."):
            raise UnsupportedError(f"detector: the steps of {predictor.__name__} are not supported")
    if (channels := network.yaml.get("channels", 3)) != 3:
        raise UnsupportedError(f"detector: expected a model for RGB photos, but this one takes {channels} channels")
    return network, task


def _own_settings(model: Any) -> dict[str, Any]:
    """A checkpoint has the size that it was trained at."""
    if isinstance(model, Model):
        return {"agnostic_nms": isinstance(model, YOLOE), **model.overrides}
    arguments = getattr(model, "args", {})
    size = arguments.get("imgsz") if isinstance(arguments, dict) else getattr(arguments, "imgsz", None)
    return {"imgsz": size} if size else {}


def _counts(name: str, value: Any, least: int, most: int | None = None) -> tuple[int, ...]:
    """One integer or a list of them, each `least` or more. `most` limits how many."""
    items = list(value) if isinstance(value, (list, tuple)) else [value]
    are_counts = all(
        type(each) is not bool and isinstance(each, numbers.Integral) and int(each) >= least for each in items
    )
    if not are_counts or not 0 < len(items) <= (most or len(items)):
        others = {1: "", 2: ", or a height and a width", None: ", or a list of them"}[most]
        raise ValueError(f"boxwright: detector: {name}: expected an integer from {least}{others}, got {value!r}")
    return tuple(map(int, items))
