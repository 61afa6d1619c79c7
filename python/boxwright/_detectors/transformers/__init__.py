"""Hugging Face's transformers. What a family needs is read from its image processor, so none has code of its own."""

from __future__ import annotations

import inspect
import re
from typing import Any

import transformers
from torch import Tensor

from boxwright._detectors import steps
from boxwright._detectors.base import Detections, Detector, Thresholds
from boxwright._detectors.transformers.instances import instance_decoder_of
from boxwright._detectors.transformers.preparation import preparation_of
from boxwright._errors import UnsupportedError

_TASKS = {
    "post_process_object_detection": re.compile(r"ForObjectDetection$"),
    "post_process_instance_segmentation": re.compile(r"For(Instance|Universal|)Segmentation$"),
}
_PROMPTS = ("input_ids", "task_inputs")


class TransformersDetector(Detector):
    def __init__(self, model: Any, processor: Any, post_process: str) -> None:
        threshold = inspect.signature(getattr(processor, post_process)).parameters["threshold"].default
        super().__init__(model, model.config.id2label or [], threshold)
        self.processor = processor
        self.preparation = preparation_of(processor)
        self.pixel_type = self.preparation.pixel_type
        self.takes_mask = "pixel_mask" in inspect.signature(model.forward).parameters
        self.instances = None if post_process == "post_process_object_detection" else instance_decoder_of(processor)

    def detect(self, image: Tensor, thresholds: Thresholds) -> Detections:
        pixels, mask = self.preparation.applied_to(image)
        padding = {"pixel_mask": mask[None]} if self.takes_mask and mask is not None else {}
        outputs = self.model(pixel_values=pixels[None].to(steps.weight_type(self.model)), **padding, return_dict=True)
        if self.instances:
            return self.instances(outputs, image.shape[1:], thresholds.score)
        sizes = steps.size_as_tensor(image)
        (found,) = self.processor.post_process_object_detection(outputs, threshold=thresholds.score, target_sizes=sizes)
        if other := [name for name, values in found.items() if not isinstance(values, Tensor)]:
            raise UnsupportedError(
                f"detector: the '{other[0]}' that {type(self.processor).__name__} gives is no tensor"
            )
        order = found["scores"].argsort(descending=True, stable=True)
        return steps.rows_of({"boxes": found["boxes"], **found}, order)


def detector_of(model: Any, processor: Any = None) -> Detector:
    name = type(model).__name__
    classes = [kind.__name__ for kind in type(model).__mro__]
    post_process = next((method for method, task in _TASKS.items() if any(map(task.search, classes))), None)
    if post_process is None:
        raise UnsupportedError(f"detector: the task of {name} is neither object detection nor instance segmentation")
    if prompts := [each for each in _PROMPTS if each in inspect.signature(model.forward).parameters]:
        raise UnsupportedError(f"detector: {name} needs a prompt ('{prompts[0]}'); compile or export the model itself")
    processor = _saved_processor(model) if processor is None else getattr(processor, "image_processor", processor)
    if not isinstance(processor, transformers.BaseImageProcessor):
        raise TypeError(f"boxwright: detector: processor: expected an image processor, got {type(processor).__name__}")
    if not hasattr(processor, post_process):
        raise UnsupportedError(f"detector: {type(processor).__name__} has no {post_process}, which {name} needs")
    return TransformersDetector(model, processor, post_process)


def _saved_processor(model: Any) -> Any:
    name, revision = model.name_or_path, getattr(model.config, "_commit_hash", None)
    advice = "pass its image processor as processor="
    if not name:
        raise UnsupportedError(f"detector: this {type(model).__name__} is not from a checkpoint; {advice}")
    try:
        return transformers.AutoImageProcessor.from_pretrained(name, revision=revision, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise UnsupportedError(f"detector: the image processor of {name} does not load ({cause}); {advice}") from error
