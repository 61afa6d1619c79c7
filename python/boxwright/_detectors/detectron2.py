"""detectron2, as its `DefaultPredictor` treats one photo."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import torch
from detectron2 import modeling
from detectron2.config import CfgNode, get_cfg, instantiate
from detectron2.data import MetadataCatalog
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.engine import DefaultPredictor
from detectron2.modeling.meta_arch.dense_detector import DenseDetector
from detectron2.modeling.roi_heads import RROIHeads
from omegaconf import DictConfig, OmegaConf  # type: ignore[import-not-found, unused-ignore]
from torch import Tensor

from boxwright._detectors import steps
from boxwright._detectors.base import Detections, Detector, Thresholds
from boxwright._detectors.pillow import resized_as_by_pillow
from boxwright._errors import UnsupportedError
from boxwright._torch.symbols import selected

_MODES = {2: "bilinear", 3: "bicubic"}  # By Pillow's numbers.


class PhotoSettings(NamedTuple):
    """What a config knows, and its model does not."""

    dataset: str | None
    channel_order: str | None
    transforms: list[Any]

    def class_names(self, model: Any) -> list[str]:
        """Those of the test set, unless the model has been given other classes."""
        names = MetadataCatalog.get(self.dataset).get("thing_classes") if self.dataset else None
        count = getattr(getattr(model, "roi_heads", model), "num_classes", None)
        return list(names) if names and len(names) == count else []


def settings_of(config: Any) -> PhotoSettings:
    if isinstance(config, CfgNode):
        resize = ResizeShortestEdge(config.INPUT.MIN_SIZE_TEST, config.INPUT.MAX_SIZE_TEST)
        return PhotoSettings(next(iter(config.DATASETS.TEST), None), config.INPUT.FORMAT, [resize])
    if not isinstance(config, DictConfig):
        raise TypeError(f"boxwright: detector: cfg: expected a config of detectron2, got {type(config).__name__}")
    dataset = OmegaConf.select(config, "dataloader.test.dataset.names")
    return PhotoSettings(
        dataset if isinstance(dataset, str) else None,
        OmegaConf.select(config, "dataloader.test.mapper.image_format"),
        list(instantiate(OmegaConf.select(config, "dataloader.test.mapper.augmentations") or [])),
    )


class Detectron2Detector(Detector):
    pixel_type = torch.uint8

    def __init__(self, model: Any, settings: PhotoSettings) -> None:
        # A cascade has several heads, and goes by its last.
        heads = [path for path, each in model.named_modules() if hasattr(each, "test_score_thresh")]
        if not heads:
            raise UnsupportedError(f"detector: no part of this {type(model).__name__} has a test_score_thresh")
        head = model.get_submodule(heads[-1])
        super().__init__(model, settings.class_names(model), head.test_score_thresh, head.test_nms_thresh)
        self.head = heads[-1]
        self.blue_first = settings.channel_order == "BGR"
        self.resizes = [each for each in map(_resize_of, settings.transforms) if each.shorter]

    def detect(self, image: Tensor, thresholds: Thresholds) -> Detections:
        height, width = image.shape[1:]
        for resize in self.resizes:
            image = resized_as_by_pillow(image, resize.size_for(image.shape[1], image.shape[2]), resize.mode)
        model = steps.with_attributes(
            self.model, self.head, test_score_thresh=thresholds.score, test_nms_thresh=thresholds.iou
        )
        pixels = (image.flip(0) if self.blue_first else image).float()
        instances = model([{"image": pixels, "height": height, "width": width}])[0]["instances"]
        found = {"boxes": instances.pred_boxes.tensor, "scores": instances.scores, "labels": instances.pred_classes}
        if instances.has("pred_masks"):
            found["masks"] = instances.pred_masks[:, None]
        if instances.has("pred_keypoints"):
            found["keypoints"] = instances.pred_keypoints
        return found


class _Resize(NamedTuple):
    shorter: int  # Zero leaves the photo as it is.
    longest: int
    mode: str

    def size_for(self, height: int, width: int) -> tuple[int, int]:
        """The float arithmetic is in the library's order, to round as it does."""
        long = self.shorter / torch.sym_min(height, width) * torch.sym_max(height, width)
        shrinking = torch.sym_min(self.longest / torch.sym_max(long, float(self.shorter)), 1.0)
        short, long = (torch.sym_int(side * shrinking + 0.5) for side in (self.shorter, long))
        return selected(height < width, short, long), selected(height < width, long, short)


def _resize_of(transform: Any) -> _Resize:
    if type(transform) is not ResizeShortestEdge:
        raise UnsupportedError(f"detector: detectron2's step {type(transform).__name__} is not supported")
    if len(set(transform.short_edge_length)) != 1 or transform.interp not in _MODES:
        raise UnsupportedError(f"detector: detectron2's step {transform} is not supported")
    return _Resize(transform.short_edge_length[0], min(transform.max_size, 1 << 31), _MODES[transform.interp])


def detector_of(model: Any, cfg: Any = None) -> Detector:
    settings = None if cfg is None else settings_of(cfg)
    if isinstance(model, DefaultPredictor):
        steps.refuse_overrides(model, "detectron2", "__call__".__eq__)
        own = settings_of(model.cfg)._replace(channel_order=model.input_format, transforms=[model.aug])
        model, settings = model.model, settings or own
    name = type(model).__name__
    if not isinstance(model, (modeling.GeneralizedRCNN, DenseDetector)) or isinstance(model, modeling.PanopticFPN):
        raise UnsupportedError(f"detector: the task of detectron2's {name} is not supported")
    if isinstance(getattr(model, "roi_heads", None), RROIHeads):
        raise UnsupportedError("detector: detectron2's rotated boxes are not supported")
    settings = settings or _default_settings(model)
    if settings.channel_order not in ("RGB", "BGR"):
        raise UnsupportedError(f"detector: the config's image format is {settings.channel_order}, and not RGB or BGR")
    return Detectron2Detector(model, settings)


def _default_settings(model: Any) -> PhotoSettings:
    config = get_cfg()
    config.INPUT.FORMAT = getattr(model, "input_format", None) or config.INPUT.FORMAT
    warnings.warn(
        f"boxwright: detector: a model of detectron2 does not know its test size, so it gets the library's default: "
        f"{config.INPUT.MIN_SIZE_TEST} to {config.INPUT.MAX_SIZE_TEST} pixels, in {config.INPUT.FORMAT}. "
        "Pass its config as cfg=, or pass its DefaultPredictor.",
        stacklevel=4,
    )
    return settings_of(config)
