"""The compiled gradients of torchvision's RoI ops against eager's."""

import pytest
import torch
from torchvision import ops

import boxwright
from support import assert_same, compilations, random_boxes

POOLERS = {
    "roi_align": lambda x, rois: ops.roi_align(x, rois, (3, 2), 0.5, 2),
    "adaptive_roi_align": lambda x, rois: ops.roi_align(x, rois, 4, 0.5, aligned=True),
    "ps_roi_align": lambda x, rois: ops.ps_roi_align(x, rois, (3, 2), 0.5, 2),
    "roi_pool": lambda x, rois: ops.roi_pool(x, rois, (3, 2), 0.5),
    "ps_roi_pool": lambda x, rois: ops.ps_roi_pool(x, rois, (3, 2), 0.5),
}


def overhanging_rois(count, images):
    return torch.cat([torch.randint(images, (count, 1)).float(), random_boxes(count, 50.0) - 8], 1)


def with_gradients(function, maps, *others):
    leaves = [each.clone().requires_grad_() for each in maps]
    result = function(*leaves, *others)
    weights = torch.rand(result.shape, generator=torch.Generator().manual_seed(0))
    return result.detach(), torch.autograd.grad(result, leaves, weights, materialize_grads=True)


@pytest.mark.parametrize("name", POOLERS)
def test_pooling_from_one_map(name):
    fast = boxwright.compile(POOLERS[name], strict=True)
    for images, height, width, count in ((2, 17, 23, 30), (1, 9, 5, 1), (3, 1, 20, 7), (2, 6, 6, 0)):
        arguments = [torch.randn(images, 18, height, width)], overhanging_rois(count, images)
        assert_same(with_gradients(fast, *arguments), with_gradients(POOLERS[name], *arguments))
    assert compilations(fast) == 1


@pytest.mark.parametrize("name", POOLERS)
def test_rois_that_are_not_finite_pass_no_gradient(name):
    fast = boxwright.compile(POOLERS[name], strict=True)
    x = torch.randn(1, 6, 9, 9, requires_grad=True)
    rois = torch.tensor([[0, far, far, far, far] for far in (torch.nan, torch.inf, -torch.inf, 1e30)])
    fast(x, rois).sum().backward()
    assert torch.equal(x.grad, torch.zeros_like(x))


def test_pooling_from_a_pyramid_with_a_frozen_level():
    pooler = ops.MultiScaleRoIAlign(["0", "1", "2"], 3, 2, canonical_scale=24, canonical_level=3)
    frozen = torch.randn(2, 5, 6, 8)

    def pool(fine, middle, first, second):
        return pooler({"0": fine, "1": middle, "2": frozen}, [first, second], [(96, 128)] * 2)

    fast = boxwright.compile(pool, strict=True)
    for counts in ((40, 25), (0, 3)):
        arguments = [torch.randn(2, 5, 24, 32), torch.randn(2, 5, 12, 16)], *map(random_boxes, counts)
        expected = with_gradients(pool, *arguments)
        assert_same(with_gradients(fast, *arguments), expected)
    assert compilations(fast) == 1


def test_the_gradient_does_not_depend_on_the_thread_count():
    arguments = [torch.randn(2, 40, 30, 30)], overhanging_rois(200, 2)
    compiled = [boxwright.compile(POOLERS["roi_align"], strict=True, options={"threads": n}) for n in (1, 2, 5)]
    results = [with_gradients(fast, *arguments) for fast in compiled]
    assert_same(results, [results[0]] * 3, tolerance=0)
