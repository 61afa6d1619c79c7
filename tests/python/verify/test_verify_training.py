"""`boxwright.verify` in train mode."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import boxwright
import faults
from boxwright._cli.ground_truth import made_up_targets
from saving import tiny_mask_rcnn
from support import DETECTORS, assert_same, small_detector
from tools.workload import photo

IMAGES = torch.randn(2, 3, 12, 12, generator=torch.Generator().manual_seed(0))


def network():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.Conv2d(8, 8, 3))


def step_of(model):
    images = [photo(size=(100, 150)), photo("chelsea.png", (120, 110))]
    return images, made_up_targets(model, images, torch.Generator().manual_seed(0))


def gradients_in(result):
    return {each["name"]: each for each in result.as_dict()["gradients"]}


def test_gradients_and_statistics_are_compared_and_nothing_is_left_changed():
    model, images = network(), IMAGES.clone().requires_grad_()
    model[4].weight.grad = torch.ones_like(model[4].weight)

    def state():
        gradients = [each.grad for each in (*model.parameters(), images)]
        return copy.deepcopy((dict(model.state_dict()), gradients, torch.get_rng_state(), model.training))

    before = state()
    with torch.no_grad():
        result = boxwright.verify(model, (images,))
    assert result.ok
    assert gradients_in(result).keys() == {"args[0]", *dict(model.named_parameters())}
    assert 0 < gradients_in(result)["0.weight"]["eager_error"] < 1e-5
    assert {"1.running_var", "1.num_batches_tracked"} < {each["name"] for each in result.as_dict()["tensors"]}
    assert_same(state(), before, tolerance=0)


def test_a_gradient_that_is_one_percent_off_names_its_module():
    with faults.wrong_kernel("conv_weight_gradient", r"@ 4", lambda result: np.multiply(result, 1.01, out=result)):
        result = boxwright.verify(network(), (IMAGES,))
    assert (result.ok, result.module) == (False, "4")
    assert [name for name, each in gradients_in(result).items() if not each["ok"]] == ["4.weight"]
    assert "its results are right, but the gradient of 4.weight is not" in str(result)


def test_a_relu_that_rounding_switches_on_is_no_fault():
    model = nn.Sequential(nn.Conv2d(3, 1, 1), nn.ReLU())
    with torch.no_grad():
        model[0].bias -= model[0](IMAGES)[0, 0, 0, 0] + 1e-6
    with faults.wrong_kernel("conv", act=lambda result: result.flat.__setitem__(0, 1e-6)):
        result = boxwright.verify(model, (IMAGES,))
    assert result.ok
    assert gradients_in(result)["0.weight"]["difference"] > 1e-2


def mask_rcnn_in_training():
    model = copy.deepcopy(tiny_mask_rcnn()).train()
    model.roi_heads.fg_bg_sampler.batch_size_per_image = 16
    return model


def test_mask_rcnn_samples_alike_when_its_proposals_swap():
    """The RPN's scores are so close that a kernel which is off in the sixth digit puts them in another order."""
    model = mask_rcnn_in_training()
    with torch.no_grad():
        model.rpn.head.cls_logits.weight *= 1e-3

    def jitter(result):
        result += 2e-6 * np.random.default_rng(0).standard_normal(result.shape)

    with faults.wrong_kernel("conv", r"rpn.head.(cls_logits|bbox_pred)", jitter):
        fast, args = boxwright.compile(model, strict=True), step_of(model)
        result = boxwright.verify(fast, args)
        losses = [(torch.manual_seed(0), each(*args))[1]["loss_classifier"] for each in (model, fast)]
    assert (losses[0] - losses[1]).abs() > 1e-3
    assert result.ok
    assert len(gradients_in(result)) == len(list(model.parameters()))


@pytest.mark.parametrize(
    ("fault", "module"),
    [
        (faults.wrong_kernel("roi_align_gradient", "mask_roi_pool"), "roi_heads.mask_roi_pool"),
        (faults.wrong_kernel("nms", act=lambda kept: kept.__setitem__(0, kept[1])), "rpn"),
    ],
)
def test_a_fault_in_mask_rcnns_training(fault, module):
    model = mask_rcnn_in_training()
    with fault:
        result = boxwright.verify(model, step_of(model))
    assert (result.ok, result.module) == (False, module)


@pytest.mark.full
@pytest.mark.parametrize("name", DETECTORS)
def test_each_detector_trains_as_eager_does(name):
    model = copy.deepcopy(small_detector(name)).train()
    if hasattr(model, "roi_heads"):
        model.roi_heads.fg_bg_sampler.batch_size_per_image = 24
    result = boxwright.verify(model, step_of(model))
    assert (result.ok, result.fallbacks) == (True, [])
    assert all(each["error"] is not None for each in gradients_in(result).values())
