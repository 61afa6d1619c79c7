"""The adapter's replacements against the functions that they stand for, on inputs that models seldom give."""

import math

import pytest
import torch
from detectron2 import layers, structures
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.proposal_generator import proposal_utils
from detectron2.modeling.roi_heads import fast_rcnn
from detectron2.structures import Boxes, ImageList, ROIMasks

import boxwright
from boxwright._agreement.matching import from_instances
from support import check, counting_programs, through_dynamo


def boxes(*shape, side=60):
    corners = side * torch.rand(*shape, 2) - 5
    return torch.cat([corners, corners + 0.5 + side * torch.rand(*shape, 2)], -1)


def spoiled(tensor):
    tensor.view(-1)[torch.randperm(tensor.numel())[:3]] = torch.tensor([math.nan, math.inf, -math.inf])
    return tensor


@pytest.mark.parametrize("divisibility", [0, 32])
def test_batching(divisibility):
    def batched(images):
        result = ImageList.from_tensors(images, divisibility, pad_value=-1.0)
        return result.tensor, result.image_sizes

    sizes = [((427, 640), (333, 500)), ((32, 5), (1, 64)), ((7, 7), (7, 7))]
    check(batched, *(([torch.rand(3, *size) for size in pair],) for pair in sizes))


def test_proposals_that_are_empty_or_not_finite_are_dropped():
    def proposals(corners, logits):
        results = proposal_utils.find_top_rpn_proposals(corners, logits, [(50, 40), (30, 60)], 0.7, 25, 30, 2.0, False)
        return list(map(from_instances, results))

    def levels(change, *counts):
        return [change(boxes(2, count)) for count in counts], [change(torch.randn(2, count)) for count in counts]

    check(proposals, levels(torch.clone, 90, 20), levels(spoiled, 26, 9), levels(torch.clone, 3, 1))


@pytest.mark.parametrize(("boxes_per_row", "most"), [(4, 10), (1, -1)])
def test_detections_that_are_not_finite_are_dropped(boxes_per_row, most):
    def detections(corners, scores):
        found, rows = fast_rcnn.fast_rcnn_inference_single_image(corners, scores, (50, 40), 0.3, 0.5, most)
        return from_instances(found), rows

    def rows(change, count):
        return change(boxes(count, boxes_per_row).flatten(1)), change(torch.rand(count, 5))

    check(detections, rows(torch.clone, 30), rows(spoiled, 12), rows(torch.clone, 1), rows(torch.clone, 0))


@pytest.mark.parametrize("kind", ["ROIAlign", "ROIAlignV2"])
def test_pooling_from_levels(kind):
    pooler = ROIPooler(3, (1 / 2, 1 / 4, 1 / 8), 0, kind, canonical_box_size=32, canonical_level=2)
    maps = [torch.randn(2, 5, side, side) for side in (64, 32, 16)]
    inverted = torch.tensor([[30.0, 10, 20, 40], [5, 5, 5, 5]])
    calls = [(maps, boxes(20, side=90), boxes(3)), (maps, boxes(0), inverted), (maps, boxes(0), boxes(0))]
    check(lambda maps, first, second: pooler(maps, [Boxes(first), Boxes(second)]), *calls)


def test_clipping_a_box_that_is_not_finite_is_refused_as_in_eager():
    def clipped(corners):
        result = Boxes(corners)
        result.clip((50, 40))
        return result.tensor

    fast = check(clipped, (boxes(9),), (boxes(0),))
    with pytest.raises(boxwright.InputError, match="infinite or NaN"):
        fast(spoiled(boxes(9)))


def test_keypoints():
    calls = [(torch.randn(count, 3, 14, 14), boxes(count)) for count in (10, 0, 1)]
    check(lambda maps, rois: structures.heatmaps_to_keypoints(maps, rois), *calls, tolerance=1e-4)


def test_mask_pixels_differ_only_next_to_the_threshold():
    def paste(masks, corners, threshold=0.5):
        return ROIMasks(masks).to_bitmasks(Boxes(corners), 90, 70, threshold).tensor

    class Paster(torch.nn.Module):
        def forward(self, masks, corners):
            return paste(masks, corners)

    boxwright.register_adapter(models=[Paster])
    fast = through_dynamo(Paster())
    with counting_programs() as programs:
        for count in (20, 0, 1):
            masks, corners = torch.rand(count, 28, 28), boxes(count)
            surely, perhaps = (paste(masks, corners, 0.5 + margin) for margin in (1e-5, -1e-5))
            found = fast(masks, corners)
            assert (found.dtype, found.shape) == (torch.bool, (count, 90, 70))
            assert (surely <= found).all()
            assert (found <= perhaps).all()
            assert surely.any() == (count > 0)
    assert len(programs) == 1


def test_pasting_no_masks_gives_bytes_as_in_eager():
    calls = [(torch.rand(count, 4, 4).round(), boxes(count)) for count in (3, 0, 5)]
    check(lambda masks, corners: layers.paste_masks_in_image(masks, corners, (60, 70)), *calls, graphs=2)
