"""RoIAlign and NMS on Boxwright's CPU and CUDA kernels, with torchvision's signatures, for eager and compiled code."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad

from boxwright._errors import InputError
from boxwright._torch.tensors import widened
from boxwright.ops import _quantised
from boxwright.ops._definitions import check_rows

__all__ = ["batched_nms", "nms", "roi_align"]


def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Pools each box of a feature map to one size, by averaging bilinear samples.

    Args:
        input: The feature maps, `[N, C, H, W]`. Only this argument gets a gradient, which has the same bits in every
            run and at any thread count.
        boxes: `[K, 5]` as (image, x1, y1, x2, y2), or a list with an `[L, 4]` tensor for each image.
        output_size: The height and width of a pooled box, in bins.
        spatial_scale: What the boxes are multiplied by to bring them to the map's scale.
        sampling_ratio: The samples along each side of a bin. If it is not positive, there is one for each pixel.
        aligned: Move the scaled boxes up and left by half a pixel.

    Returns:
        A contiguous tensor, `[K, C, *output_size]`.
    """
    if _quantised.is_quantised(input):
        steps, boxes = _quantised.map_and_boxes(input, boxes)
        pooled = roi_align(steps, boxes, output_size, spatial_scale, sampling_ratio, aligned)
        return _quantised.quantised_like(input, pooled)
    sides = output_size if isinstance(output_size, (tuple, list)) else (output_size, output_size)
    if len(sides) != 2:
        raise InputError(f"roi_align: expected one number or two for output_size, got {output_size}")
    rois = _numbered(boxes, input) if isinstance(boxes, (tuple, list)) else boxes

    def pool(x: Tensor) -> Tensor:
        pooled: Tensor = torch.ops.boxwright.roi_align(x, rois, spatial_scale, *sides, sampling_ratio, aligned)
        return pooled

    # In forward-mode AD, a custom op would drop the tangent without a word.
    primal, tangent = forward_ad.unpack_dual(input)
    return pool(input) if tangent is None else forward_ad.make_dual(pool(primal), pool(tangent))


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Non-maximum suppression: drops each box that overlaps a better one which is kept.

    Args:
        boxes: `[N, 4]` as (x1, y1, x2, y2).
        scores: `[N]`. Of two equal scores, the first counts as better.
        iou_threshold: The intersection over union above which a box is dropped.

    Returns:
        The int64 indices of the boxes that are kept, best first.
    """
    if _quantised.is_quantised(boxes):
        boxes, scores = _quantised.candidates("nms", boxes, scores)
    kept: Tensor = torch.ops.boxwright.nms(boxes, scores, iou_threshold)
    return kept


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """As `nms`, but a box can only be dropped for one with the same value in `idxs`."""
    # torchvision reads nothing else if there are no boxes. The count comes last, as compiled code would branch on it.
    has_tensors = isinstance(scores, Tensor) and isinstance(idxs, Tensor)
    if not (has_tensors and iou_threshold is not None and boxes.dim() == 2) and boxes.numel() == 0:
        return torch.empty(0, dtype=torch.int64, device=boxes.device)
    if _quantised.is_quantised(boxes):
        boxes, scores = _quantised.candidates("batched_nms", boxes, scores)
    kept: Tensor = torch.ops.boxwright.batched_nms(boxes, scores, idxs, iou_threshold)
    return kept


def _numbered(boxes: Sequence[Tensor], like: Tensor) -> Tensor:
    """Each image's boxes with its number before them, which a half type could not hold exactly."""
    rois = []
    for image, corners in enumerate(boxes):
        check_rows("roi_align", f"boxes[{image}]", corners, 4)
        rois.append(torch.nn.functional.pad(widened(corners), (1, 0), value=image))
    return torch.cat(rois) if rois else like.new_empty(0, 5)
