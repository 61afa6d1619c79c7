"""How alike the boxes, masks and keypoints of two sets of detections are."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from boxwright._evaluation.detections import Array, Detections

# Added to each side, so that a box without area still matches itself.
_SLIVER = 1e-6
# The mean of COCO's sigmas, and about the share of its box that an object of COCO's covers.
_KEYPOINT_SIGMA = 0.067
_SHARE_OF_BOX = 0.53


class Mask(NamedTuple):
    """The smallest rectangle that holds the pixels which are set."""

    top: int
    left: int
    pixels: Array
    area: int


@dataclasses.dataclass(frozen=True)
class Compact:
    """A photo's detections, the best first, without the empty parts of their masks."""

    boxes: Array
    scores: Array
    labels: Array
    masks: list[Mask] | None
    keypoints: Array | None


def compact(found: Detections, least_score: float = -np.inf) -> Compact:
    """A detection whose box or score is not finite is no detection."""
    (rows,) = np.nonzero(np.isfinite(found.boxes).all(1) & np.isfinite(found.scores) & (found.scores >= least_score))
    rows = rows[np.argsort(-found.scores[rows], kind="stable")]
    masks = None if found.masks is None else [_cropped(found.masks[row]) for row in rows]
    keypoints = None if found.keypoints is None else np.nan_to_num(found.keypoints[rows], posinf=0, neginf=0)
    boxes = np.sort(found.boxes[rows].reshape(-1, 2, 2), 1).reshape(-1, 4)
    return Compact(boxes, found.scores[rows], found.labels[rows], masks, keypoints)


def _cropped(mask: Array) -> Mask:
    is_set = mask if mask.dtype == bool else mask > 0.5
    (rows,) = np.nonzero(is_set.any(1))
    if not len(rows):
        return Mask(0, 0, np.zeros((0, 0), bool), 0)
    band = is_set[rows[0] : rows[-1] + 1]
    (columns,) = np.nonzero(band.any(0))
    pixels = band[:, columns[0] : columns[-1] + 1].copy()
    return Mask(int(rows[0]), int(columns[0]), pixels, int(np.count_nonzero(pixels)))


def overlaps(found: Compact, expected: Compact) -> dict[str, Array]:
    """For each kind of result, a matrix of found x expected, from 0 to 1. It is 0 between classes and distant boxes."""
    boxes = _box_ious(found.boxes, expected.boxes) * (found.labels[:, None] == expected.labels)
    by_kind, pairs = {"boxes": boxes}, np.nonzero(boxes)
    if found.masks is not None and expected.masks is not None:
        by_kind["masks"] = np.zeros_like(boxes)
        by_kind["masks"][pairs] = [_mask_iou(found.masks[a], expected.masks[b]) for a, b in zip(*pairs, strict=True)]
    if found.keypoints is not None and expected.keypoints is not None:
        by_kind["keypoints"] = np.zeros_like(boxes)
        areas = _areas(expected.boxes)[pairs[1]]
        by_kind["keypoints"][pairs] = _similarities(found.keypoints[pairs[0]], expected.keypoints[pairs[1]], areas)
    return by_kind


def _areas(boxes: Array) -> Array:
    areas: Array = (boxes[..., 2:] - boxes[..., :2] + _SLIVER).clip(0).prod(-1)
    return areas


def _box_ious(a: Array, b: Array) -> Array:
    shared = _areas(np.dstack([np.maximum(a[:, None, :2], b[:, :2]), np.minimum(a[:, None, 2:], b[:, 2:])]))
    ious: Array = shared / (_areas(a)[:, None] + _areas(b) - shared)
    return ious


def _mask_iou(a: Mask, b: Mask) -> float:
    top, left = max(a.top, b.top), max(a.left, b.left)
    first, second = (each.pixels[top - each.top :, left - each.left :] for each in (a, b))
    height, width = map(min, first.shape, second.shape)
    shared = int(np.count_nonzero(first[:height, :width] & second[:height, :width]))
    return shared / (a.area + b.area - shared) if a.area or b.area else 1.0


def _similarities(found: Array, expected: Array, box_areas: Array) -> Array:
    """COCO's object keypoint similarity, over the points that the float model sees, or else over all."""
    squares = np.square(found[..., :2] - expected[..., :2]).sum(2)
    each = np.exp(-squares / (2 * _SHARE_OF_BOX * box_areas[:, None] * (2 * _KEYPOINT_SIGMA) ** 2))
    is_seen = expected[..., 2] > 0.5
    is_seen |= ~is_seen.any(1, keepdims=True)
    similarities: Array = (each * is_seen).sum(1) / is_seen.sum(1).clip(1)
    return similarities
