"""torchvision's target matching and losses, which branch on whether an image has any objects.

An image without objects is given one made-up box, so that the original code takes its usual branch. What it matched to
that box is then discarded.
"""

from __future__ import annotations

import copy
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.models.detection import fcos, retinanet, roi_heads, rpn, transform

from boxwright._capture.builtin_functions import SYMBOLIC_BUILTINS
from boxwright._capture.patches import Redirection
from boxwright._capture.session import active_session
from boxwright._torch.patching import Patch

Original = Callable[..., Any]
Targets = list[dict[str, Tensor]]


def patches() -> list[Patch | Redirection]:
    return [
        Patch(transform.GeneralizedRCNNTransform, "torch_choice", _choose_size),
        Patch(rpn.RegionProposalNetwork, "assign_targets_to_anchors", _assign_to_anchors),
        Patch(roi_heads.RoIHeads, "assign_targets_to_proposals", _assign_to_proposals),
        Patch(roi_heads.RoIHeads, "select_training_samples", _select_samples),
        Redirection(roi_heads.maskrcnn_loss, _mask_loss),
        Redirection(roi_heads.keypointrcnn_loss, _keypoint_loss),
        *(Patch(model, "compute_loss", _match_then_score) for model in (retinanet.RetinaNet, fcos.FCOS)),
        Patch(fcos.FCOSHead, "compute_loss", _score_points),
        Patch(retinanet, "max", _at_least),
    ]


def _padded(rows: Tensor, count: Any) -> Tensor:
    """With a row of zeros more if `count` is zero."""
    return torch.cat([rows, rows.new_zeros(torch.sym_max(1 - count, 0), *rows.shape[1:])])


def _with_a_box(targets: Targets) -> Targets:
    return [{**target, "boxes": _padded(target["boxes"], target["boxes"].shape[0])} for target in targets]


def _unless_empty(matches: Sequence[Tensor], boxes: Sequence[Tensor], otherwise: int) -> list[Tensor]:
    pairs = zip(matches, boxes, strict=False)
    return [found.masked_fill(torch.full((), given.shape[0]) == 0, otherwise) for found, given in pairs]


def _with_attributes(module: torch.nn.Module, **attributes: Any) -> torch.nn.Module:
    shadow = copy.copy(module)
    vars(shadow).update(attributes)
    return shadow


def _choose_size(_original: Original, _transform: Any, k: Sequence[int]) -> Any:
    """Indexing a list would tie the program to the size that was drawn."""
    place = torch.empty(1).uniform_(0.0, float(len(k))).long()
    if len(set(k)) == 1:
        return k[0]
    dtype = torch.int64 if all(isinstance(size, int) for size in k) else torch.float64
    return active_session().item(torch.tensor(k, dtype=dtype)[place])


def _assign_to_anchors(
    original: Original, network: Any, anchors: list[Tensor], targets: Targets
) -> tuple[list[Tensor], list[Tensor]]:
    labels, matched_boxes = original(network, anchors, _with_a_box(targets))
    return _unless_empty(labels, [target["boxes"] for target in targets], 0), matched_boxes


def _assign_to_proposals(
    original: Original,
    heads: Any,
    proposals: list[Tensor],
    gt_boxes: list[Tensor],
    gt_labels: list[Tensor],
) -> tuple[list[Tensor], list[Tensor]]:
    """Only an image without objects may also have no proposals."""
    counts = [boxes.shape[0] for boxes in gt_boxes]
    candidates = [_padded(rows, rows.shape[0] + count) for rows, count in zip(proposals, counts, strict=False)]
    found = original(heads, candidates, list(map(_padded, gt_boxes, counts)), list(map(_padded, gt_labels, counts)))
    matches, labels = (
        [column.narrow(0, 0, rows.shape[0]) for column, rows in zip(columns, proposals, strict=False)]
        for columns in found
    )
    return matches, _unless_empty(labels, gt_boxes, 0)


def _select_samples(original: Original, heads: Any, proposals: list[Tensor], targets: Targets) -> Any:
    """The made-up box is only there to be looked up. It is neither proposed nor matched."""
    heads.check_targets(targets)
    boxes = [target["boxes"].to(proposals[0].dtype) for target in targets]
    shadow = _with_attributes(
        heads,
        add_gt_proposals=lambda given, _boxes: heads.add_gt_proposals(given, boxes),
        assign_targets_to_proposals=lambda given, _, labels: heads.assign_targets_to_proposals(given, boxes, labels),
    )
    return original(shadow, proposals, _with_a_box(targets))


def _mask_loss(
    _original: Original,
    mask_logits: Tensor,
    proposals: list[Tensor],
    gt_masks: list[Tensor],
    gt_labels: list[Tensor],
    mask_matched_idxs: list[Tensor],
) -> Tensor:
    """A sum needs no branch for when there are no positives."""
    classes = torch.cat([labels[matches] for labels, matches in zip(gt_labels, mask_matched_idxs, strict=False)])
    images = zip(gt_masks, proposals, mask_matched_idxs, strict=False)
    wanted = torch.cat([roi_heads.project_masks_on_boxes(*image, mask_logits.shape[-1]) for image in images])
    logits = mask_logits[torch.arange(classes.shape[0]), classes]
    count: Any = torch.sym_max(wanted.numel(), 1)
    return F.binary_cross_entropy_with_logits(logits, wanted, reduction="sum").div(count)


def _keypoint_loss(
    original: Original,
    keypoint_logits: Tensor,
    proposals: list[Tensor],
    gt_keypoints: list[Tensor],
    keypoint_matched_idxs: list[Tensor],
) -> Any:
    height, width = keypoint_logits.shape[2:]
    if height != width:
        return original(keypoint_logits, proposals, gt_keypoints, keypoint_matched_idxs)
    images = zip(gt_keypoints, keypoint_matched_idxs, proposals, strict=False)
    located = [roi_heads.keypoints_to_heatmap(points[matches], boxes, height) for points, matches, boxes in images]
    pixels, visible = (torch.cat([each.flatten() for each in column]) for column in zip(*located, strict=True))
    rows = visible.nonzero()[:, 0]
    logits = keypoint_logits.flatten(2).flatten(0, 1)[rows]
    return F.cross_entropy(logits, pixels[rows], reduction="sum") / torch.sym_max(rows.shape[0], 1)


def _match_then_score(original: Original, model: Any, targets: Targets, *args: Any, **kwargs: Any) -> Any:
    def compute_loss(_targets: Targets, outputs: Any, anchors: list[Tensor], matches: list[Tensor]) -> Any:
        matches = _unless_empty(matches, [target["boxes"] for target in targets], -1)
        return model.head.compute_loss(targets, outputs, anchors, matches)

    shadow = _with_attributes(model, head=types.SimpleNamespace(compute_loss=compute_loss))
    return original(shadow, _with_a_box(targets), *args, **kwargs)


def _score_points(original: Original, head: Any, targets: Targets, *args: Any, **kwargs: Any) -> Any:
    padded = [{key: _padded(each[key], each["labels"].shape[0]) for key in ("boxes", "labels")} for each in targets]
    return original(head, padded, *args, **kwargs)


def _at_least(_original: Original, *args: Any) -> Any:
    """For `max(1, count)`, where the count is a tensor."""
    least, count, *others = args[0] if len(args) == 1 else args
    if isinstance(count, Tensor) and not others:
        return count.clamp(min=least)
    return SYMBOLIC_BUILTINS[max](least, count, *others)
