"""What the library's `predict` does with one photo."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
import torchvision
from torch import Tensor

from boxwright._detectors.base import Detections, Detector, Thresholds
from boxwright._detectors.opencv import resized_as_by_opencv
from boxwright._detectors.steps import best_first, corners, rows_of, scaled, weight_type
from boxwright._detectors.ultralytics import rotated
from boxwright._detectors.ultralytics.letterbox import Unletterbox, letterboxed
from boxwright._detectors.ultralytics.masks import masks_in
from boxwright._errors import UnsupportedError

_MOST_CANDIDATES = 30000
_CLASS_SPACING = 7680  # Each class is moved this far for NMS. That rounds the boxes, and so decides close cases.
_CACHED = ("shape", "shapes", "anchors", "strides", "valid_mask")  # The class has the empty form of each.


@dataclasses.dataclass(frozen=True)
class Options:
    task: str
    size: tuple[int, int]
    stride: int
    limit: int
    is_agnostic: bool
    classes: tuple[int, ...] | None
    is_end_to_end: bool | None
    head: Mapping[str, Any]  # The attributes that `predict` would set on its copy of the head.


def twin_of(module: Any, **attributes: Any) -> Any:
    """It shares all else, but for the anchors of the last size. Those are not even read, so they need no guard."""
    twin = object.__new__(type(module))
    vars(twin).update({name: vars(module)[name] for name in vars(module) if name not in _CACHED}, **attributes)
    return twin


class _Pipeline(Detector):
    pixel_type = torch.uint8

    def __init__(self, model: Any, options: Options, score_threshold: float, iou_threshold: float | None) -> None:
        super().__init__(model, model.names, score_threshold, iou_threshold)
        self.options = options

    def _outputs(self, canvas: Tensor) -> Any:
        """From a twin of the head, so that the user's keeps its settings, and no photo's anchors outlive it."""
        network: Any = self.model
        *layers, head = network.model
        head = twin_of(head, **self.options.head)
        if getattr(head, "end2end", None) != self.options.is_end_to_end:
            raise UnsupportedError("detector: fusing the model has dropped the head that it used; make a new detector")
        twin = twin_of(network, model=[*layers, head])
        return twin(canvas[None].to(weight_type(network)) / 255)[0]

    def _candidates(self, scores: Tensor, labels: Tensor, threshold: float, limit: int) -> Tensor:
        wanted = scores > threshold
        if self.options.classes is not None:
            wanted = wanted & (labels[:, None] == labels.new_tensor(self.options.classes)).any(1)
        return best_first(scores, wanted)[:limit]


class StretchingDetector(_Pipeline):
    """For a head with queries, whose boxes are fractions of the photo."""

    def detect(self, image: Tensor, thresholds: Thresholds) -> Detections:
        rows = self._outputs(resized_as_by_opencv(image, self.options.size))[0].float()
        boxes = scaled(corners(rows[:, :4]), image.shape[2], image.shape[1])
        found = {"boxes": boxes, "scores": rows[:, 4], "labels": rows[:, 5].long()}
        return rows_of(found, self._candidates(found["scores"], found["labels"], thresholds.score, self.options.limit))


class LetterboxDetector(_Pipeline):
    def detect(self, image: Tensor, thresholds: Thresholds) -> Detections:
        options, photo = self.options, (image.shape[1], image.shape[2])
        canvas = letterboxed(image, options.size, options.stride)
        outputs = self._outputs(canvas)
        rows, prototypes = outputs if options.task == "segment" else (outputs, None)
        choose = self._best_rows if thresholds.iou is None else self._rows_after_nms
        found = choose(rows[0].float(), thresholds)
        extras, back = found.pop("extras"), Unletterbox(photo, (canvas.shape[1], canvas.shape[2]))

        if options.task == "obb":
            turned = torch.cat([back.points(found["boxes"][:, :2]), back.lengths(found["boxes"][:, 2:]), extras], 1)
            return found | {"boxes": rotated.enclosing(turned), "rotated_boxes": turned}
        found["boxes"] = back.points_within(found["boxes"].unflatten(1, (2, 2))).flatten(1)
        if options.task == "pose":
            network: Any = self.model
            points = extras.unflatten(1, tuple(network.model[-1].kpt_shape))
            visible = points[..., 2:] if points.shape[2] == 3 else torch.ones_like(points[..., :1])
            found["keypoints"] = torch.cat([back.points_within(points[..., :2]), visible], 2)
        if prototypes is not None:
            found["masks"] = masks_in(photo, found["boxes"], extras, prototypes[0].float())
            return rows_of(found, torch.where(found["masks"].flatten(1).any(1))[0])
        return found

    def _best_rows(self, rows: Tensor, thresholds: Thresholds) -> Detections:
        """An end-to-end head has chosen already. Each row is a box, a score, a label, and what the task adds."""
        found = {"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5].long(), "extras": rows[:, 6:]}
        return rows_of(found, self._candidates(found["scores"], found["labels"], thresholds.score, self.options.limit))

    def _rows_after_nms(self, columns: Tensor, thresholds: Thresholds) -> Detections:
        """Each column is a box's centre and size, a score for each class, and what the task adds."""
        network: Any = self.model
        options, end = self.options, 4 + network.model[-1].nc
        scores, labels = columns[4:end].max(0)
        found = {"boxes": columns[:4].T, "scores": scores, "labels": labels, "extras": columns[end:].T}
        found = rows_of(found, self._candidates(scores, labels, thresholds.score, _MOST_CANDIDATES))
        shifts = found["labels"][:, None] * (0.0 if options.is_agnostic else float(_CLASS_SPACING))
        if options.task == "obb":
            apart = torch.cat([found["boxes"][:, :2] + shifts, found["boxes"][:, 2:], found["extras"]], 1)
            kept = rotated.unsuppressed(apart, thresholds.iou)
        else:
            found["boxes"], one_class = corners(found["boxes"]), torch.zeros_like(found["labels"])
            kept = torchvision.ops.batched_nms(found["boxes"] + shifts, found["scores"], one_class, thresholds.iou)
        return rows_of(found, kept[: options.limit])
