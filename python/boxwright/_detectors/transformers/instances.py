"""Instance masks from a network's outputs.

The library's `post_process_instance_segmentation` loops over the queries in Python, and paints them into one map. These
give its `return_binary_maps` as tensors. Which one a processor has is found by running both on made-up outputs.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from boxwright._detectors import steps
from boxwright._detectors.base import Detections
from boxwright._errors import UnsupportedError

Decoder = Callable[[Any, Sequence[int], float], Detections]

_METHOD = "post_process_instance_segmentation"


def _best_pairs(probabilities: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The score, the query and the label of as many pairs of the two as there are queries."""
    queries, classes = probabilities.shape
    scores, pairs = probabilities.flatten().topk(queries)
    return scores, pairs // classes, pairs % classes


def _scored_by_masks(outputs: Any, size: Sequence[int], threshold: float, *, side: int | None) -> Detections:
    """A score is the class's times the mask's mean over its own pixels, if `side` is given at that size."""
    scores, queries, labels = _best_pairs(outputs.class_queries_logits[0].float().softmax(-1)[:, :-1])
    logits = outputs.masks_queries_logits.float()
    logits = (logits if side is None else F.interpolate(logits, (side, side), mode="bilinear"))[0]
    inside = (logits > 0).float()
    scores = scores * ((logits.sigmoid() * inside).sum((1, 2)) / (inside.sum((1, 2)) + 1e-6))[queries]
    rows = steps.best_first(scores, scores >= threshold)
    # `verify` excuses the pixels that are next to a threshold only if that comes after the sorting.
    masks = F.interpolate((logits[queries[rows], None] > 0).float(), tuple(size), mode="nearest").bool()
    found = _not_empty({"scores": scores[rows], "labels": labels[rows], "masks": masks})
    return {"boxes": torchvision.ops.masks_to_boxes(found["masks"][:, 0]).float(), **found}


def _scored_by_classes(outputs: Any, size: Sequence[int], threshold: float) -> Detections:
    scores, queries, labels = _best_pairs(outputs.logits[0].float().sigmoid())
    (rows,) = torch.where(scores > threshold)
    boxes = steps.scaled(steps.corners(outputs.pred_boxes[0, queries[rows]].float()), size[1], size[0])
    masks = steps.resized_masks(outputs.pred_masks[0, queries[rows]], size)
    return _not_empty({"boxes": boxes, "scores": scores[rows], "labels": labels[rows], "masks": masks})


def _not_empty(found: Detections) -> Detections:
    return steps.rows_of(found, torch.where(found["masks"].flatten(1).any(1))[0])


_DECODERS: tuple[Decoder, ...] = (
    functools.partial(_scored_by_masks, side=384),
    functools.partial(_scored_by_masks, side=None),
    _scored_by_classes,
)


def instance_decoder_of(processor: Any) -> Decoder:
    steps.refuse_overrides(processor, "transformers", _METHOD.__eq__)
    post_process = getattr(processor, _METHOD)
    if "return_binary_maps" in inspect.signature(post_process).parameters:
        outputs, size, threshold = _made_up_outputs(), (45, 70), 0.3
        (expected,) = post_process(outputs, threshold=threshold, target_sizes=[size], return_binary_maps=True)
        for decoder in _DECODERS:
            if _is_same(decoder(outputs, size, threshold), expected):
                return decoder
    raise UnsupportedError(f"detector: the {_METHOD} of {type(processor).__name__} is not supported")


def _made_up_outputs() -> types.SimpleNamespace:
    """Under every family's names. Some queries have two likely classes, some none, and one has an empty mask."""
    generator = torch.Generator().manual_seed(0)
    classes, masks, boxes = (
        2 * torch.randn(1, 12, *shape, generator=generator, device="cpu") for shape in ((4,), (9, 13), (4,))
    )
    classes[0, 0, 0], masks[0, 0] = 9, -1
    names = {"class_queries_logits": classes, "masks_queries_logits": masks, "logits": classes, "pred_masks": masks}
    return types.SimpleNamespace(**names, pred_boxes=boxes.sigmoid())


def _is_same(found: Detections, expected: dict[str, Any]) -> bool:
    segments = expected["segments_info"]
    if not segments or len(segments) != len(found["scores"]):
        return False
    scores, order = torch.tensor([each["score"] for each in segments], device="cpu").sort(descending=True)
    return (
        torch.allclose(found["scores"], scores, atol=1e-5)
        and found["labels"].tolist() == [segments[row]["label_id"] for row in order]
        and torch.equal(found["masks"][:, 0], expected["segmentation"][order].bool())
    )
