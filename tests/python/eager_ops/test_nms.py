"""boxwright.ops.nms and batched_nms against torchvision's."""

import pytest
import torch
import torchvision

import boxwright
from boxwright import ops
from support import assert_same, random_boxes


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("count", [0, 1, 50, 1500])
@pytest.mark.parametrize("threshold", [0, 0.3, 0.7])
def test_values(dtype, count, threshold):
    boxes, scores = random_boxes(count).to(dtype).T.contiguous().T, torch.randperm(2 * count).to(dtype)[::2]
    classes = torch.randint(4, (count,))
    assert_same(ops.nms(boxes, scores, threshold), torchvision.ops.nms(boxes, scores, threshold))
    expected = torchvision.ops.batched_nms(boxes, scores, classes, threshold)
    for idxs in (classes, classes.int() - 2, classes / 8):
        assert_same(ops.batched_nms(boxes, scores, idxs, threshold), expected)


def test_float64_keeps_its_digits():
    boxes = torch.tensor([[0, 0, 2, 1], [0, 0, 1 + 1e-12, 1]], dtype=torch.float64)
    scores = torch.tensor([1, 1 + 1e-12], dtype=torch.float64)
    assert ops.nms(boxes, scores, 0.5).tolist() == [1]
    assert ops.nms(boxes.float(), scores.float(), 0.5).tolist() == [0, 1]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_boxes_are_compared_in_float32(dtype):
    boxes, scores, classes = random_boxes(200, 1000.0).to(dtype), torch.rand(200), torch.randint(3, (200,)) * 1000
    expected = ops.batched_nms(boxes.float(), scores, classes, 0.3)
    assert_same(ops.batched_nms(boxes, scores, classes, 0.3), expected)
    with torch.autocast("cpu"):
        assert_same(ops.nms(boxes, scores, 0.3), torchvision.ops.nms(boxes, scores, 0.3))


def test_classes_stay_apart_at_negative_coordinates():
    boxes = torch.tensor([[-9.0, -9, -1, -1]] * 3)
    assert ops.batched_nms(boxes, torch.ones(3), torch.tensor([0, 1, 0]), 0.5).tolist() == [0, 1]


@pytest.mark.parametrize("count", [0, 30])
def test_opcheck(count):
    boxes, scores = random_boxes(count).requires_grad_(), torch.rand(count, requires_grad=True)
    torch.library.opcheck(torch.ops.boxwright.nms.default, (boxes, scores, 0.3))
    torch.library.opcheck(torch.ops.boxwright.batched_nms.default, (boxes, scores, torch.randint(3, (count,)), 0.3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": torch.ones(3, 5)}, r"boxes to be a tensor of shape \[K, 4\], got shape \[3, 5\]"),
        ({"boxes": torch.ones(4)}, r"got shape \[4\]"),
        ({"boxes": torch.ones(3, 4).long()}, "to be floats"),
        ({"scores": torch.ones(2)}, r"one score for each of 3 boxes, got shape \[2\]"),
        ({"scores": torch.ones(3, 1)}, "one score for each"),
        ({"scores": torch.ones(3).double()}, "both float64 or neither"),
        ({"idxs": torch.ones(4)}, "one index for each of 3 boxes"),
        ({"idxs": torch.ones(3, device="meta")}, "idxs to be on the CPU"),
    ],
)
def test_bad_arguments(change, message):
    arguments = {"boxes": torch.ones(3, 4), "scores": torch.ones(3), "idxs": torch.ones(3), "iou_threshold": 0.5}
    with pytest.raises(boxwright.InputError, match=f"batched_nms: .*{message}"):
        ops.batched_nms(**arguments | change)
