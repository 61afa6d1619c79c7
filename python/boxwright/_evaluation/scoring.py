"""Puts objects and detections into the form that pycocotools takes, and has it work out their AP."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as run_lengths
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from boxwright._errors import InputError
from boxwright._evaluation.annotations import Annotated, finite_numbers
from boxwright._evaluation.detections import Detections
from boxwright._values.wording import counted

Record = dict[str, Any]

COCO_KEYPOINTS = 17

_IOU_TYPES = {"boxes": "bbox", "masks": "segm", "keypoints": "keypoints"}
_FIGURES = ("AP", "AP50", "AP75", "AP small", "AP medium", "AP large")
# pycocotools walks along a polygon's edges pixel by pixel, wherever they lead.
_FARTHEST_CORNER_IN_PHOTOS = 16


def true_records(annotated: Annotated, size: tuple[int, int], kinds: Sequence[str], points: int) -> dict[str, Record]:
    """The object as each kind of AP takes it. One that lacks a mask or keypoints counts neither way in those."""
    needs_mask = "masks" in kinds or annotated.box is None or annotated.area is None
    try:
        mask = _mask_of(annotated.segmentation, size) if needs_mask else None
    except (ValueError, OverflowError) as error:
        raise InputError(f"{annotated.place}: {error}") from None
    box = annotated.box or (run_lengths.toBbox(mask).tolist() if mask else [0.0] * 4)
    area = annotated.area or (float(run_lengths.area(mask)) if mask else box[2] * box[3])
    common = {"bbox": box, "area": area, "iscrowd": int(annotated.is_crowd)}
    records = {"boxes": common}
    if "masks" in kinds:
        within = np.clip([[*box[:2], *box[2:]]], 0.0, max(size))
        stand_in = {} if mask else {"segmentation": run_lengths.frPyObjects(within, *size)[0], "iscrowd": 1}
        records["masks"] = common | {"segmentation": mask} | stand_in
    if "keypoints" in kinds:
        keypoints = annotated.keypoints if any(annotated.keypoints[2::3]) else [0.0] * (3 * points)
        if len(keypoints) != 3 * points:
            raise InputError(
                f"{annotated.place} has {counted(len(keypoints) // 3, 'keypoint')}, but the model finds {points}"
            )
        records["keypoints"] = common | {"keypoints": keypoints, "num_keypoints": sum(v > 0 for v in keypoints[2::3])}
    return records


def _mask_of(segmentation: Any, size: tuple[int, int]) -> Record | None:
    """In compressed RLE. Runs that do not add up to the photo would hang pycocotools."""
    if segmentation is None:
        return None
    if isinstance(segmentation, list):
        return _filled(segmentation if isinstance(segmentation[0], list) else [segmentation], size)
    if not isinstance(segmentation, dict) or not isinstance(segmentation.get("counts"), (list, str)):
        raise ValueError("its segmentation is neither polygons nor RLE")
    if finite_numbers(segmentation.get("size"), "its mask's size") != list(size):
        raise ValueError(f"its mask's size is {segmentation['size']}, but the photo's is {list(size)}")
    counts = segmentation["counts"]
    runs = _runs_in(counts) if isinstance(counts, str) else list(map(int, finite_numbers(counts, "its mask")))
    if sum(runs) != size[0] * size[1] or min(runs) < 0:
        raise ValueError(f"its mask's runs do not add up to the photo's {size[0]} x {size[1]} pixels")
    mask: Record = run_lengths.frPyObjects({"size": list(size), "counts": runs}, *size)
    return mask


def _runs_in(compressed: str) -> list[int]:
    """Each number is signed, with five bits to a character. From the fourth on they are differences."""
    runs: list[int] = []
    number = shift = 0
    for code in (ord(letter) - ord("0") for letter in compressed):
        number, shift = number | (code & 31) << shift, shift + 5
        if not 0 <= code < 64 or shift > 35:
            raise ValueError("its mask's counts are not compressed RLE")
        if code < 32:
            runs.append(number - (1 << shift if code & 16 else 0) + (runs[-2] if len(runs) > 2 else 0))
            number = shift = 0
    return runs


def _filled(polygons: list[Any], size: tuple[int, int]) -> Record | None:
    outlines = [finite_numbers(polygon, "its polygon") for polygon in polygons]
    for outline in outlines:
        if len(outline) % 2 or max(map(abs, outline), default=0) > _FARTHEST_CORNER_IN_PHOTOS * max(size):
            raise ValueError("its polygon is not a list of x and y in or near the photo")
    # Two corners enclose nothing, and pycocotools would take them for a box.
    outlines = [outline for outline in outlines if len(outline) >= 6]
    return run_lengths.merge(run_lengths.frPyObjects(outlines, *size)) if outlines else None


def found_record(detections: Detections, row: int, kind: str) -> Record:
    """With one kind's field only, as pycocotools takes a result's area from its box if it has one."""
    if kind == "masks" and detections.masks is not None:
        return {"segmentation": run_lengths.encode(np.asfortranarray(detections.masks[row] > 0.5).view(np.uint8))}
    # pycocotools would match a NaN with anything.
    if kind == "keypoints" and detections.keypoints is not None:
        return {"keypoints": np.nan_to_num(detections.keypoints[row], posinf=0, neginf=0).ravel().tolist()}
    left, top, right, bottom = detections.boxes[row].tolist() if np.isfinite(detections.boxes[row]).all() else [0.0] * 4
    return {"bbox": [left, top, right - left, bottom - top]}


def average_precisions(
    kind: str, truth: Sequence[Record], found: list[Record], sizes: Mapping[int, tuple[int, int]]
) -> dict[str, float | None]:
    """A figure is None if there is no object of its size."""
    annotations = COCO()
    annotations.dataset = {
        "info": {},
        "images": [{"id": image, "height": height, "width": width} for image, (height, width) in sizes.items()],
        "categories": [{"id": category} for category in {record["category_id"] for record in truth}],
        # From 1, because pycocotools takes a match with the id 0 for no match.
        "annotations": [record | {"id": number} for number, record in enumerate(truth, 1)],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        annotations.createIndex()
        evaluation = COCOeval(annotations, annotations.loadRes(found) if found else COCO(), _IOU_TYPES[kind])
        if kind == "keypoints" and (points := len(truth[0]["keypoints"]) // 3) != COCO_KEYPOINTS:
            evaluation.params.kpt_oks_sigmas = np.full(points, 1 / points)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    names = [name for name in _FIGURES if kind != "keypoints" or name != "AP small"]
    return {name: None if value < 0 else float(value) for name, value in zip(names, evaluation.stats, strict=False)}
