"""torchvision's detection code. The models' own `forward` methods are traced as they are."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
import torchvision
from torch import Tensor
from torchvision import tv_tensors
from torchvision.models.detection import _utils, anchor_utils, generalized_rcnn, roi_heads, rpn, transform
from torchvision.ops import _utils as op_utils
from torchvision.ops import boxes as box_ops
from torchvision.ops import poolers
from torchvision.tv_tensors._torch_function_helpers import _FORCE_TORCHFUNCTION_SUBCLASS, _must_return_subclass

from boxwright import _native
from boxwright._adapters import Batching
from boxwright._adapters.torchvision import training, transforms
from boxwright._capture.padding import batch_sides, sides_in_this_batch
from boxwright._capture.patches import Redirection
from boxwright._capture.session import active_session, record_op
from boxwright._torch.dispatch import without_modes
from boxwright._torch.patching import Patch
from boxwright._torch.tensors import Subclass, add_subclass, widened

Original = Callable[..., Any]

for _kind in (tv_tensors.Image, tv_tensors.BoundingBoxes, tv_tensors.Mask):
    add_subclass(_kind, Subclass(_FORCE_TORCHFUNCTION_SUBCLASS, inspect.get_annotations(_kind), _must_return_subclass))

SIZE_KEYS = ("image_id",)


def models() -> list[type]:
    detection = torchvision.models.detection
    return [generalized_rcnn.GeneralizedRCNN, detection.RetinaNet, detection.FCOS, detection.ssd.SSD]


_DETECTION_CODE = ("anchor_utils", "fcos", "generalized_rcnn", "image_list", "retinanet", "roi_heads", "rpn")
BATCHING = Batching(
    models=tuple(models()),
    entries=("forward",),
    stages=(
        *(transform.GeneralizedRCNNTransform, anchor_utils.AnchorGenerator, anchor_utils.DefaultBoxGenerator),
        *(rpn.RegionProposalNetwork, roi_heads.RoIHeads, poolers.MultiScaleRoIAlign, torchvision.ops.RoIPool),
    ),
    modules=(
        *(f"torchvision.models.detection.{name}" for name in (*_DETECTION_CODE, "ssd", "transform")),
        *(f"torchvision.ops.{name}" for name in ("boxes", "poolers", "roi_align", "roi_pool")),
        *(_utils.__name__, op_utils.__name__),
        *(each.__module__ for each in (tv_tensors.TVTensor, tv_tensors.Image, _must_return_subclass)),
        *("torchvision", "torchvision.extension", "torchvision.utils"),
    ),
)


def patches() -> list[Patch | Redirection]:
    return [
        # The padded size goes through int() and float(), which only take and give plain numbers.
        Patch(transform, "int", lambda _original, value: torch.sym_int(value)),
        Patch(transform, "float", lambda _original, value: torch.sym_float(value)),
        Patch(transform.GeneralizedRCNNTransform, "max_by_axis", _largest_shape),
        Patch(anchor_utils.AnchorGenerator, "forward", _generate_anchors),
        Patch(_utils.BoxCoder, "decode", _decode),
        Patch(poolers.MultiScaleRoIAlign, "forward", _pool_from_levels),
        # To be deterministic on a GPU, `roi_align` would go to torch.compile. Our own kernel is deterministic.
        Patch(sys.modules["torchvision.ops.roi_align"], "is_compile_supported", lambda *_call: False),
        # Whatever name `batched_nms` was imported under, it looks these two up in its own module.
        *(Patch(owner, "batched_nms", _batched_nms) for owner in (box_ops, torchvision.ops)),
        *(Patch(box_ops, name, _batched_nms) for name in ("_batched_nms_vanilla", "_batched_nms_coordinate_trick")),
        Redirection(roi_heads.paste_masks_in_image, _paste_masks),
        Redirection(roi_heads.heatmaps_to_keypoints, _locate_keypoints),
        Redirection(box_ops.masks_to_boxes, _bound_masks),
        *training.patches(),
        *transforms.patches(),
    ]


def _largest_shape(original: Original, resizer: Any, the_list: list[list[int]]) -> list[int]:
    shape = original(resizer, the_list)
    return [*shape[:-2], *batch_sides(shape)]


def _generate_anchors(original: Original, generator: Any, *args: Any, **kwargs: Any) -> Any:
    """The generator stores its anchors again on every call, in the features' dtype."""
    return original(copy.copy(generator), *args, **kwargs)


def _decode(_original: Original, coder: Any, rel_codes: Tensor, boxes: list[Tensor]) -> Tensor:
    """The original skips its reshapes when there are no boxes, as it cannot infer a size from an empty tensor."""
    references = torch.cat(boxes)
    count = references.shape[0]
    decoded: Tensor = coder.decode_single(rel_codes.reshape(count, -1), references)
    return decoded.reshape(count, -1, 4)


def _batched_nms(_original: Original, boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    return record_op("nms", {"boxes": boxes, "scores": scores, "classes": idxs, "iou_threshold": iou_threshold})[0]


def _fix_scales(pooler: Any, maps: list[Tensor], image_shapes: list[tuple[int, int]]) -> None:
    """The first call fixes them for good, from its own sizes, whether it is eager or compiled."""
    if pooler.scales is not None and pooler.map_levels is not None:
        return
    session = active_session()
    shapes = [[session.hint(size) for size in level.shape] for level in maps]
    sizes = [sides_in_this_batch(), *(tuple(session.hint(size) for size in shape) for shape in image_shapes)]
    session.undoing.callback(vars(pooler).update, scales=pooler.scales, map_levels=pooler.map_levels)
    with without_modes():
        examples = [torch.empty(shape, device="meta") for shape in shapes]
        found = poolers._setup_scales(examples, sizes, pooler.canonical_scale, pooler.canonical_level)
    pooler.scales, pooler.map_levels = found


def _pool_from_levels(
    _original: Original,
    pooler: Any,
    x: dict[str, Tensor],
    boxes: list[Tensor],
    image_shapes: list[tuple[int, int]],
) -> Tensor:
    maps = poolers._filter_input(x, pooler.featmap_names)
    _native.run_untraced(_fix_scales, pooler, maps, image_shapes)
    scales, mapper = pooler.scales, pooler.map_levels
    arguments = {
        "input": maps,
        "rois": poolers._convert_to_roi_format(boxes),
        "levels": mapper(boxes) if len(maps) > 1 else None,
        "spatial_scale": scales,
        "pooled_height": pooler.output_size[0],
        "pooled_width": pooler.output_size[1],
        "sampling_ratio": pooler.sampling_ratio,
    }
    return record_op("roi_align", arguments)[0]


def _paste_masks(
    _original: Original, masks: Tensor, boxes: Tensor, img_shape: tuple[int, int], padding: int = 1
) -> Tensor:
    padded, scale = roi_heads.expand_masks(masks, padding=padding)
    # On a GPU, autocast resizes in float32.
    padded = padded.to(torch.nn.functional.interpolate(padded.new_zeros(1, 1, 1, 1), 1, mode="bilinear").dtype)
    corners = roi_heads.expand_boxes(widened(boxes), scale).to(torch.int64)  # A half type cannot tell pixels apart.
    return record_op("paste_masks", {"masks": padded[:, 0], "boxes": corners, "size": img_shape})[0][:, None]


def peaks_in_boxes(maps: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
    """Where in the image each heatmap has its maximum once it is resized to its box, and that maximum."""
    rois = widened(rois)
    corners = rois[:, None, :2]
    extents = (rois[:, None, 2:] - corners).clamp(min=1)
    pixels = extents.ceil()
    scores, positions = record_op("resized_peaks", {"maps": maps, "sizes": pixels[:, 0].flip(1)})
    width = pixels[..., 0].long()
    peaks = torch.stack([positions % width, positions // width], 2)
    return (peaks.float() + 0.5) * (extents / pixels) + corners, scores


def _locate_keypoints(_original: Original, maps: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
    points, scores = peaks_in_boxes(maps, rois)
    return torch.cat([points, torch.ones_like(points[..., :1])], 2).float(), scores.float()


def _bound_masks(original: Original, masks: Tensor) -> Any:
    """An empty mask gives zeros. Older versions of the original loop over the masks, and raise for that one."""
    if masks.dim() != 3 or masks.shape[1] * masks.shape[2] == 0:
        return original(masks)
    filled = masks != 0
    lows, highs = [], []
    for occupied in (filled.any(1), filled.any(2)):
        length = occupied.shape[1]
        lines = torch.arange(length, device=masks.device)
        lows.append(torch.where(occupied, lines, length).amin(1) % length)
        highs.append(torch.where(occupied, lines, 0).amax(1))
    return torch.stack([*lows, *highs], 1).float()
