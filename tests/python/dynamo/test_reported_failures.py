"""Calls on which torch.compile's own backend has crashed, recompiled without end, or returned other boxes.

Those that need detectron2, or concern one op, are beside the other tests of that library or op.
"""

import copy
import itertools
from unittest import mock

import pytest
import torch
from torchvision.models import resnet

from agreement import assert_agree, assert_detected
from boxwright._agreement.matching import recall
from half_kernels import WithHalfKernels
from support import (
    assert_same,
    built_once,
    counting_programs,
    dynamo_graphs,
    narrow_detector,
    small_network,
    through_dynamo,
)
from tools.workload import PHOTOS, build, photo, unfitted

MASK_RCNN = "maskrcnn_resnet50_fpn"
GRAD_MODES = (torch.enable_grad, torch.no_grad, torch.inference_mode)


# The reports have the default sizes.
SIDES = pytest.mark.parametrize("side", [64, pytest.param(800, marks=pytest.mark.full)])


@built_once
def untrained(side):
    """The model and its input."""
    fewer_boxes = {} if side == 800 else {"rpn_post_nms_top_n_test": 20, "box_detections_per_img": 5}
    return unfitted(MASK_RCNN, min_size=side, **fewer_boxes), torch.rand(1, 3, side, side)


def assert_finds_nothing(model, fast, images, dtype):
    """With no score high enough, the mask head gets a 0x256x14x14 input."""
    with mock.patch.object(model.roi_heads, "score_thresh", 1.0):
        (found,) = fast(images)
    forms = {key: (tuple(value.shape), value.dtype) for key, value in found.items()}
    assert forms == {
        "boxes": ((0, 4), dtype),
        "labels": ((0,), torch.int64),
        "scores": ((0,), dtype),
        "masks": ((0, 1, *images.shape[2:]), dtype),
    }


@SIDES
def test_an_untrained_mask_rcnn_in_each_grad_mode(side):
    model, images = untrained(side)
    fast = through_dynamo(model)
    with counting_programs() as programs:
        for mode in GRAD_MODES:
            with mode():
                found = fast(images)
                assert_finds_nothing(model, fast, images, torch.float32)
            assert assert_detected(model, images, found)[0].matched > 0
    assert len(programs) == 4  # For each threshold, one with gradients and one without.


@pytest.mark.filterwarnings("error::boxwright.FallbackWarning")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
@SIDES
def test_an_untrained_mask_rcnn_with_autotuning(dtype, side, tmp_path, monkeypatch):
    monkeypatch.setenv("BOXWRIGHT_CACHE_DIR", str(tmp_path))
    original, images = untrained(side)
    (expected,) = torch.no_grad()(original)(images)
    model, images = copy.deepcopy(original).to(dtype), images.to(dtype)
    fast = torch.compile(model, backend="boxwright", mode="max-autotune")
    (found,) = fast(images)
    if dtype is torch.float32:
        assert assert_detected(model, images, [found])[0].matched > 0
    else:
        with WithHalfKernels(dtype):
            assert recall(expected, torch.no_grad()(model)(images)[0], found).holds()
        assert len(found["scores"]) == len(expected["scores"])
        assert found["masks"].isfinite().all()
    assert_finds_nothing(model, fast, images, dtype)
    assert list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["retinanet_resnet50_fpn", "fasterrcnn_resnet50_fpn"])
def test_a_detector_under_no_grad(name):
    model = narrow_detector(name)
    assert_agree(model, through_dynamo(model), [photo()])


@pytest.mark.parametrize(
    "blocks", [(1, 1, 1, 1), pytest.param((3, 4, 6, 3), marks=pytest.mark.full)], ids=["one", "all"]
)
@torch.no_grad()
def test_resnet50_under_no_grad(blocks):
    model = resnet.ResNet(resnet.Bottleneck, blocks).eval()
    fast = through_dynamo(model)
    for shape in [(1, 3, 224, 224), (2, 3, 96, 128)]:
        images = torch.rand(shape)
        expected = model(images)
        assert_same(fast(images) / expected.abs().max(), expected / expected.abs().max())


def test_ten_different_images_reach_no_recompile_limit():
    model, config = narrow_detector(MASK_RCNN), torch._dynamo.config
    limits = config.recompile_limit, config.accumulated_recompile_limit
    images = [photo(PHOTOS[index % 5], (120 + 17 * index, 300 - 19 * index)) for index in range(10)]
    fast = through_dynamo(model)
    with config.patch(fail_on_recompile_limit_hit=True), counting_programs() as programs:
        results = assert_agree(model, fast, *([image] for image in images))
    assert len({result.expected for result in results}) > 2
    assert (len(programs), dynamo_graphs()) == (1, 0)
    assert (config.recompile_limit, config.accumulated_recompile_limit) == limits


@pytest.mark.parametrize("make", [narrow_detector, pytest.param(build, marks=pytest.mark.full)])
def test_a_batch_of_four_has_as_many_boxes_as_in_eager(make):
    model = make(MASK_RCNN)
    results = assert_agree(model, through_dynamo(model), [photo(name) for name in PHOTOS[:4]])
    assert sum(result.matched for result in results) > 20


def orders_of_grad_modes():
    """In the default suite, a detector starts once in each mode."""
    for number, order in enumerate(itertools.permutations(GRAD_MODES)):
        yield pytest.param(order, False, id=f"graph-{number}")
        yield pytest.param(order, True, id=f"detector-{number}", marks=[pytest.mark.full] if number % 2 else [])


@pytest.mark.parametrize(("order", "whole"), list(orders_of_grad_modes()))
def test_grad_modes_in_every_order(order, whole):
    model = narrow_detector("fcos_resnet50_fpn") if whole else small_network()
    images = photo(size=(40, 200))[None]
    fast, results = through_dynamo(model), []
    for mode in order:
        with mode():
            results.append(fast(images))
        scores = results[-1][0]["scores"] if whole else results[-1]
        assert scores.numel() > 0
        assert (scores.requires_grad, scores.is_inference()) == (mode is GRAD_MODES[0], mode is GRAD_MODES[2])
    assert_same(results[1:], [results[0]] * 2, tolerance=0)
