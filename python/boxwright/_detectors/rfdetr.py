"""Roboflow's rfdetr, as its `predict` treats one photo."""

from __future__ import annotations

import inspect
from typing import Any

import rfdetr
import torch
import torch.nn.functional as F
from torch import Tensor

from boxwright._detectors import steps
from boxwright._detectors.base import Detections, Detector, Thresholds
from boxwright._errors import UnsupportedError

_STEPS = ("predict", "forward", "_run_inference_batch", "_prediction_context", "_postprocess_masks")


class RfdetrDetector(Detector):
    def __init__(self, wrapper: Any) -> None:
        from rfdetr.utilities.class_names import prediction_labels  # Not in the versions that `detector_of` refuses.

        threshold = inspect.signature(wrapper.predict).parameters["threshold"].default
        super().__init__(wrapper.model.model, prediction_labels(wrapper).class_id_to_name, threshold)
        self.postprocess = wrapper.model.postprocess
        self.side = wrapper.model.resolution
        self.mean, self.deviation = tuple(wrapper.means), tuple(wrapper.stds)

    def detect(self, image: Tensor, thresholds: Thresholds) -> Detections:
        square = F.interpolate(image[None], (self.side, self.side), mode="bilinear")
        outputs = self.model(steps.normalised(square, self.mean, self.deviation).to(steps.weight_type(self.model)))
        # The library's own filter takes one of several ways by the count that passes.
        selected = self.postprocess.select_queries(outputs, steps.size_as_tensor(image))
        scores, labels, boxes, queries = (each[0] for each in selected)
        (rows,) = torch.where(scores > thresholds.score)
        found = steps.rows_of({"boxes": boxes, "scores": scores, "labels": labels}, rows)
        if outputs.get("pred_masks") is not None:
            found["masks"] = steps.resized_masks(outputs["pred_masks"][0, queries[rows]], image.shape[1:])
        return found


def detector_of(model: Any) -> Detector:
    name = type(model).__name__
    if not isinstance(model, rfdetr.RFDETR):
        raise UnsupportedError(f"detector: expected a model of rfdetr such as RFDETRNano, got its {name}")
    config, context = model.model_config, model.model
    if not hasattr(context.postprocess, "select_queries"):
        raise UnsupportedError("detector: this rfdetr is too old, and resizes in another way; install 1.13 or newer")
    if config.use_grouppose_keypoints:
        raise UnsupportedError(f"detector: the task of {name}, keypoints, is not supported for rfdetr")
    if config.num_channels != 3:
        raise UnsupportedError(f"detector: this {name} takes images of {config.num_channels} channels, and not RGB")
    if context.model is None:
        raise UnsupportedError(f"detector: this {name} has dropped its network in being optimised; load it again")
    if not context.postprocess.upsample_masks_to_image_size:
        raise UnsupportedError(f"detector: this {name} has upsample_masks_to_image_size off, which is not supported")
    for each in (model, context.postprocess):
        steps.refuse_overrides(each, "rfdetr", _STEPS.__contains__)
    return RfdetrDetector(model)
