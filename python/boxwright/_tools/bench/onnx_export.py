"""Exports a model for ONNX Runtime and OpenVINO, without the two slow spots of torchvision's stock export."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from boxwright._torch.patching import Patch, patched
from boxwright._torch.trees import flatten
from boxwright._values.trees import Outline, rebuild

_OPSET = 17


class _Flattened(nn.Module):
    """The exporter takes and gives only tensors in plain containers."""

    def __init__(self, model: Callable[..., Any], arguments: Outline) -> None:
        super().__init__()
        self.model = model
        self.training = getattr(model, "training", False)
        self._arguments = arguments

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        args, kwargs = rebuild(self._arguments, iter(tensors))
        leaves, self.result = flatten(self.model(*args, **kwargs))
        return tuple(leaves)


def input_name(index: int) -> str:
    return f"input{index}"


def export(model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], path: Path) -> Outline:
    """Writes the model for these sizes alone, which lets a runtime specialise on them. Gives the result's outline.

    The file's inputs and outputs are the tensors of the arguments and of the result, in the order of `flatten`.
    """
    tensors, arguments = flatten((args, kwargs))
    flattened = _Flattened(model, arguments)
    with torch.no_grad(), patched(*_slow_spots(model)):
        outputs = {f"output{index}": output.dim() for index, output in enumerate(flattened(*tensors))}
        torch.onnx.export(
            flattened,
            tuple(tensors),
            str(path),
            input_names=list(map(input_name, range(len(tensors)))),
            output_names=list(outputs),
            dynamic_axes={name: {0: f"{name}_rows"} for name, rank in outputs.items() if rank},
            opset_version=_OPSET,
            dynamo=False,  # The exporter built on torch.export cannot capture a detector.
        )
    return flattened.result


def leaves_masks_unpasted(model: object) -> bool:
    """If so, `paste_masks` finishes the file's results.

    torchvision exports pasting as a loop that copies all earlier masks for each new one, which is slow in ONNX Runtime
    and which OpenVINO cannot convert.
    """
    library = sys.modules.get("torchvision.models.detection.generalized_rcnn")
    return library is not None and getattr(type(model), "forward", None) is library.GeneralizedRCNN.forward


def paste_masks(results: Sequence[dict[str, Tensor]], images: Sequence[Tensor]) -> None:
    from torchvision.models.detection.roi_heads import paste_masks_in_image

    for found, image in zip(results, images, strict=True):
        if "masks" in found:
            found["masks"] = paste_masks_in_image(found["masks"], found["boxes"], image.shape[1:])


def _slow_spots(model: object) -> Iterator[Patch]:
    if poolers := sys.modules.get("torchvision.ops.poolers"):
        yield Patch(poolers, "_onnx_merge_levels", _merge_levels)
    if leaves_masks_unpasted(model):
        transform = sys.modules["torchvision.models.detection.transform"]
        yield Patch(transform, "paste_masks_in_image", lambda _original, masks, _boxes, _size: masks)


def _merge_levels(_original: object, levels: Tensor, pooled: list[Tensor]) -> Tensor:
    """Put each pyramid level's pooled RoIs back in box order, by rows. The stock export scatters every element."""
    boxes = torch.cat([torch.where(levels == level)[0] for level in range(len(pooled))])
    rows = torch.zeros_like(boxes).scatter(0, boxes, torch.arange(boxes.size(0)))
    return torch.cat(pooled).index_select(0, rows)
