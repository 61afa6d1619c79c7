"""Calls on which torch.compile's own backend has crashed, recompiled without end, or returned other boxes.

Those that need detectron2, or concern one op, are beside the other tests of that library or op.
"""

import copy
import functools
import itertools
from unittest import mock

import pytest
import torch
import torchvision

from boxwright._tools.matching import all_hold, compare, recall
from support import (
    agreements,
    assert_same,
    counting_programs,
    dynamo_graphs,
    small_detector,
    small_network,
    through_dynamo,
)
from tools.workload import PHOTOS, build, photo, unfitted

MASK_RCNN = "maskrcnn_resnet50_fpn"
GRAD_MODES = (torch.enable_grad, torch.no_grad, torch.inference_mode)


@functools.cache
def untrained():
    """The model, its input, and eager's detections."""
    torch.manual_seed(0)
    model, images = unfitted(MASK_RCNN), torch.rand(1, 3, 800, 800)
    return model, images, torch.no_grad()(model)(images)[0]


def assert_finds_nothing(model, fast, images, dtype):
    """With no score high enough, the mask head gets a 0x256x14x14 input."""
    with mock.patch.object(model.roi_heads, "score_thresh", 1.0):
        (found,) = fast(images)
    forms = {key: (tuple(value.shape), value.dtype) for key, value in found.items()}
    assert forms == {
        "boxes": ((0, 4), dtype),
        "labels": ((0,), torch.int64),
        "scores": ((0,), dtype),
        "masks": ((0, 1, 800, 800), dtype),
    }


def test_an_untrained_mask_rcnn_in_each_grad_mode():
    model, images, expected = untrained()
    fast = through_dynamo(model)
    with counting_programs() as programs:
        for mode in GRAD_MODES:
            with mode():
                result = compare(expected, fast(images)[0])
                assert_finds_nothing(model, fast, images, torch.float32)
            assert result.holds()
            assert result.matched > 0
    assert len(programs) == 4  # For each threshold, one with gradients and one without.


@pytest.mark.filterwarnings("error::boxwright.FallbackWarning")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
def test_an_untrained_mask_rcnn_with_autotuning(dtype, tmp_path, monkeypatch):
    monkeypatch.setenv("BOXWRIGHT_CACHE_DIR", str(tmp_path))
    model, images, expected = untrained()
    model, images = copy.deepcopy(model).to(dtype), images.to(dtype)
    fast = torch.compile(model, backend="boxwright", mode="max-autotune")
    (found,) = fast(images)
    if dtype is torch.float32:
        assert compare(expected, found).holds()
    else:
        # Eager has no bfloat16 kernel for these two on the CPU.
        with mock.patch.multiple(torch.ops.torchvision, nms=widened("nms"), roi_align=widened("roi_align")):
            assert recall(expected, torch.no_grad()(model)(images)[0], found).holds()
        assert len(found["scores"]) == len(expected["scores"])
        assert found["masks"].isfinite().all()
    assert_finds_nothing(model, fast, images, dtype)
    assert list(tmp_path.iterdir())


def widened(name):
    op = getattr(torch.ops.torchvision, name)

    def in_float32(first, second, *others):
        result = op(first.float(), second.float(), *others)
        return result.to(first.dtype) if result.is_floating_point() else result

    return in_float32


@pytest.mark.parametrize("name", ["retinanet_resnet50_fpn", "fasterrcnn_resnet50_fpn"])
def test_a_detector_under_no_grad(name):
    model = small_detector(name)
    (result,) = agreements(model, through_dynamo(model), [photo()])
    assert result.holds()
    assert result.matched > 0


@torch.no_grad()
def test_resnet50_under_no_grad():
    model = torchvision.models.resnet50().eval()
    fast = through_dynamo(model)
    for shape in [(1, 3, 224, 224), (2, 3, 96, 128)]:
        images = torch.rand(shape)
        expected = model(images)
        assert_same(fast(images) / expected.abs().max(), expected / expected.abs().max())


def test_ten_different_images_reach_no_recompile_limit():
    model, config = small_detector(MASK_RCNN), torch._dynamo.config
    limits = config.recompile_limit, config.accumulated_recompile_limit
    images = [photo(PHOTOS[index % 5], (120 + 17 * index, 300 - 19 * index)) for index in range(10)]
    fast = through_dynamo(model)
    with config.patch(fail_on_recompile_limit_hit=True), counting_programs() as programs:
        results = [result for image in images for result in agreements(model, fast, [image])]
    assert all_hold(results)
    assert len({result.expected for result in results}) > 2
    assert (len(programs), dynamo_graphs()) == (1, 0)
    assert (config.recompile_limit, config.accumulated_recompile_limit) == limits


@pytest.mark.parametrize("make", [small_detector, pytest.param(build, marks=pytest.mark.full)])
def test_a_batch_of_four_has_as_many_boxes_as_in_eager(make):
    model = make(MASK_RCNN)
    results = agreements(model, through_dynamo(model), [photo(name) for name in PHOTOS[:4]])
    assert all_hold(results)
    assert [result.found for result in results] == [result.expected for result in results]
    assert sum(result.matched for result in results) > 20


@pytest.mark.parametrize("order", list(itertools.permutations(GRAD_MODES)))
@pytest.mark.parametrize("whole", [True, False], ids=["detector", "graph"])
def test_grad_modes_in_every_order(order, whole):
    model = small_detector("fcos_resnet50_fpn") if whole else small_network()
    images = photo(size=(40, 200))[None]
    fast, results = through_dynamo(model), []
    for mode in order:
        with mode():
            results.append(fast(images))
        scores = results[-1][0]["scores"] if whole else results[-1]
        assert scores.numel() > 0
        assert (scores.requires_grad, scores.is_inference()) == (mode is GRAD_MODES[0], mode is GRAD_MODES[2])
    assert_same(results[1:], [results[0]] * 2, tolerance=0)
