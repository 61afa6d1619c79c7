"""torchvision's detectors, which resize, normalise and decode within their own `forward`."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torchvision.models import detection

from boxwright._detectors.base import Detections, Detector, Thresholds
from boxwright._detectors.steps import weight_type, with_attributes
from boxwright._errors import UnsupportedError

_ONE_STAGE = (detection.RetinaNet, detection.FCOS, detection.ssd.SSD)


class TorchvisionDetector(Detector):
    def detect(self, image: Tensor, thresholds: Thresholds) -> Detections:
        head = "" if isinstance(self.model, _ONE_STAGE) else "roi_heads"
        model = with_attributes(self.model, head, score_thresh=thresholds.score, nms_thresh=thresholds.iou)
        found: Detections = model([image.to(weight_type(model))])[0]
        return found


def detector_of(model: Any) -> Detector:
    if not isinstance(model, (*_ONE_STAGE, detection.generalized_rcnn.GeneralizedRCNN)):
        raise UnsupportedError(f"detector: torchvision's {type(model).__name__} is not a detection model")
    head = model if isinstance(model, _ONE_STAGE) else model.roi_heads
    return TorchvisionDetector(model, [], head.score_thresh, head.nms_thresh)
