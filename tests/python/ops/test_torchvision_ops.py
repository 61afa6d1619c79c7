"""The rest of `torchvision.ops`. NMS, RoIAlign and deformable convolution have their tests beside this file."""

import math

import pytest
import torch
from torchvision import ops

import boxwright
from support import assert_same, check, random_boxes

POOLERS = {
    "roi_pool": ops.RoIPool((2, 3), 0.25),
    "ps_roi_pool": ops.PSRoIPool((2, 3), 0.25),
    "ps_roi_align": ops.PSRoIAlign((2, 3), 0.25, 2),
    "ps_roi_align, adaptive": ops.PSRoIAlign((2, 3), 0.25, -1),
}
ODD_ROIS = [[1, 4.2, 4.2, 4.5, 4.4], [0, 9, 9, 3, 2], [0, 5, 5, 5, 5], [1, -30, -30, -9, -9], [0, -50, -50, 500, 500]]
FORMATS = ["xyxy", "xywh", "cxcywh"]
ROTATED_FORMATS = ["xywhr", "cxcywhr", "xyxyxyxy"]


def random_rois(count, images):
    return torch.cat([torch.randint(images, (count, 1)), random_boxes(count) - 10], 1)


@pytest.mark.parametrize("name", POOLERS)
def test_pooling(name):
    check(
        POOLERS[name],
        (torch.randn(2, 18, 20, 25), random_rois(30, 2)),
        (torch.randn(2, 6, 9, 7), torch.tensor(ODD_ROIS)),
        (torch.randn(1, 120, 1, 1), random_rois(4, 1)),
        (torch.randn(1, 6, 5, 5), torch.zeros(0, 5)),
    )


@pytest.mark.parametrize("name", ["roi_pool", "ps_roi_pool", "ps_roi_align"])
def test_pooling_says_where_it_read(name):
    settings = (0.25, 2, 3, 2) if name == "ps_roi_align" else (0.25, 2, 3)
    op = getattr(torch.ops.torchvision, name)
    check(lambda x, rois: op(x, rois, *settings), (torch.randn(2, 12, 20, 25), random_rois(9, 2)))


@pytest.mark.parametrize("name", POOLERS)
def test_bad_rois_give_finite_values_or_an_error(name):
    fast, x = boxwright.compile(POOLERS[name], strict=True), torch.rand(2, 6, 20, 20)
    good = torch.tensor([[1.0, 2, 2, 39, 39]])
    for bad in (math.nan, math.inf, -math.inf, 1e30, -1e30):
        rois = good.repeat(5, 1)
        rois[range(1, 5), range(1, 5)] = bad
        pooled = fast(x, rois)
        assert pooled.isfinite().all()
        assert_same(pooled[:1], POOLERS[name](x, good))
    for image in (-1, 2, math.nan):
        with pytest.raises(boxwright.InputError, match=f"box 0 names image {image}, but the batch has 2 images"):
            fast(x, torch.tensor([[image, 1, 1, 5, 5.0]]))


def test_bins_must_divide_the_channels():
    with pytest.raises(boxwright.InputError, match="6 bins do not divide 7 channels"):
        boxwright.compile(POOLERS["ps_roi_pool"], strict=True)(torch.rand(1, 7, 5, 5), random_rois(2, 1))


@pytest.mark.parametrize("name", ["box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou"])
def test_overlaps(name):
    check(getattr(ops, name), *((random_boxes(a), random_boxes(b)) for a, b in ((7, 30), (0, 3), (1, 1), (4, 0))))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_box_utilities(dtype):
    def utilities(boxes):
        converted = [ops.box_convert(boxes, source, target) for source in FORMATS for target in FORMATS]
        return (
            converted,
            ops.box_area(boxes),
            ops.clip_boxes_to_image(boxes, (60, 80)),
            ops.remove_small_boxes(boxes, 9),
        )

    check(utilities, *((random_boxes(count).to(dtype),) for count in (20, 0, 1)))


def rotated_boxes(count):
    return torch.rand(count, 5) * torch.tensor([30, 30, 40, 40, 360]) + torch.tensor([0, 0, 1, 1, -180])


def test_rotated_conversions():
    def conversions(boxes):
        forms = {form: ops.box_convert(boxes, "cxcywhr", form) for form in ROTATED_FORMATS}
        return [ops.box_convert(forms[source], source, target) for source in forms for target in forms]

    check(conversions, *((rotated_boxes(count),) for count in (20, 0, 1)), tolerance=1e-4)


@pytest.mark.skipif(not hasattr(torch.ops.torchvision, "box_iou_rotated"), reason="torchvision 0.25 lacks it")
def test_rotated_overlaps():
    special = torch.tensor(
        [[5.0, 5, 4, 2, 0], [5, 5, 2, 4, 90], [5, 5, 4, 2, 45], [9, 5, 4, 2, 0], [5, 5, 0, 2, 0], [5, 5, 40, 40, 30]]
    )
    calls = [(rotated_boxes(a), rotated_boxes(b)) for a, b in ((30, 40), (0, 3), (1, 1))]
    check(lambda a, b: ops.box_iou(a, b, fmt="cxcywhr"), *calls, (special, special.flip(0)), tolerance=1e-4)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("name", ["generalized_box_iou_loss", "distance_box_iou_loss", "complete_box_iou_loss"])
def test_box_losses(name, reduction):
    boxes = [random_boxes(count) for count in (40, 1, 0)]
    calls = [(each, random_boxes(len(each))) for each in boxes]
    # The mean asks whether there are any boxes.
    loss, graphs = getattr(ops, name), 2 if reduction == "mean" else 1
    check(lambda a, b: loss(a, b, reduction), *calls, (boxes[0], boxes[0] + 1), graphs=graphs)


@pytest.mark.parametrize("options", [{}, {"alpha": -1, "gamma": 1.5, "reduction": "mean"}], ids=str)
def test_focal_loss(options):
    calls = [(torch.randn(shape) * 20, torch.rand(shape).round()) for shape in ((30, 7), (1, 1), (0, 4))]
    check(lambda logits, targets: ops.sigmoid_focal_loss(logits, targets, **options), *calls)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float32])
def test_masks_to_boxes(dtype):
    def masks(*shape):
        filled = torch.rand(shape) < 0.02
        filled[:, shape[1] // 2, shape[2] // 3] = True
        return (filled.to(dtype),)

    fast = check(lambda x: ops.masks_to_boxes(x), masks(5, 12, 17), masks(0, 4, 4), masks(1, 1, 1), masks(9, 40, 3))
    assert fast(torch.zeros(1, 3, 4, dtype=dtype)).tolist() == [[0, 0, 0, 0]]


LAYERS = {
    "Conv2dNormActivation": (lambda: ops.Conv2dNormActivation(8, 5, stride=2), 2),
    "Conv3dNormActivation": (lambda: ops.Conv3dNormActivation(8, 5), 3),
    "FrozenBatchNorm2d": (lambda: ops.FrozenBatchNorm2d(8), 2),
    "SqueezeExcitation": (lambda: ops.SqueezeExcitation(8, 3), 2),
    "MLP": (lambda: torch.nn.Sequential(ops.Permute([0, 2, 1]), ops.MLP(8, [9, 4], torch.nn.LayerNorm)), 1),
    "StochasticDepth": (lambda: ops.StochasticDepth(0.5, "row"), 2),
    "DropBlock2d": (lambda: ops.DropBlock2d(0.5, 3), 2),
    "DropBlock3d": (lambda: ops.DropBlock3d(0.5, 3), 3),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    make, axes = LAYERS[name]
    layer = make().eval()
    for buffer in layer.buffers():
        buffer.copy_(torch.rand(buffer.shape) + 0.5)
    check(layer, (torch.randn(2, 8, *[5, 6, 7][:axes]),), (torch.randn(1, 8, *[1, 9, 2][:axes]),))


@pytest.mark.parametrize("extra", ["LastLevelMaxPool", "LastLevelP6P7"])
def test_feature_pyramid(extra):
    block = getattr(ops.feature_pyramid_network, extra)(*((6, 6) if extra == "LastLevelP6P7" else ()))
    calls = [({"a": torch.randn(1, 3, h, w), "b": torch.randn(1, 5, h // 2, w // 2)},) for h, w in ((16, 21), (3, 2))]
    check(ops.FeaturePyramidNetwork([3, 5], 6, block), *calls)
