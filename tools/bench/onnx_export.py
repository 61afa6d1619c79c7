"""Exports a detector for ONNX Runtime and OpenVINO, without the two slow spots of torchvision's stock export."""

from __future__ import annotations

from pathlib import Path
from unittest import mock

import torch
from torch import Tensor, nn

_OPSET = 17


def export(model: nn.Module, image: Tensor, path: Path) -> None:
    """Write the model for this image's size alone, which lets a runtime specialise on it.

    The masks come out unpasted. torchvision exports pasting as a loop that copies all earlier masks for each new
    one, which is slow in ONNX Runtime and which OpenVINO cannot convert.
    """
    with (
        torch.no_grad(),
        mock.patch("torchvision.models.detection.transform.paste_masks_in_image", lambda masks, _boxes, _size: masks),
        mock.patch("torchvision.ops.poolers._onnx_merge_levels", _merge_levels),
    ):
        fields = list(model([image])[0])
        torch.onnx.export(
            model,
            ([image],),
            str(path),
            input_names=["image"],
            output_names=fields,
            dynamic_axes={field: {0: "detections"} for field in fields},
            opset_version=_OPSET,
            dynamo=False,  # The exporter built on torch.export cannot capture these models.
        )


def _merge_levels(levels: Tensor, pooled: list[Tensor]) -> Tensor:
    """Put each pyramid level's pooled RoIs back in box order, by rows. The stock export scatters every element."""
    boxes = torch.cat([torch.where(levels == level)[0] for level in range(len(pooled))])
    rows = torch.zeros_like(boxes).scatter(0, boxes, torch.arange(boxes.size(0)))
    return torch.cat(pooled).index_select(0, rows)
