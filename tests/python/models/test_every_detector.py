"""The torchvision detectors that test_detectors.py does not go through in depth, and some that users put together."""

import copy

import pytest
import torch
import torchvision
from torch import nn
from torchvision import ops
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, backbone_utils

import boxwright
from agreement import assert_agree
from boxwright._adapters import whole_models
from support import DETECTORS, built_once, compilations, counting_programs, dynamo_graphs, through_dynamo
from tools.workload import PHOTOS, TORCHVISION_DETECTORS, build, normalise_layers, photo, unfitted

OTHERS = [name for name in TORCHVISION_DETECTORS if name not in DETECTORS]
# They have no layer that maskrcnn_resnet50_fpn_v2 and fasterrcnn_mobilenet_v3_large_320_fpn lack.
REPEATS = ("fasterrcnn_resnet50_fpn_v2", "fasterrcnn_mobilenet_v3_large_fpn")
KEYPOINT_RCNN = "keypointrcnn_resnet50_fpn"


def small(name):
    side = 320 if "mobilenet" in name else 160
    options = {} if name.startswith("ssd") else {"min_size": side, "max_size": side * 3 // 2}
    if "rcnn" in name:
        options |= {"rpn_post_nms_top_n_test": 40, "box_detections_per_img": 12}
    if name == KEYPOINT_RCNN:
        torch.manual_seed(0)
        options["keypoint_head"] = detection.keypoint_rcnn.KeypointRCNNHeads(256, (32, 512))
    return build(name, detections=10, **options)


@built_once
def keypoint_rcnn():
    return small(KEYPOINT_RCNN)


def some_photos():
    return [photo(), photo(PHOTOS[1], (333, 250)), photo(PHOTOS[2], (64, 400))]


@torch.no_grad()
def silence(model):
    """Makes everything background. New weights need no new program."""
    if hasattr(model, "roi_heads"):
        model.roi_heads.box_predictor.cls_score.bias[0] += 100
    elif hasattr(head := model.head.classification_head, "cls_logits"):
        head.cls_logits.bias -= 100
    else:
        for level in head.module_list:
            list(level.modules())[-1].bias[:: head.num_columns] += 100


def check_detector(model, images, programs=1):
    fast = boxwright.compile(model, strict=True)
    assert_agree(model, fast, images[:1], images[1:])
    silence(model)
    (nothing,) = assert_agree(model, fast, images[-1:], finds_something=False)
    assert nothing.expected == nothing.found == 0
    assert compilations(fast) == programs


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.full) if name in REPEATS else name for name in OTHERS]
)
def test_one_graph_serves_other_sizes_and_no_detections(name):
    check_detector(copy.deepcopy(keypoint_rcnn()) if name == KEYPOINT_RCNN else small(name), some_photos())


@pytest.mark.full
@pytest.mark.parametrize("name", OTHERS)
def test_at_full_size(name):
    check_detector(build(name), [photo(each) for each in PHOTOS])


@pytest.mark.parametrize("name", TORCHVISION_DETECTORS)
def test_torch_compile_knows_the_base_class(name):
    with torch.device("meta"):
        assert isinstance(unfitted(name), tuple(whole_models()))


@pytest.mark.parametrize("by_dynamo", [False, True])
@torch.no_grad()
def test_keypoints_of_0_1_and_10_people(by_dynamo):
    torch.compiler.reset()
    model, image = copy.deepcopy(keypoint_rcnn()), photo()
    bias = model.roi_heads.box_predictor.cls_score.bias
    threshold, background = model.roi_heads.score_thresh, bias[0].item()
    bias[0] = background - 2
    margins = model([image])[0]["scores"].logit() - torch.tensor(threshold).logit() - 2
    fast = through_dynamo(model) if by_dynamo else boxwright.compile(model, strict=True)
    graphs = dynamo_graphs()
    with counting_programs() as programs:
        for people in (1, 0, 10):
            bias[0] = background + (margins[people - 1 : people + 1].mean() if people else 100)
            (result,) = assert_agree(model, fast, [image], finds_something=False)
            assert result.expected == people
    assert (len(programs), dynamo_graphs()) == (1, graphs)


def fitted(model):
    with torch.no_grad():
        normalise_layers(model.eval(), lambda: model([photo(each, (160, 160)) for each in PHOTOS]))
    return model


def test_another_backbone():
    backbone = torchvision.models.efficientnet_b0().features[:6]
    backbone.out_channels = 112
    model = detection.FasterRCNN(
        backbone,
        num_classes=5,
        min_size=160,
        max_size=240,
        rpn_anchor_generator=anchor_utils.AnchorGenerator(((32, 64, 128),), ((0.5, 1, 2),)),
        box_roi_pool=ops.MultiScaleRoIAlign(["0"], 7, 2),
        rpn_post_nms_top_n_test=40,
    )
    check_detector(fitted(model), some_photos())


class AttentiveHead(nn.Module):
    """Deforms each RoI's features, and lets the RoIs attend to each other."""

    def __init__(self):
        super().__init__()
        self.offsets = nn.Conv2d(256, 18, 3, stride=2)
        self.conv = ops.DeformConv2d(256, 16, 3, stride=2)
        self.relations = nn.MultiheadAttention(144, 4)

    def forward(self, x):
        x = self.conv(x, self.offsets(x)).relu().flatten(1)
        return x + self.relations(x, x, x, need_weights=False)[0]


class MeasuringRCNN(detection.FasterRCNN):
    def __init__(self):
        super().__init__(
            backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None),
            min_size=160,
            max_size=240,
            box_head=AttentiveHead(),
            box_predictor=detection.faster_rcnn.FastRCNNPredictor(144, 5),
            rpn_post_nms_top_n_test=40,
        )

    def forward(self, images):
        return [found | {"areas": ops.box_area(found["boxes"])} for found in super().forward(images)]


def test_a_subclass_with_a_custom_head():
    """Its attention relates the boxes of all images, so each length of the list needs a program of its own."""
    check_detector(fitted(MeasuringRCNN()), some_photos(), programs=2)
