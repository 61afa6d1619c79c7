"""The case of a model from detectron2. It does not resize, so that is not timed."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch import nn

from boxwright._agreement import matching
from boxwright._agreement.matching import Detections
from tools import workload
from tools.bench.cache import load_fitted_weights
from tools.bench.detector_case import DetectorCase, Reference

_DETECTRON2_CONFIGS = {f"detectron2_{name}": config for name, config in workload.DETECTRON2_CONFIGS.items()}
_DETECTRON2_SIZE = (800, 1333)

DETECTRON2_MODELS = tuple(_DETECTRON2_CONFIGS)


class Detectron2Case(DetectorCase):
    can_be_exported = False

    def load_model(self) -> nn.Module:
        config = _DETECTRON2_CONFIGS[self.model]

        def fit() -> nn.Module:
            fitted = workload.build_detectron2(config)
            workload.bias_detectron2_classifier(fitted, self._input(workload.PHOTOS[0]), self.detections)
            return fitted

        model: Any = workload.unfitted_detectron2(config)
        load_fitted_weights(model, self.model, (self.detections, self.size), fit)
        if self.score_threshold is not None:
            stage = model.roi_heads.box_predictor if hasattr(model, "roi_heads") else model
            stage.test_score_thresh = self.score_threshold
        loaded: nn.Module = model
        return loaded

    def our_arguments(self, first: int = 0) -> tuple[Any, ...]:
        return ([self._input(self.photo)],)

    def detector(self, model: Callable[..., Any]) -> Callable[[], Detections]:
        inputs = [self._input(self.photo)]
        return lambda: matching.from_instances(model(inputs)[0]["instances"])

    def _run_eagerly(self, model: Any) -> Reference:
        detections = self.detector(functools.partial(matching.run_as_reference, model))()
        return Reference(detections, model.preprocess_image([self._input(self.photo)]).tensor.shape[-2:])

    def _input(self, photo: str) -> dict[str, Any]:
        """As detectron2's own predictor gives it: resized, and asking for results in the photo's pixels."""
        _, height, width = workload.photo(photo).shape
        shorter, longer = self.size or _DETECTRON2_SIZE
        scale = min(shorter / min(height, width), longer / max(height, width))
        resized = workload.detectron2_input(photo, (round(scale * height), round(scale * width)))
        return {**resized, "height": height, "width": width}
