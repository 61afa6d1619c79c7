"""Puts a data set and a model's detections in COCO's format, and scores them with pycocotools."""

from __future__ import annotations

import contextlib
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pycocotools import mask as run_lengths
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor, nn
from torchvision.ops import box_convert
from torchvision.transforms.functional import to_pil_image

Record = dict[str, Any]
Sample = tuple[Tensor, dict[str, Tensor]]


def _records(image_id: int, objects: dict[str, Tensor]) -> list[Record]:
    """Of a target, or of the detections in an image."""
    boxes = box_convert(objects["boxes"], "xyxy", "xywh").tolist()
    records = []
    for box, label, mask in zip(boxes, objects["labels"].tolist(), objects["masks"] > 0.5, strict=True):
        encoded = run_lengths.encode(np.asfortranarray(mask.squeeze(0).numpy()))
        encoded["counts"] = encoded["counts"].decode()
        records.append({"image_id": image_id, "category_id": label, "bbox": box, "segmentation": encoded})
    return records


def write_data_set(
    samples: Sequence[Sample], class_names: Sequence[str], folder: Path, annotations: Path
) -> list[Path]:
    """Gives the photos, which are in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    photos, images, objects = [], [], []
    for image_id, (image, target) in enumerate(samples):
        photos.append(folder / f"{image_id:04}.png")
        to_pil_image((255 * image).round().byte()).save(photos[-1])
        _, height, width = image.shape
        images.append({"id": image_id, "file_name": photos[-1].name, "height": height, "width": width})
        objects += _records(image_id, target)
    for number, record in enumerate(objects, 1):
        record.update(id=number, iscrowd=0, area=int(run_lengths.area(record["segmentation"])))
    categories = [{"id": label, "name": name} for label, name in enumerate(class_names) if label]
    annotations.write_text(json.dumps({"info": {}, "images": images, "annotations": objects, "categories": categories}))
    return photos


@torch.no_grad()
def detect(model: nn.Module, samples: Sequence[Sample]) -> list[Record]:
    """One image at a time, as `boxwright-run` takes them: the padding of a batch changes results a little."""
    model.eval()
    records = []
    for image_id, (image, _) in enumerate(samples):
        (found,) = model([image])
        scored = zip(_records(image_id, found), found["scores"].tolist(), strict=True)
        records += [record | {"score": score} for record, score in scored]
    return records


def mask_ap(annotations: Path, detections: list[Record]) -> float:
    """COCO's own measure: the mean over the classes, and over the IoU thresholds from 0.50 to 0.95."""
    if not detections:  # pycocotools cannot load an empty list.
        return 0.0
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(annotations)
        evaluation = COCOeval(truth, truth.loadRes([dict(record) for record in detections]), "segm")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return float(evaluation.stats[0])
