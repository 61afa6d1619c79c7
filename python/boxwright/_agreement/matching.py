"""What it means for two runs of a detector to agree.

Rounding can swap two detections with nearly equal scores, or push one across a threshold, so results are not
compared row by row. Each expected detection is paired with a found one that has its label, place and score.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from boxwright._torch.patching import Patch, patched

Detections = Mapping[str, Tensor]

# Beyond these, two rows are different detections.
_PAIRING_PIXELS = 1.0
_PAIRING_SCORE = 0.02
_PIXELS_PER_UNIT_OF_SCORE = 50

# What float32 rounding may do to a pair.
BOX_TOLERANCE = 0.05
SCORE_TOLERANCE = 1e-3
MASK_TOLERANCE = 0.01
KEYPOINT_TOLERANCE = 1.5
KEYPOINT_SCORE_TOLERANCE = 0.01

# At half precision, boxes that overlap this much are the same detection.
_SAME_BOX_IOU = 0.9

# A key of expected detections only: the pixels of their boolean masks that rounding may flip.
UNDECIDED = "undecided_pixels"
KEYS_OF_FIELDS = {
    "pred_boxes": "boxes",
    "pred_classes": "labels",
    "pred_masks": "masks",
    "pred_keypoints": "keypoints",
    "proposal_boxes": "boxes",
    "objectness_logits": "scores",
}


@dataclass(frozen=True)
class Agreement:
    """The comparison of one image's detections. Errors are those of the worst pair, with boxes in pixels."""

    expected: int
    found: int
    matched: int
    box_error: float = 0.0
    score_error: float = 0.0
    masks_off: int = 0
    keypoints_off: int = 0
    in_order: bool = True

    @property
    def misses(self) -> int:
        """Detections that are lost, invented, or paired but wrong in their mask or keypoints."""
        unpaired = max(self.expected, self.found) - self.matched
        return unpaired + max(self.masks_off, self.keypoints_off)

    def holds(self) -> bool:
        """Whether rounding explains the difference. It can tip a near tie, so one miss in fifty is allowed."""
        allowed_misses = max(1, self.expected // 50) if self.expected >= 5 else 0
        close = self.box_error <= BOX_TOLERANCE and self.score_error <= SCORE_TOLERANCE
        return close and self.in_order and self.misses <= allowed_misses


@dataclass(frozen=True)
class Recall:
    """How many of float32 eager's detections a run at half precision lost, and how many eager loses at that one."""

    expected: int
    missed: int
    missed_by_eager: int

    def holds(self) -> bool:
        return self.missed <= 1.5 * self.missed_by_eager + 2


def recall(expected: Detections, eager: Detections, found: Detections) -> Recall:
    """`expected` is eager's result at float32, and `eager` its result at the precision of `found`."""

    def missed(candidates: Detections) -> int:
        overlaps = box_iou(expected["boxes"].float(), candidates["boxes"].float())
        same_label = expected["labels"].unsqueeze(1) == candidates["labels"]
        return len(overlaps) - len(_pair_greedily(1 - overlaps, allowed=same_label & (overlaps >= _SAME_BOX_IOU)))

    return Recall(len(expected["scores"]), missed(found), missed(eager))


def all_hold(results: Sequence[Agreement]) -> bool:
    """Whether every image holds and at most two in five have a miss: near ties are rare, and bugs are not."""
    with_misses = sum(1 for result in results if result.misses > 0)
    return with_misses <= 0.4 * len(results) and all(result.holds() for result in results)


def compare(expected: Detections, found: Detections) -> Agreement:
    """Compare two of torchvision's results for one image. Raises AssertionError if their forms differ."""
    _require_same_form({key: value for key, value in expected.items() if key != UNDECIDED}, found)
    expected_count, found_count = len(expected["scores"]), len(found["scores"])
    if expected_count == 0 or found_count == 0:
        return Agreement(expected_count, found_count, matched=0)

    box_errors, score_errors = _errors_of_all_pairs(expected, found)
    pairs = pairs_of(expected, found)

    def errors(key: str, row: int, column: int) -> Tensor:
        reference, candidate = expected[key][row], found[key][column]
        if reference.dtype != torch.bool:
            return (reference - candidate).abs()
        flipped = reference != candidate
        return flipped & ~expected[UNDECIDED][row] if UNDECIDED in expected else flipped

    def pairs_beyond(tolerance: float, key: str) -> int:
        if key not in expected:
            return 0
        # Counting the pairs within the tolerance puts NaN on the wrong side.
        within = sum(bool(errors(key, row, column).max() <= tolerance) for row, column in pairs)
        return len(pairs) - within

    return Agreement(
        expected_count,
        found_count,
        matched=len(pairs),
        box_error=max((box_errors[pair].item() for pair in pairs), default=0.0),
        score_error=max((score_errors[pair].item() for pair in pairs), default=0.0),
        masks_off=pairs_beyond(MASK_TOLERANCE, "masks"),
        keypoints_off=max(
            pairs_beyond(KEYPOINT_TOLERANCE, "keypoints"), pairs_beyond(KEYPOINT_SCORE_TOLERANCE, "keypoints_scores")
        ),
        in_order=is_best_first(found) or not is_best_first(expected),
    )


def pairs_of(expected: Detections, found: Detections) -> list[tuple[int, int]]:
    """The row in each of every detection that both have."""
    box_errors, score_errors = _errors_of_all_pairs(expected, found)
    same_label = expected["labels"].unsqueeze(1) == found["labels"]
    return _pair_greedily(
        distances=box_errors + _PIXELS_PER_UNIT_OF_SCORE * score_errors,
        allowed=same_label & (box_errors < _PAIRING_PIXELS) & (score_errors < _PAIRING_SCORE),
    )


def _errors_of_all_pairs(expected: Detections, found: Detections) -> tuple[Tensor, Tensor]:
    box_errors = (expected["boxes"].unsqueeze(1) - found["boxes"]).abs().amax(dim=2).float()
    return box_errors, (expected["scores"].unsqueeze(1) - found["scores"]).abs().float()


def compare_instances(expected: Any, found: Any) -> Agreement:
    """Compare two of detectron2's `Instances`. Masks must be equal, unless `expected` is from `run_as_reference`."""
    if type(found) is not type(expected) or tuple(found.image_size) != tuple(expected.image_size):
        raise AssertionError(f"expected Instances of an image of {expected.image_size}, but found {found}")
    for name, field in found.get_fields().items():
        if expected.has(name) and type(field) is not type(expected.get(name)):
            raise AssertionError(f"{name}: expected {type(expected.get(name))}, but found {type(field)}")
    return compare(from_instances(expected), from_instances(found))


def from_instances(instances: Any) -> dict[str, Tensor]:
    """The fields of detectron2's `Instances` as tensors, under torchvision's names."""
    fields = instances.get_fields().items()
    return {KEYS_OF_FIELDS.get(name, name): getattr(field, "tensor", field) for name, field in fields}


def run_as_reference(model: Callable[[Any], Any], inputs: Any) -> Any:
    """Call a detectron2 model, and note in its `Instances` which pixels of the masks are next to the threshold."""
    from detectron2.structures import ROIMasks

    undecided = []

    def paste_and_note(paste: Any, masks: Any, boxes: Any, height: int, width: int, threshold: float) -> Any:
        wide, narrow = (paste(masks, boxes, height, width, threshold + sign * MASK_TOLERANCE) for sign in (-1, 1))
        undecided.append(wide.tensor != narrow.tensor)
        return paste(masks, boxes, height, width, threshold)

    with patched(Patch(ROIMasks, "to_bitmasks", paste_and_note)):
        results = model(inputs)
    if undecided:
        for result, pixels in zip(results, undecided, strict=True):
            result["instances"].set(UNDECIDED, pixels)
    return results


def box_iou(rows: Tensor, columns: Tensor) -> Tensor:
    """Each box of `rows` against each of `columns`. torchvision has this too, but need not be installed."""
    row_areas, column_areas = ((boxes[:, 2:] - boxes[:, :2]).prod(dim=1) for boxes in (rows, columns))
    sides = torch.minimum(rows[:, None, 2:], columns[:, 2:]) - torch.maximum(rows[:, None, :2], columns[:, :2])
    shared = sides.clamp(min=0).prod(dim=2)
    return shared / (row_areas[:, None] + column_areas - shared)


def _require_same_form(expected: Detections, found: Detections) -> None:
    if set(expected) != set(found):
        raise AssertionError(f"expected the keys {sorted(expected)}, but found {sorted(found)}")
    for key, reference in expected.items():
        shape = (len(found["scores"]), *reference.shape[1:])
        if found[key].dtype != reference.dtype or found[key].shape != shape:
            raise AssertionError(
                f"{key}: expected {reference.dtype} {shape}, but found {found[key].dtype} {tuple(found[key].shape)}"
            )


def _pair_greedily(distances: Tensor, allowed: Tensor) -> list[tuple[int, int]]:
    """Give each row in turn its nearest allowed column that is still free."""
    pairs = []
    free = torch.ones(distances.shape[1], dtype=torch.bool)
    for row in range(len(distances)):
        candidates = (allowed[row] & free).nonzero().flatten()
        if len(candidates):
            column = int(candidates[distances[row, candidates].argmin()])
            free[column] = False
            pairs.append((row, column))
    return pairs


def is_best_first(detections: Detections) -> bool:
    return bool((detections["scores"].diff() <= 0).all())
