"""torchvision's Mask R-CNN, made narrow enough to train on a CPU in minutes. Nothing here is for Boxwright's sake."""

from __future__ import annotations

from collections import OrderedDict

from torch import nn
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import Conv2dNormActivation, MultiScaleRoIAlign

_WIDTH = 24  # Of the pyramid and the mask head.
_BOX_FEATURES = 128


def _stage(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(Conv2dNormActivation(inputs, outputs, stride=2), Conv2dNormActivation(outputs, outputs))


def _backbone() -> nn.Module:
    """Its levels have strides of 4, 8 and 16, and the pyramid pools a fourth from the last."""
    widths = {"stride4": 16, "stride8": 32, "stride16": 48}
    body, inputs = OrderedDict(stem=Conv2dNormActivation(3, 8, stride=2)), 8
    for name, outputs in widths.items():
        body[name], inputs = _stage(inputs, outputs), outputs
    levels = {name: name for name in widths}
    backbone: nn.Module = BackboneWithFPN(nn.Sequential(body), levels, list(widths.values()), _WIDTH)
    return backbone


def _pooler(side: int) -> nn.Module:
    """A box of 64 pixels or more is pooled from the second level."""
    pooler: nn.Module = MultiScaleRoIAlign(["stride4", "stride8"], side, 2, canonical_scale=64, canonical_level=3)
    return pooler


def small_mask_rcnn(classes: int) -> nn.Module:
    model: nn.Module = MaskRCNN(
        _backbone(),
        min_size=112,
        max_size=128,
        rpn_anchor_generator=AnchorGenerator(((16,), (28,), (44,), (64,)), ((1.0,),) * 4),
        rpn_pre_nms_top_n_train=100,
        rpn_post_nms_top_n_train=50,
        rpn_pre_nms_top_n_test=100,
        rpn_post_nms_top_n_test=30,
        rpn_fg_iou_thresh=0.6,
        rpn_batch_size_per_image=64,
        box_roi_pool=_pooler(7),
        box_head=TwoMLPHead(_WIDTH * 7 * 7, _BOX_FEATURES),
        box_predictor=FastRCNNPredictor(_BOX_FEATURES, classes),
        box_batch_size_per_image=24,
        box_positive_fraction=0.4,
        box_detections_per_img=10,
        mask_roi_pool=_pooler(14),
        mask_head=MaskRCNNHeads(_WIDTH, (_WIDTH, _WIDTH), 1),
        mask_predictor=MaskRCNNPredictor(_WIDTH, _WIDTH, classes),
    )
    return model
