"""What torchvision's ops take besides floats: quantised tensors, and anything at all beside no boxes."""

import pytest
import torch
import torchvision

import boxwright
from boxwright import ops
from support import assert_same, random_boxes

DTYPES = [torch.quint8, torch.qint8, torch.qint32]


@pytest.mark.parametrize(
    "arguments",
    [
        (torch.empty(0, 4), None, None, None),
        (torch.empty(0), None, None, 0.5),
        (torch.empty(0), torch.empty(0), torch.empty(0), 0.5),
        (torch.empty(0, 4, dtype=torch.int64), torch.empty(0, 1), torch.empty(0), 0.5),
    ],
)
def test_batched_nms_of_no_boxes(arguments):
    assert_same(ops.batched_nms(*arguments), torchvision.ops.batched_nms(*arguments))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("threshold", [0.2, 0.3, 0.5])
def test_quantised_nms(dtype, threshold):
    boxes = torch.quantize_per_tensor(random_boxes(100), 3.3, 10, dtype)
    scores = torch.quantize_per_tensor(torch.randperm(100) / 100, 0.01, 3, dtype)
    expected = torchvision.ops.nms(boxes, scores, threshold)
    assert 1 < len(expected) < 100
    assert_same(ops.nms(boxes, scores, threshold), expected)
    assert_same(ops.batched_nms(boxes, scores, torch.zeros(100), threshold), expected)
    assert len(ops.batched_nms(boxes, scores, torch.arange(100), threshold)) == 100


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("sampling_ratio", "aligned"), [(2, False), (-1, True)])
def test_quantised_roi_align(dtype, sampling_ratio, aligned):
    x = torch.quantize_per_tensor(torch.randn(1, 3, 20, 24), 0.03, 20, dtype)
    rois = torch.quantize_per_tensor(torch.nn.functional.pad(random_boxes(12), (1, 0)), 1.3, 5, dtype)
    settings = (5, 3), 0.23, sampling_ratio, aligned
    expected = torchvision.ops.roi_align(x, rois, *settings)
    for boxes in (rois, [rois[:, 1:]]):
        found = ops.roi_align(x, boxes, *settings)
        assert (found.dtype, found.q_scale(), found.q_zero_point()) == (dtype, x.q_scale(), 20)
        # A sum that lies half way between two steps may round to either.
        steps = (found.int_repr().long() - expected.int_repr().long()).abs()
        assert steps.max() <= 1
        assert steps.sum() <= 2


def test_quantised_tensors_go_only_with_quantised_ones():
    def quantised(*shape):
        return torch.quantize_per_tensor(torch.zeros(shape), 1.0, 0, torch.quint8)

    with pytest.raises(boxwright.InputError, match="expected scores to be quantised"):
        ops.nms(quantised(2, 4), torch.ones(2), 0.5)
    with pytest.raises(boxwright.InputError, match="expected boxes to be quantised"):
        ops.roi_align(quantised(1, 1, 4, 4), torch.zeros(1, 5), 2)
    with pytest.raises(boxwright.InputError, match="expected one image in a quantised input, got 2"):
        ops.roi_align(quantised(2, 1, 4, 4), quantised(1, 5), 2)
