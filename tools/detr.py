"""DETR with its trained weights, from the Hugging Face hub. transformers is slow to import, so only `load` does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from boxwright._agreement.matching import Detections

NAME = "detr"
CHECKPOINT = "facebook/detr-resnet-50"


@dataclass(frozen=True)
class Detr:
    model: Any
    processor: Any

    @property
    def class_names(self) -> list[str]:
        names = self.model.config.id2label
        return [names[label] for label in range(len(names))]

    def inputs(self, photos: Sequence[Tensor]) -> dict[str, Tensor]:
        """The model's `pixel_values` and `pixel_mask`: the photos resized, normalised and padded to one batch."""
        return dict(self.processor(images=list(photos), do_rescale=False, return_tensors="pt"))

    def detections(self, output: Any, photos: Sequence[Tensor], least_score: float = 0.0) -> list[Detections]:
        """What the model's output says of each photo, in that photo's pixels."""
        sizes = [photo.shape[1:] for photo in photos]
        found: list[Detections] = self.processor.post_process_object_detection(output, least_score, sizes)
        return found

    def detector(self, model: Callable[..., Any], photo: Tensor, least_score: float = 0.0) -> Callable[[], Detections]:
        """A call of `model`, which is this one or a compiled form of it. The photo is prepared once, ahead."""
        inputs = self.inputs([photo])
        return lambda: self.detections(model(**inputs), [photo], least_score)[0]


def load(size: tuple[int, int] | None = None, **options: object) -> Detr:
    """`size` replaces the shorter side and the limit on the longer one. Raises OSError if the hub is out of reach."""
    import transformers

    # The checkpoint has a few counters that the model no longer does, and the library would print a table of them.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    resizing = {"size": {"shortest_edge": size[0], "longest_edge": size[1]}} if size else {}
    processor = transformers.AutoImageProcessor.from_pretrained(CHECKPOINT, **resizing)
    return Detr(transformers.AutoModelForObjectDetection.from_pretrained(CHECKPOINT, **options).eval(), processor)
