"""detectron2's detection code. The models' own `forward` methods are traced as they are."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2 import layers, modeling
from detectron2.layers import mask_ops
from detectron2.modeling import anchor_generator, poolers
from detectron2.modeling.meta_arch import panoptic_fpn
from detectron2.modeling.meta_arch.dense_detector import DenseDetector
from detectron2.modeling.proposal_generator import proposal_utils, rpn
from detectron2.modeling.roi_heads import fast_rcnn
from detectron2.structures import BitMasks, Boxes, ImageList, Instances, ROIMasks, RotatedBoxes, keypoints
from detectron2.utils.events import EventStorage
from torch import Tensor

from boxwright._adapters import Batching, Conventions
from boxwright._adapters.torchvision import peaks_in_boxes
from boxwright._capture.padding import batch_sides
from boxwright._capture.patches import Redirection, refusal
from boxwright._capture.session import active_session, record_op
from boxwright._torch.hooks import has_forward_hooks
from boxwright._torch.patching import Patch
from boxwright._torch.symbols import presumed

Original = Callable[..., Any]
Size = tuple[int, int]

# What detectron2's predictor and data loaders pass beside each image.
SIZE_KEYS = ("height", "width", "image_id")
LABEL_KEYS = ("file_name", "image_id", "sem_seg_file_name", "pan_seg_file_name")
# Tracing that loop would run the whole model again for each of its branches.
_SEGMENTS = "panoptic segments are merged by a Python loop over the detections"
_LOGGING = "the call logs to detectron2's EventStorage; the layers that do not are compiled"


def models() -> list[type]:
    return [modeling.GeneralizedRCNN, modeling.ProposalNetwork, modeling.SemanticSegmentor, DenseDetector]


_MODELING_CODE = (
    *("anchor_generator", "box_regression", "poolers", "postprocessing"),
    *(f"meta_arch.{name}" for name in ("dense_detector", "fcos", "rcnn", "retinanet", "semantic_seg")),
    *(f"proposal_generator.{name}" for name in ("proposal_utils", "rpn")),
    *(f"roi_heads.{name}" for name in ("cascade_rcnn", "fast_rcnn", "keypoint_head", "mask_head", "roi_heads")),
    *(f"backbone.{name}" for name in ("backbone", "fpn")),  # For `size_divisibility`.
)
BATCHING = Batching(
    models=tuple(models()),
    entries=("forward", "inference"),
    stages=(
        *(anchor_generator.DefaultAnchorGenerator, rpn.RPN, modeling.ROIHeads, poolers.ROIPooler, layers.ROIAlign),
        *(modeling.BaseMaskRCNNHead, modeling.BaseKeypointRCNNHead),
    ),
    modules=(
        *(f"detectron2.modeling.{name}" for name in _MODELING_CODE),
        *(f"detectron2.layers.{name}" for name in ("mask_ops", "nms", "roi_align", "wrappers")),
        *(f"detectron2.structures.{name}" for name in ("boxes", "image_list", "instances", "keypoints", "masks")),
    ),
    settings=("omegaconf",),
)


def conventions(model: object) -> Conventions | None:
    if not any(kind.__module__.startswith("detectron2.") for kind in type(model).__mro__):
        return None
    fields = {"pred_boxes": "boxes", "pred_classes": "labels", "pred_masks": "masks", "pred_keypoints": "keypoints"}
    fields |= {"scores": "scores", "image_size[0]": "image_height", "image_size[1]": "image_width"}
    return Conventions(
        optional_sizes={"height": ("image", -2), "width": ("image", -1)},
        ignored_keys=LABEL_KEYS,
        output_names={f"instances.{field}": name for field, name in fields.items()},
        properties={"channel_order": getattr(model, "input_format", None) or "BGR", "full_scale": "255"},
    )


def unwrapped(value: Any) -> Any:
    if isinstance(value, Instances):
        return types.SimpleNamespace(image_size=value.image_size, **value.get_fields())
    return value.tensor if isinstance(value, (Boxes, RotatedBoxes, BitMasks)) else value


def patches() -> list[Patch | Redirection]:
    return [
        Patch(ImageList, "from_tensors", _batch_images),
        Patch(layers.Conv2d, "forward", _convolve),
        Patch(layers.FrozenBatchNorm2d, "forward", _normalise),
        Patch(Boxes, "__init__", _hold_boxes),
        Patch(Boxes, "clip", _clip_boxes),
        Patch(poolers.ROIPooler, "forward", _pool_from_levels),
        Patch(ROIMasks, "to_bitmasks", _to_bitmasks),
        Patch(EventStorage, "__getattribute__", refusal(_LOGGING)),
        Redirection(poolers.convert_boxes_to_pooler_format, _as_rois),
        Redirection(layers.batched_nms, _batched_nms),
        Redirection(mask_ops.paste_masks_in_image, _paste_masks),
        Redirection(keypoints.heatmaps_to_keypoints, _locate_keypoints),
        Redirection(proposal_utils.find_top_rpn_proposals, _choose_proposals),
        Redirection(fast_rcnn.fast_rcnn_inference_single_image, _choose_detections),
        Redirection(panoptic_fpn.combine_semantic_and_instance_outputs, refusal(_SEGMENTS)),
    ]


def _batch_images(
    original: Original,
    tensors: Sequence[Tensor],
    size_divisibility: int = 0,
    pad_value: float = 0.0,
    padding_constraints: Mapping[str, int] | None = None,  # Only in versions after 0.6.
) -> Any:
    """The original keeps the padded size in a tensor, which would hide that each pyramid level is half the last."""
    if padding_constraints and padding_constraints != {"square_size": 0}:
        return original(tensors, size_divisibility, pad_value, padding_constraints)
    if not tensors or any(image.shape[:-2] != tensors[0].shape[:-2] for image in tensors):
        return original(tensors, size_divisibility, pad_value)  # It raises.
    sizes = [(image.shape[-2], image.shape[-1]) for image in tensors]
    step = max(size_divisibility, 1)
    largest = [functools.reduce(torch.sym_max, sides) for sides in zip(*sizes, strict=True)]
    height, width = ((side + step - 1) // step * step for side in batch_sides([*tensors[0].shape[:-2], *largest]))
    padded = [
        F.pad(image.to(tensors[0].dtype), (0, width - w, 0, height - h), value=pad_value)
        for image, (h, w) in zip(tensors, sizes, strict=True)
    ]
    return ImageList(torch.stack(padded), sizes)


def _convolve(original: Original, layer: Any, x: Tensor) -> Any:
    """The original asks whether its input is empty, which only matters in training."""
    if layer.training:
        return original(layer, x)
    x = F.conv2d(x, layer.weight, layer.bias, layer.stride, layer.padding, layer.dilation, layer.groups)
    for stage in (layer.norm, layer.activation):
        x = x if stage is None else stage(x)
    return x


def _normalise(_original: Original, norm: Any, x: Tensor) -> Tensor:
    """The original has one formula with gradients and one without, which would take a program each."""
    return F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps)


def _hold_boxes(original: Original, boxes: Any, tensor: Any) -> None:
    """The original asks whether the tensor is empty, to mend its shape."""
    if isinstance(tensor, Tensor) and tensor.dim() == 2 and tensor.shape[1] == 4:
        boxes.tensor = tensor.to(torch.float32)
    else:
        original(boxes, tensor)


def _clipped(corners: Tensor, size: Size) -> Tensor:
    height, width = size
    limits = (width, height, width, height)
    return torch.stack([side.clamp(0, limit) for side, limit in zip(corners.unbind(-1), limits, strict=True)], -1)


def _clip_boxes(original: Original, boxes: Any, box_size: Size) -> None:
    """To learn whether the original's assertion holds, the graph so far would have to be compiled and run."""
    if presumed(active_session().item(boxes.tensor.isfinite().all())):
        boxes.tensor = _clipped(boxes.tensor, box_size)
    else:
        original(boxes, box_size)


def _batched_nms(_original: Original, boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    arguments = {"boxes": boxes.float(), "scores": scores, "classes": idxs, "iou_threshold": iou_threshold}
    return record_op("nms", arguments)[0]


def _choose_proposals(
    original: Original,
    proposals: list[Tensor],
    pred_objectness_logits: list[Tensor],
    image_sizes: list[Size],
    nms_thresh: float,
    pre_nms_topk: int,
    post_nms_topk: int,
    min_box_size: float,
    training: bool,
) -> Any:
    """The original skips each of its filters if that would drop nothing."""
    if training:
        limits = nms_thresh, pre_nms_topk, post_nms_topk, min_box_size
        return original(proposals, pred_objectness_logits, image_sizes, *limits, training)

    results = []
    for image, size in enumerate(image_sizes):
        best = [logits[image].topk(torch.sym_min(logits.shape[1], pre_nms_topk)) for logits in pred_objectness_logits]
        corners = torch.cat([level[image][top.indices] for level, top in zip(proposals, best, strict=True)]).float()
        scores = torch.cat([top.values for top in best])
        levels = torch.cat([torch.full_like(top.indices, level) for level, top in enumerate(best)])

        boxes = Boxes(_clipped(corners, size))
        (usable,) = torch.where(corners.isfinite().all(1) & scores.isfinite() & boxes.nonempty(min_box_size))
        boxes, scores = boxes[usable], scores[usable]
        kept = proposal_utils.batched_nms(boxes.tensor, scores, levels[usable], nms_thresh)[:post_nms_topk]
        results.append(Instances(size, proposal_boxes=boxes[kept], objectness_logits=scores[kept]))
    return results


def _choose_detections(
    _original: Original,
    boxes: Tensor,
    scores: Tensor,
    image_shape: Size,
    score_thresh: float,
    nms_thresh: float,
    topk_per_image: int,
) -> tuple[Any, Tensor]:
    """The original first drops the rows that are not finite, if there are any, and numbers the others afresh."""
    finite = boxes.isfinite().all(1) & scores.isfinite().all(1)
    rows, classes = torch.where((scores[:, :-1] > score_thresh) & finite[:, None])
    by_class = boxes.unflatten(1, (boxes.shape[1] // 4, 4))
    corners = by_class[rows, 0] if by_class.shape[1] == 1 else by_class[rows, classes]
    corners, scores = _clipped(corners.float(), image_shape), scores[rows, classes]

    kept = fast_rcnn.batched_nms(corners, scores, classes, nms_thresh)
    if topk_per_image >= 0:
        kept = kept[:topk_per_image]
    found = Instances(image_shape, pred_boxes=Boxes(corners[kept]), scores=scores[kept], pred_classes=classes[kept])
    return found, (finite.cumsum(0) - 1)[rows[kept]]


def _as_rois(_original: Original | None, box_lists: list[Any]) -> Tensor:
    """The original repeats each image's number by a count that it has put in a tensor."""
    return torch.cat([F.pad(boxes.tensor, (1, 0), value=image) for image, boxes in enumerate(box_lists)])


def _pool_from_levels(original: Original, pooler: Any, x: list[Tensor], box_lists: list[Any]) -> Any:
    """One pass over the boxes, where the original picks out each level's and scatters their results."""
    levels = list(pooler.level_poolers)
    settings = {
        (level.output_size, level.sampling_ratio, level.aligned)
        if type(level) is layers.ROIAlign and not has_forward_hooks(level)
        else None
        for level in levels
    }
    setting = settings.pop()
    if settings or setting is None or not 1 < len(levels) == len(x) or not 0 < len(box_lists) == x[0].shape[0]:
        return original(pooler, x, box_lists)

    (height, width), sampling_ratio, aligned = setting
    pyramid = pooler.min_level, pooler.max_level, pooler.canonical_box_size, pooler.canonical_level
    arguments = {
        "input": x,
        "rois": _as_rois(None, box_lists).to(x[0].dtype),
        "levels": poolers.assign_boxes_to_levels(box_lists, *pyramid),
        "spatial_scale": [level.spatial_scale for level in levels],
        "pooled_height": height,
        "pooled_width": width,
        "sampling_ratio": sampling_ratio,
        "aligned": aligned,
    }
    return record_op("roi_align", arguments)[0]


def _pasted(masks: Tensor, boxes: Any, size: Size, threshold: float) -> Tensor:
    corners = boxes if isinstance(boxes, Tensor) else boxes.tensor
    return record_op("paste_sampled_masks", {"masks": masks, "boxes": corners, "size": size, "threshold": threshold})[0]


def _to_bitmasks(_original: Original, masks: Any, boxes: Any, height: int, width: int, threshold: float = 0.5) -> Any:
    return BitMasks(_pasted(masks.tensor, boxes, (height, width), threshold))


def _paste_masks(original: Original, masks: Tensor, boxes: Any, image_shape: Size, threshold: float = 0.5) -> Any:
    # With no masks the result has another dtype, so that case needs a program of its own. `BitMasks` hides this.
    if not presumed(masks.shape[0] != 0):
        return original(masks, boxes, image_shape, threshold)
    return _pasted(masks, boxes, image_shape, threshold)


def _locate_keypoints(_original: Original, maps: Tensor, rois: Tensor) -> Tensor:
    """Each keypoint's x, y, logit and score. The original resizes the heatmaps box by box."""
    maps = maps.detach()
    points, logits = peaks_in_boxes(maps, rois.detach())
    scores = 1 / (maps - logits[..., None, None]).exp().sum((2, 3))
    return torch.cat([points, logits[..., None], scores[..., None]], 2).to(maps.dtype)
