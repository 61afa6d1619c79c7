"""The training example's Mask R-CNN, and a YOLO that is trained on the same shapes. Each is trained only once."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

import boxwright
from tools import yolo
from tools.paths import CACHE, ROOT

_MASK_RCNN_STEPS = 800  # As in the example.
_YOLO_STEPS = 500
_YOLO_BATCH = 8
_YOLO_SIDE = 128
_YOLO_LEARNING_RATE = 3e-3
_LETTERBOX_GREY = 114 / 255


@functools.cache
def example(module: str) -> ModuleType:
    """Its files are scripts, which import one another by their bare names."""
    if (folder := str(ROOT / "examples" / "training")) not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(module)


def write_photos(split: str, count: int, folder: Path) -> Path:
    """Returns their annotations."""
    shapes, annotations = example("shapes"), folder.with_suffix(".json")
    example("coco").write_data_set(list(shapes.Shapes(split, count)), shapes.CLASS_NAMES, folder, annotations)
    return annotations


def export_mask_rcnn(path: Path) -> None:
    torch.manual_seed(0)
    model = example("small_mask_rcnn").small_mask_rcnn(len(example("shapes").CLASS_NAMES))

    def train() -> None:
        example("fine_tune").train(boxwright.compile(model, strict=True), _MASK_RCNN_STEPS)

    _train_once(model, f"mask_rcnn-{_MASK_RCNN_STEPS}", train)
    _export(model.eval(), path)


def export_yolo(path: Path) -> None:
    torch.manual_seed(0)
    network = yolo.for_training("yolo11n", nc=len(example("shapes").CLASS_NAMES))
    _train_once(network, f"yolo11n-{_YOLO_STEPS}", lambda: _train_yolo(network))
    _export(network.eval(), path, imgsz=_YOLO_SIDE)


def _export(model: nn.Module, path: Path, **options: Any) -> None:
    shapes = example("shapes")
    image, _ = shapes.Shapes("validation", 1)[0]
    boxwright.export(boxwright.detector(model, **options), ([image],), path, shapes.CLASS_NAMES)


def _train_once(model: nn.Module, name: str, train: Callable[[], None]) -> None:
    weights = CACHE / "trained-on-shapes" / f"{name}.pt"
    if not weights.exists():
        print(f"training {name}, which takes a few minutes; {weights} will keep it", file=sys.stderr, flush=True)
        train()
        weights.parent.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), draft := weights.with_suffix(".partial"))
        draft.replace(weights)
    model.load_state_dict(torch.load(weights, weights_only=True))


def _train_yolo(network: Any) -> None:
    samples = example("shapes").Shapes("training", _YOLO_STEPS * _YOLO_BATCH)
    optimiser = torch.optim.AdamW(network.parameters(), _YOLO_LEARNING_RATE, weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _YOLO_LEARNING_RATE, _YOLO_STEPS, pct_start=0.1)
    for batch in torch.utils.data.DataLoader(samples, _YOLO_BATCH, collate_fn=list):
        images, targets = zip(*batch, strict=True)
        padded = [
            F.pad(image, (0, _YOLO_SIDE - image.shape[2], 0, _YOLO_SIDE - image.shape[1]), value=_LETTERBOX_GREY)
            for image in images
        ]
        stacked = torch.stack(padded).contiguous(memory_format=torch.channels_last)
        losses, _ = network(yolo.batch_of(stacked, targets))
        optimiser.zero_grad()
        losses.sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 10.0)
        optimiser.step()
        schedule.step()
